"""The model that `eval`, `predict` and `export` are given: its config, and which weights."""

import contextlib
import dataclasses
import functools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.common._console import say
from train.common._errors import InputError
from train.step._model import Variables
from train.task._binding import open_data
from train.task._config import CONFIG_VERSION, Config, as_stored, config_values, with_values
from train.task._config_files import is_file, load_config
from train.task._task import Data, Task
from train.weights._weight_files import WeightFile
from train.weights._weights import Load, SavedStep, Weights
from train.workdir._code import Code
from train.workdir._fingerprint import find_data
from train.workdir._workdir import Workdir

Source = Config | str | Path


@dataclass(frozen=True)
class Trained:
    source: Source
    """What the user has named, or else a built-in config's name."""
    stored_config: Config
    overrides: Mapping[str, Any]
    weights: Weights
    rival: SavedStep | None = None
    """A workdir's best checkpoint, where that is not its newest."""
    data_places: Sequence[str] = ()
    """Where its data may be. There are none for a file, or for a built-in sample."""
    fingerprint: str | None = None
    """Of the training split."""
    config_version: int = CONFIG_VERSION

    @property
    def config(self) -> Config:
        return with_values(self.stored_config, self.overrides)

    def own_data(self, task: Task, *, skip_bad: bool) -> Data:
        """From the first place that still holds what it was trained on, or else from the last."""
        opening = functools.partial(open_data, task, skip_bad=skip_bad)
        return find_data(self.data_places, self.fingerprint, opening, lambda data: data)[1]

    def loader(self, task: Task, shapes: Variables) -> Load:
        """Keys may switch a whole network off, such as a discriminator, but never a part of one."""
        load, unused = self.weights.loader(task, shapes), self.weights.unused(shapes)
        networks = {path.partition("/")[0] for path in shapes}
        parts = [path for path in unused if path.partition("/")[0] in networks]
        if lost := parts if self.overrides else unused:
            raise InputError(
                f"This model has no use for {len(lost)} of the trained arrays, such as {lost[0]}. "
                "Use the config and the keys that they were trained with."
            )
        if unused:
            say(f"Leaving out {len(unused)} of the trained arrays, such as {unused[0]}.")
        return load


def in_workdir(
    path: Path, source: Source | None, overrides: Mapping[str, Any], held: contextlib.ExitStack
) -> Trained:
    """Its weights are the newest. A run that is under way keeps them until `held` closes."""
    workdir = Workdir(path)
    origin, step = workdir.trained(held)
    source = _named(path, source, origin.source)
    config = as_stored(load_config(source), origin.config, origin.config_version)
    from_file = not isinstance(source, Config) and is_file(source)
    if from_file and (changed := workdir.code_changes(Code.of(source))):
        say(f"The code of {', '.join(changed)} is not what {path} was trained with.")
    best = workdir.best.sound_step(required=False, held=held)
    return Trained(
        source,
        config,
        overrides,
        weights=SavedStep(workdir, workdir.checkpoints, step),
        rival=None if best in (None, step) else SavedStep(workdir, workdir.best, best),
        data_places=origin.data_places(workdir.path),
        fingerprint=origin.fingerprint,
        config_version=origin.config_version,
    )


def in_file(path: Path, source: Source | None, overrides: Mapping[str, Any]) -> Trained:
    """An exported model, or another program's weights for the config that the user names."""
    file = WeightFile(path)
    if (described := file.description) is None:
        if source is None:
            raise InputError(f"{path} holds weights alone. Name their --config.")
        return Trained(source, load_config(source, overrides), overrides, file)
    config = load_config(source := _named(path, source, described.source))
    values = _some(config, described.omitted_keys) | described.config
    return Trained(
        source,
        as_stored(config, values, described.config_version),
        overrides,
        file,
        fingerprint=described.fingerprint,
        config_version=described.config_version,
    )


def with_weights(trained: Trained, weights: Weights) -> Trained:
    return dataclasses.replace(trained, weights=weights, rival=None)


def _named(path: Path, given: Source | None, stored: str | None) -> Source:
    """What somebody else may have written never chooses the code that runs."""
    if given:
        return given
    if stored is None:
        raise InputError(
            f"{path} was trained from Python. Name its --config=FILE.py, or in Python pass the "
            "same config again."
        )
    if is_file(stored):
        raise InputError(
            f"{path} is not of a built-in config, and a file runs only when you name it. If you "
            f"trust it, add {shlex.quote(f'--config={stored}')}."
        )
    return stored


def _some(config: Config, keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in config_values(config).items() if key in keys}
