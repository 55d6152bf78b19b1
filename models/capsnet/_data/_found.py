"""What every kind of source gives, before its classes are numbered and its items converted."""

from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from models.capsnet._data._items import Reader, Shape
from train.data import Fingerprint

TRAIN = ("train", "training")
VALIDATION = ("val", "valid", "validation", "test", "testing", "t10k")

Stored = Callable[[int], Path | bytes]
"""An item's file, or its encoded bytes."""


class Part(NamedTuple):
    read: Reader
    labels: Shaped[np.ndarray, "items targets"]
    """Integers or strings. A class is named by the `str` of its label."""
    stored: Stored | None = None
    """None for the rows of an array, which are stored as they are read."""

    def digest(self, index: int) -> str:
        content = self.stored(index) if self.stored else self.read(index)[1]
        return str(Fingerprint(content, *map(str, self.labels[index])))


class Found(NamedTuple):
    train: Part
    validation: Part
    shape: Shape
    """That of most items."""
    reader_bytes: int
    fingerprint: str
    """Of `train` as it is stored, so that the wanted size and classes do not show."""
    audio: bool = False


class Entry(NamedTuple):
    """A file or record that has yet to be read."""

    name: str
    label: str | None
    validation: bool = False


def first_of(names: Iterable[str], present: Container[str]) -> str | None:
    return next((name for name in names if name in present), None)


def listing(names: Iterable[object], limit: int = 12) -> str:
    words = [str(name) for name in names]
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + more


def parts_of(entries: Sequence[Entry], read: Reader, stored: Stored) -> tuple[Part, Part]:
    """The training and the validation part, where both functions take an index into `entries`."""

    def part(validation: bool) -> Part:
        indices = np.flatnonzero([entry.validation == validation for entry in entries])
        labels = np.array([entry.label for entry in entries if entry.validation == validation])
        return Part(
            lambda index: read(int(indices[index])),
            labels.reshape(-1, 1),
            lambda index: stored(int(indices[index])),
        )

    return part(False), part(True)
