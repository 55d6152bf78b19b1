"""Trained weights, in a checkpoint or in a file, that are checked but not yet loaded."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from snugfit.machine import release_memory
from train.runtime._arrays import Place, put
from train.step._model import Variables
from train.step._step import State
from train.task._task import Task, Vocabulary
from train.workdir._checkpoints import Checkpoints
from train.workdir._fingerprint import TrainedOn
from train.workdir._workdir import Workdir

Loaders = Mapping[str, Callable[[], np.ndarray]]
Load = Callable[[Mapping[str, Place]], Variables]


class Weights(abc.ABC):
    step: int

    @abc.abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    @abc.abstractmethod
    def keys(self) -> Mapping[str, Any]:
        """The config's values as they were stored with the weights."""

    @abc.abstractmethod
    def trained_on(self) -> TrainedOn: ...

    @abc.abstractmethod
    def digest(self) -> str: ...

    @abc.abstractmethod
    def loader(self, task: Task, shapes: Variables) -> Load:
        """Refuses weights of another model, and gives what loads them."""

    @abc.abstractmethod
    def unused(self, shapes: Variables) -> list[str]:
        """The arrays that a model with these variables would leave behind."""


@dataclass(frozen=True)
class SavedStep(Weights):
    workdir: Workdir
    checkpoints: Checkpoints
    step: int

    def vocabulary(self) -> Vocabulary:
        return self.workdir.vocabulary()

    def keys(self) -> Mapping[str, Any]:
        return origin.config if (origin := self.workdir.origin()) else {}

    def trained_on(self) -> TrainedOn:
        return self.workdir.trained_on()

    def digest(self) -> str:
        return self.checkpoints.digest(self.step)

    def loader(self, task: Task, shapes: Variables) -> Load:
        self.checkpoints.check(self.step, State(shapes, {}))
        return lambda places: self.checkpoints.restore_variables(self.step, dict(places))

    def unused(self, shapes: Variables) -> list[str]:
        return self.checkpoints.unused(self.step, shapes)


def load_into(variables: Variables, loaders: Loaders, places: Mapping[str, Place]) -> Variables:
    """Adds or replaces variables, one at a time."""
    for path, load in loaders.items():
        variables.pop(path, None)  # Freed first, to make room for reading.
        variables[path] = _put(places[path], load()).block_until_ready()
    release_memory()
    return variables


def is_key(array: Any) -> bool:
    """A random key is stored as its bits, on one more axis."""
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _put(place: Place, values: np.ndarray) -> jax.Array:
    if not is_key(place):
        return put(place, values)
    bits = Place(values.shape, np.uint32, sharding=place.sharding)
    return jax.random.wrap_key_data(put(bits, values))
