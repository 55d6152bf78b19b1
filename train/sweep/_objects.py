"""Carries a Config, data and callbacks that exist only in the caller's process to the jobs."""

import contextlib
import dataclasses
import functools
import pickle
import sys
import tempfile
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from train.common._errors import InputError

OBJECT_FLAGS = ("config", "data", "callbacks")


@dataclass(frozen=True)
class Packed:
    """An argument in a file that this very call wrote. No file that was found is ever loaded."""

    file: Path
    size_bytes: int


def is_object(argument: Any) -> bool:
    """Whether it is given as itself, and not by a name or a path."""
    return not isinstance(argument, str | Path | None)


@contextlib.contextmanager
def packed(flags: Mapping[str, Any], parent: Path | None) -> Iterator[dict[str, Packed]]:
    """The `flags` that are objects, written once for all jobs to a new private folder."""
    names = [name for name in OBJECT_FLAGS if is_object(flags.get(name))]
    if not names:
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix=".snugfit-objects-", dir=parent) as folder:
        yield {name: _pack(flags[name], Path(folder, name)) for name in names}


def unpacked(arguments: Mapping[str, Any]) -> dict[str, Any]:
    if any(isinstance(value, Packed) for value in arguments.values()):
        from train.runtime._devices import start_devices

        # Loading a JAX array would start the devices without these settings.
        start_devices(arguments["devices"], arguments["memory_limit"])
    return {key: _load(v) if isinstance(v, Packed) else v for key, v in arguments.items()}


class _Pickler(cloudpickle.Pickler):
    """Classes of `__main__` travel by value, and cloudpickle leaves their fields unusable."""

    def __init__(self, file: typing.BinaryIO) -> None:
        super().__init__(file)
        self.annotations: dict[type, dict[str, Any]] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is dataclasses.MISSING:  # It is known by its identity.
            return _missing, ()
        if isinstance(value, type) and value.__module__ == "__main__":
            # Annotations that are text name things that a job's `__main__` lacks.
            with contextlib.suppress(NameError, TypeError):
                hints = typing.get_type_hints(value, include_extras=True)
                own = vars(value).get("__annotations__", {})
                self.annotations[value] = {key: hints[key] for key in own}
        return super().reducer_override(value)


def _missing() -> Any:
    return dataclasses.MISSING


def _pack(value: Any, file: Path) -> Packed:
    with file.open("wb") as stream:
        pickle.dump(sys.path, stream)
        try:
            (pickler := _Pickler(stream)).dump(value)
            pickler.dump(dict(pickler.annotations))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"Each trial is a process of its own, and the {file.name} cannot be sent there: "
                f"{error}. Create that object inside the code that uses it, or give a file."
            ) from error
    return Packed(file, file.stat().st_size)


@functools.cache
def _load(argument: Packed) -> Any:
    with argument.file.open("rb") as stream:
        sys.path.extend(folder for folder in pickle.load(stream) if folder not in sys.path)
        unpickler = pickle.Unpickler(stream)
        value, annotations = unpickler.load(), unpickler.load()
    for kind, hints in annotations.items():
        kind.__annotations__ = hints
        for name, field in vars(kind).get("__dataclass_fields__", {}).items():
            field.type = hints.get(name, field.type)
    return value
