"""`export`: one checkpoint's weights, with their config and vocabulary, as a safetensors file."""

from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from snugfit.machine import prepare_process
from train.common._console import say
from train.common._errors import InputError
from train.common._files import replacing
from train.common._outputs import OutputFile
from train.common._paths import is_absolute
from train.runtime._arrays import on_device
from train.step._model import AbstractModel
from train.task._binding import task_of
from train.task._config import config_values, default_values
from train.task._config_files import lasting_source, load_config
from train.weights._trained import Trained
from train.weights._weight_files import Description, WeightFile
from train.weights._weights import is_key


def export_file(path: Path) -> OutputFile:
    if path.suffix.lower() != ".safetensors" or (path.exists() and not path.is_file()):
        raise InputError(f"Cannot export to {path}. Give --output=FILE.safetensors.")
    return OutputFile(path, "--output", _is_export)


def export(trained: Trained, output: OutputFile) -> None:
    prepare_process()
    task = task_of(trained.config, trained.weights.vocabulary())
    shapes = AbstractModel(task).shapes
    load = trained.loader(task, shapes)
    variables = load(on_device(shapes, jax.devices("cpu")[0]))
    # On the CPU these are views, and safetensors writes from them without a copy.
    arrays = {
        path: np.asarray(jax.random.key_data(array) if is_key(array) else array)
        for path, array in variables.items()
    }
    _write(output, arrays, _describe(trained).as_metadata())
    say(f"Wrote step {trained.weights.step} to {output.path}.")


def _describe(trained: Trained) -> Description:
    values, source = config_values(trained.config), lasting_source(trained.source)
    unchanged = config_values(load_config(source)) if source else default_values(trained.config)
    kept = {key: value for key, value in values.items() if not is_absolute(value)}
    return Description(
        source=source and Path(source).name,
        step=trained.weights.step,
        config=kept,
        changed_keys=[key for key, value in kept.items() if value != unchanged.get(key)],
        vocabulary=dict(trained.weights.vocabulary()),
        config_version=trained.config_version,
        omitted_keys=[key for key in values if key not in kept],
        fingerprint=trained.fingerprint,
        trained_on=trained.weights.trained_on(),
    )


def _write(output: OutputFile, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    with replacing(output.checked()) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors makes a file that only its owner reads.
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:
            raise InputError(
                f"Cannot write {output.path} ({error}). Choose another --output."
            ) from None
        partial.chmod(usual_mode)


def _is_export(path: Path) -> bool:
    try:
        return WeightFile(path).description is not None
    except InputError:
        return False
