"""What a caller asks for and gets, and the one conversion between the two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from train.data import resize_image

Shape = tuple[int, int, int]
"""Height, width and channels."""

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class Item(NamedTuple):
    name: str
    values: Float[np.ndarray, "height width channels"]
    """float32 in [0, 1]."""
    labels: tuple[int, ...]
    """One class index, two for overlapping digits, and none in prediction."""


@dataclass(frozen=True)
class Wanted:
    """What the items are converted to. None takes it from the data."""

    size: tuple[int, int] | None
    channels: int | None
    classes: tuple[str, ...] | None
    sample_rate: int


Reader = Callable[[int], tuple[str, np.ndarray]]
"""An item's name, and its values as uint8, uint16, or float32 in [0, 1]."""


@dataclass(frozen=True, eq=False)
class Split:
    """Items that are read from disk when they are asked for."""

    read: Reader
    labels: Int[np.ndarray, "items targets"]
    shape: Shape
    digest: Callable[[int], str]
    """Of an item as it is stored and of its classes' names, whatever it is converted to."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[index]
        name, values = self.read(index)
        return Item(name, _convert(values, self.shape), tuple(self.labels[index].tolist()))

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True)
class Labelled:
    train: Split
    validation: Split
    classes: tuple[str, ...]
    shape: Shape
    audio: bool
    reader_bytes: int
    notes: list[str]
    fingerprint: str = "synthetic"


@dataclass(frozen=True)
class Unlabelled:
    items: Split
    shape: Shape
    audio: bool
    reader_bytes: int
    notes: list[str]


def _convert(values: np.ndarray, shape: Shape) -> np.ndarray:
    height, width, channels = shape
    if values.shape[:2] != (height, width):
        values = resize_image(values, height, width).clip(0, 1)
    elif values.dtype.kind == "u":
        values = np.divide(values, 256**values.itemsize - 1, dtype=np.float32)
    if values.shape[2] == channels:
        return values
    if channels == 3:
        return values.repeat(3, axis=2)
    # Weighing the differences from green leaves a grey pixel exactly as it is.
    green = values[..., 1:2]
    return (green + (values - green) @ _LUMA).clip(0, 1)
