"""A trained model from Python: `load`, `evaluate` and `export`. The commands call these."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from flax import nnx

from train.common._console import say
from train.common._errors import InputError, local_path
from train.common._outputs import OutputFolder, OwnFolder, is_writable
from train.data._request import Request, reading
from train.data._splits import SPLITS
from train.planning._size_keys import naming_sizes
from train.runtime._devices import start_devices
from train.task._config import Config
from train.weights import _export, _inference
from train.weights._judging import with_best_weights
from train.weights._runner import Runner
from train.weights._trained import Trained, in_file, in_workdir


class TrainedModel:
    """Trained weights in memory, with their config. `train.load` makes one."""

    def __init__(self, runner: Runner, step: int) -> None:
        self._runner, self._step, self._said = runner, step, set[str]()

    def __repr__(self) -> str:
        return f"<TrainedModel of {type(self.config).__name__} at step {self.step}>"

    @property
    def config(self) -> Config:
        """The config that the weights were trained with, after the `overrides`."""
        return self._runner.config

    @property
    def step(self) -> int:
        """How many steps the weights were trained for. It is 0 for another program's file."""
        return self._step

    @functools.cached_property
    def model(self) -> nnx.Module:
        """The NNX module, in evaluation mode. It shares its arrays with this object.

        Calling it yourself is outside the memory limit, and changing it does not change `predict`.
        """
        return self._runner.module()

    def predict(self, inputs: Iterable[Any]) -> list[Any]:
        """Gives what the `predict` command gives, inside the memory limit.

        A result does not depend on the other inputs. The first call with a shape plans for it, and
        later calls use that plan.

        Args:
            inputs: A list of arrays, files or sentences, as the model takes them. An array stands
                for the list of its rows.

        Returns:
            One result for each input, in their order.

        Raises:
            InputError: An input cannot be read, or does not suit the model.
            DoesNotFitError: No plan for these inputs fits the limit.
        """
        if isinstance(inputs, str | bytes | os.PathLike | Mapping) or not isinstance(
            inputs, Iterable
        ):
            raise InputError(
                f"predict takes a list of inputs, but was given one {type(inputs).__name__}. "
                "Write predict([x]) for a single input."
            )
        if not (listed := list(inputs)):
            return []
        runner = self._runner
        with naming_sizes(runner.config), reading(Request(runner.limit_bytes)):
            job = runner.task.predictor(listed)
        for note in job.notes:
            if note not in self._said:
                self._said.add(note)
                say(note)
        return runner.run(job.programs, job.reader_bytes, job.results)


def load(
    path: str | Path,
    config: Config | str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    memory_limit: str | int | None = None,
    devices: int | None = None,
    newest: bool = False,
) -> TrainedModel:
    """Reads a trained model into memory.

    Args:
        path: A workdir, a file that `export` wrote, or another program's file of weights.
        config: The Config, or its name or file, where it is not a built-in one. The values of its
            keys are those that were stored with the weights.
        overrides: Keys to change, such as `{"batch_size": 8}`.
        memory_limit: For the weights and for `predict`, such as `"2GiB"`. The default is what the
            device has free.
        devices: How many devices `predict` spreads over, each with the limit.
        newest: Takes a workdir's newest checkpoint, even if the run kept a best one.

    Returns:
        The model, which no longer needs `path`.

    Raises:
        InputError: `path` holds no weights, or they do not suit the config.
        DoesNotFitError: The weights do not fit the limit.
    """
    found = start_devices(devices, memory_limit)
    with opened(path, config, overrides, newest, memory_limit, devices) as trained:
        runner = Runner(trained, trained.config, memory_limit, found)
        runner.load()
    return TrainedModel(runner, trained.weights.step)


def evaluate(
    path: str | Path,
    config: Config | str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data: Any = None,
    split: str | None = None,
    output: str | Path | None = None,
    memory_limit: str | int | None = None,
    devices: int | None = None,
    newest: bool = False,
    skip_bad: bool = False,
) -> dict[str, Any]:
    """Scores a trained model and writes a gallery, as the `eval` command does.

    Args:
        path: As for `load`.
        config: As for `load`.
        overrides: As for `load`.
        data: What to score, in any form that `fit` takes. The default is the run's own data.
        split: `"train"`, `"validation"` or `"test"`. The default is the best held-out one.
        output: The gallery's folder. The default is `eval` in the workdir, or `runs/NAME-eval`.
        memory_limit: As for `load`.
        devices: As for `load`.
        newest: As for `load`.
        skip_bad: Goes on without unreadable files, and counts them.

    Returns:
        What `eval --json` writes: the metrics, the step, the number of examples and the peak.

    Raises:
        InputError: The weights, the config or the data cannot be used.
        DoesNotFitError: No plan fits the limit.
    """
    path = local_path(path)
    if split not in (None, *SPLITS):
        raise InputError(f"There is no split {split!r}. Choose from: {', '.join(SPLITS)}.")
    if _is_weight_file(path) and data is None:
        raise InputError("A file of weights does not say what to score. Add --data.")
    gallery = _gallery(path) if output is None else OutputFolder(local_path(output))
    found = start_devices(devices, memory_limit)
    with opened(path, config, overrides, newest, memory_limit, devices) as trained:
        return _inference.evaluate(
            trained, data, gallery, memory_limit, found, split=split, skip_bad=skip_bad
        )


def export(
    path: str | Path,
    output: str | Path,
    config: Config | str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    newest: bool = False,
) -> Path:
    """Writes a run's weights, config and vocabulary into one file, as the `export` command does.

    Args:
        path: The workdir.
        output: The file to write, whose name ends in `.safetensors`. It replaces only an export.
        config: As for `load`.
        overrides: As for `load`.
        newest: As for `load`.

    Returns:
        The file's path.

    Raises:
        InputError: `path` holds no checkpoint, or `output` cannot be written.
    """
    file = _export.export_file(local_path(output))
    with opened(path, config, overrides, newest) as trained:
        _export.export(trained, file)
    return file.path


@contextlib.contextmanager
def opened(
    path: str | Path,
    config: Config | str | Path | None,
    overrides: Mapping[str, Any] | None,
    newest: bool,
    memory_limit: str | int | None = None,
    devices: int | None = None,
) -> Iterator[Trained]:
    """The limit and the devices serve to score a workdir's newest weights against its best."""
    path, overrides = local_path(path), dict(overrides or {})
    if _is_weight_file(path):
        if newest:
            raise InputError("A file holds one set of weights. Leave out --newest.")
        yield in_file(path, config, overrides)
        return
    with contextlib.ExitStack() as held:
        trained = in_workdir(path, config, overrides, held)
        yield trained if newest else with_best_weights(trained, memory_limit, devices)


def _is_weight_file(path: Path) -> bool:
    """A path that does not exist is told by its name, so that the error suits it."""
    return not path.is_dir() if path.exists() else path.suffix in (".safetensors", ".pth", ".pt")


def _gallery(path: Path) -> OutputFolder | OwnFolder:
    if _is_weight_file(path):
        return OutputFolder(Path("runs", f"{path.stem}-eval"))
    if (own := path / "eval").is_symlink():
        return OutputFolder(own)
    if is_writable(own):
        return OwnFolder(own)
    return OutputFolder(Path("runs", f"{path.resolve().name}-eval"))
