"""`export`: one checkpoint's weights, with their config and vocabulary, as a safetensors file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from train._binding import task_of
from train._blueprint import Blueprint
from train._config import config_values
from train._config_files import lasting_source, load_config
from train._errors import InputError
from train._trained import TrainedFolder
from train._weight_files import Description, is_key
from train.memory import _host
from train.memory._placement import Placement
from train.reports._console import say


def export(
    workdir: Path, output: Path, source: str | None, overrides: Mapping[str, Any], *, newest: bool
) -> None:
    if output.suffix.lower() != ".safetensors" or (output.exists() and not output.is_file()):
        raise InputError(f"Cannot export to {output}. Give --output=FILE.safetensors.")
    trained = TrainedFolder(workdir, source, overrides, newest=newest)
    task = task_of(trained.config, trained.vocabulary)
    shapes = Blueprint(task).shapes
    load = trained.loader(task, shapes)
    _host.tune_allocator()
    variables = load(Placement((jax.devices("cpu")[0],)).variables(shapes))
    # On the CPU these are views, and safetensors writes from them without a copy.
    arrays = {
        path: np.asarray(jax.random.key_data(array) if is_key(array) else array)
        for path, array in variables.items()
    }
    _write(output, arrays, _describe(trained).as_metadata())
    say(f"Wrote step {trained.step} to {output}.")


def _describe(trained: TrainedFolder) -> Description:
    values, unchanged = config_values(trained.config), config_values(load_config(trained.source))
    return Description(
        source=Path(str(lasting_source(trained.source))).name,
        step=trained.step,
        config=values,
        changed_keys=[key for key, value in values.items() if value != unchanged[key]],
        vocabulary=dict(trained.vocabulary),
    )


def _write(output: Path, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """The file appears whole or not at all."""
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors makes a file that only its owner reads.
        safetensors.numpy.save_file(arrays, partial, metadata)
        partial.chmod(usual_mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(output)
    except safetensors.SafetensorError as error:
        raise InputError(f"Cannot write {output} ({error}). Choose another --output.") from None
    finally:
        partial.unlink(missing_ok=True)
