"""Trained weights with their config, from a workdir or from a file, checked but not yet loaded."""

import abc
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from train._blueprint import Variables
from train._config import Config, default_values
from train._config_files import load_config
from train._errors import InputError
from train._step import State
from train._task import Task, Vocabulary
from train._weight_files import WeightFile, load_into
from train._workdir import Workdir
from train.memory._slots import Slot
from train.reports._console import say

Load = Callable[[Mapping[str, Slot]], Variables]


class Trained(abc.ABC):
    config: Config
    vocabulary: Vocabulary
    step: int
    data: str | None
    """What it was trained on, if that is known."""
    gallery: Path
    """Where `eval` writes."""

    @abc.abstractmethod
    def loader(self, task: Task, shapes: Variables) -> Load:
        """Refuses weights of another model, and gives what loads them."""


class TrainedFolder(Trained):
    """The best or the newest checkpoint of a workdir."""

    def __init__(
        self, path: Path, source: str | None, overrides: Mapping[str, Any], *, newest: bool
    ) -> None:
        workdir = Workdir(path)
        origin, self.step = workdir.trained()
        self._checkpoints = workdir.checkpoints
        best = None if newest else workdir.best.sound_step(required=False)
        if best is not None and best != self.step:
            say(f"Using the best checkpoint, step {best}. --newest takes step {self.step}.")
            self._checkpoints, self.step = workdir.best, best
        source = source or origin.source
        if source is None:
            raise InputError(f"{path} was trained from Python. Name its --config=FILE.py.")
        self.source, self.config = source, _config(source, origin.config, overrides)
        self.vocabulary, self.data = workdir.vocabulary(), origin.data
        self.gallery = workdir.path / "eval"

    def loader(self, task: Task, shapes: Variables) -> Load:
        self._checkpoints.check(self.step, State(shapes, {}))
        return lambda slots: self._checkpoints.restore_variables(self.step, dict(slots))


class TrainedFile(Trained):
    """An exported model, or another program's weights for the config that the user names."""

    def __init__(self, path: Path, source: str | None, overrides: Mapping[str, Any]) -> None:
        self._file = WeightFile(path)
        described = self._file.description
        if source is None:
            if described is None:
                raise InputError(f"{path} holds weights alone. Name their --config.")
            # A file from somebody else must not choose the code that runs.
            if described.source is None or described.source.endswith(".py"):
                name = described.source or "FILE.py"
                raise InputError(f"{path} is not of a built-in config. Name its --config={name}.")
            source = described.source
        if described:
            self.config, self.step = _config(source, described.config, overrides), described.step
        else:
            self.config, self.step = load_config(source, overrides), 0
        self.vocabulary, self.data = self._file.vocabulary(), None
        self.gallery = Path("runs") / f"{path.stem}-eval"

    def loader(self, task: Task, shapes: Variables) -> Load:
        # A file may lack what only training uses, such as a discriminator.
        zeros = {p: functools.partial(np.zeros, s.shape, s.dtype) for p, s in shapes.items()}
        return functools.partial(load_into, {}, zeros | dict(self._file.loaders(task, shapes)))


def _config(source: str, stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    config = load_config(source)
    return load_config(config, default_values(config) | dict(stored) | dict(overrides))
