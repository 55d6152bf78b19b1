"""Weights in one file: a model that `export` wrote, or another program's. See docs/weights.md."""

import dataclasses
import functools
import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from pydantic import TypeAdapter

from train.common._errors import InputError
from train.common._files import file_digest
from train.common._formats import Format
from train.step._model import Variables
from train.task._task import Task, Vocabulary
from train.weights._torch_files import TorchFile, is_torch_file
from train.weights._weights import Load, Loaders, Weights, is_key, load_into
from train.workdir._fingerprint import TrainedOn

_METADATA_KEY = "snugfit"


def _record_defaults_and_data(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"config_version": 1, "omitted_keys": [], "fingerprint": None, "trained_on": {}}


_DESCRIPTION_FORMAT = Format(_record_defaults_and_data)


@dataclass(frozen=True)
class Description:
    """What an exported file says about its weights."""

    source: str | None
    """A built-in config's name, or a file's name without its folder."""
    step: int
    config: dict[str, Any]
    changed_keys: list[str]
    """The keys of `config` that differ from those of `source`."""
    vocabulary: dict[str, Any]
    config_version: int
    omitted_keys: list[str]
    """Those that held a path of the user's machine. They keep the values of `source`."""
    fingerprint: str | None
    trained_on: TrainedOn

    def as_metadata(self) -> dict[str, str]:
        value = _DESCRIPTION_FORMAT.stamped(dataclasses.asdict(self))
        return {_METADATA_KEY: json.dumps(value)}

    def flags(self) -> str:
        words = [f"--config={self.source}"] if self.source else []
        for key in filter(self.config.__contains__, self.changed_keys):
            value = self.config[key]
            words.append(f"--config.{key}={value if isinstance(value, str) else json.dumps(value)}")
        return shlex.join(words).replace("=null", "=none") or "the defaults of its Config class"


class WeightFile(Weights):
    """Opening checks the file, and `loaders` that it suits a model. Neither keeps any values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Name a .safetensors or .pth file.")
        with path.open("rb") as file:
            start = file.read(32)
        # A safetensors file starts with a length, which may look like anything, and then JSON.
        self._arrays: TorchFile | _Safetensors
        self.description: Description | None = None
        if start[4:9] == b"\0\0\0\0{":
            self._arrays = _Safetensors(path)
            self.description = _description(path, self._arrays.metadata)
        elif is_torch_file(start):
            self._arrays = TorchFile(path)
        else:
            raise InputError(
                f"{path} is neither a safetensors file nor PyTorch's: "
                f"{f'it starts with {start!r}' if start else 'it is empty'}. Fetch it again."
            )
        self.step = self.description.step if self.description else 0

    def keys(self) -> Mapping[str, Any]:
        return self.description.config if self.description else {}

    def trained_on(self) -> TrainedOn:
        return self.description.trained_on if self.description else TrainedOn()

    def digest(self) -> str:
        return file_digest(self.path)[:16]

    def loader(self, task: Task, shapes: Variables) -> Load:
        # Another program's file may lack what only training uses, such as a discriminator.
        zeros = {p: functools.partial(np.zeros, s.shape, s.dtype) for p, s in shapes.items()}
        loaders = zeros | dict(self.loaders(task, shapes))
        return lambda places: load_into({}, {path: loaders[path] for path in places}, places)

    def unused(self, shapes: Variables) -> list[str]:
        """The task answers for another program's arrays, which have other names."""
        return sorted(self._arrays.shapes.keys() - shapes.keys()) if self.description else []

    def vocabulary(self) -> Vocabulary:
        return self.description.vocabulary if self.description else {}

    def loaders(self, task: Task, shapes: Variables) -> Loaders:
        """By path, what reads each variable that the file supplies."""
        stored = self._arrays.shapes
        if self.description is None:
            try:
                return task.imported_variables(stored, self._read)
            except InputError as error:
                raise InputError(f"Cannot use {self.path}. {error}") from None
        for name, shape in shapes.items():
            wanted = jax.eval_shape(jax.random.key_data, shape) if is_key(shape) else shape
            if stored.get(name) != wanted.shape:
                problem = f"has {stored[name]}" if name in stored else "is missing"
                raise InputError(
                    f"{self.path} is of another model: {name} should have the shape "
                    f"{wanted.shape}, but {problem}. It was made with {self.description.flags()}"
                )
        return {name: functools.partial(self._read, name) for name in shapes}

    def _read(self, name: str) -> np.ndarray:
        values = self._arrays.read(name)
        if jnp.issubdtype(values.dtype, jnp.floating) and values.size:
            with np.errstate(all="ignore"):
                values = values.astype(np.float32, copy=False)
            # A NaN or an infinity shows in the extremes, which take no memory to find.
            if not (np.isfinite(values.min()) and np.isfinite(values.max())):
                raise InputError(
                    f"{name} in {self.path} holds a value that is not finite. Use other weights."
                )
        return values


class _Safetensors:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with safetensors.safe_open(path, "numpy") as file:
                self.metadata: dict[str, str] = file.metadata() or {}
                names = file.keys()
                self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None

    def read(self, name: str) -> np.ndarray:
        # Opened anew each time, because the pages that were read stay resident until it closes.
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                return file.get_tensor(name)
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read {name} in {self._path} ({error}). Save it as float32."
            ) from None


def _description(path: Path, metadata: Mapping[str, str]) -> Description | None:
    if _METADATA_KEY not in metadata:
        return None
    try:
        stored = _DESCRIPTION_FORMAT.migrated(json.loads(metadata[_METADATA_KEY]), path)
        return TypeAdapter(Description).validate_python(stored)
    except (ValueError, RecursionError):
        raise InputError(f"The description inside {path} is damaged. Export it again.") from None
