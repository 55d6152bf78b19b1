"""What a classifier asks for and gets, and the one conversion between the two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from train.data._fingerprint import Fingerprint
from train.data._images import resize_image
from train.data._splits import Splits

Shape = tuple[int, int, int]
"""Height, width and channels."""
Reader = Callable[[int], tuple[str, np.ndarray]]
"""An item's name, and its values as uint8, uint16, or float32 in [0, 1]."""

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


class Spectrogram(NamedTuple):
    """How a model turns a sound into a picture."""

    sample_rate: int
    draw: Callable[[np.ndarray], Float[np.ndarray, "height width"]]
    working_bytes: Callable[[int], int]
    """The memory that `draw` takes for so many samples."""


@dataclass(frozen=True)
class Wanted:
    """What the items are converted to. None takes it from the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    classes: tuple[str, ...] | None = None
    spectrogram: Spectrogram | None = None
    """Without it, sounds are refused."""
    audio: bool = False
    """Whether an array with one axis that is given in Python is a sound, and no flat image."""
    preferred_classes: tuple[str, ...] = ()
    """Where there are no `classes`, these are taken if the data has no others."""


class Item(NamedTuple):
    name: str
    values: Float[np.ndarray, "height width channels"]
    """float32 in [0, 1]."""
    labels: tuple[int, ...]
    """One class index, two for overlapping digits, and none in prediction."""


@dataclass(frozen=True, eq=False)
class Items:
    """Each is read from disk when it is asked for."""

    read: Reader
    labels: Int[np.ndarray, "items targets"]
    shape: Shape
    digest: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[index]
        name, values = self.read(index)
        return Item(name, _convert(values, self.shape), tuple(self.labels[index].tolist()))

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True, kw_only=True)
class Labelled(Splits[Items]):
    """The splits of a classifier's data, with the names of its classes and its items' shape."""

    classes: tuple[str, ...]
    shape: Shape
    audio: bool
    splits_as_classes: bool = False
    """Whether the model's classes are the split folders, which were therefore read as classes."""


class Unlabelled(NamedTuple):
    items: Items
    audio: bool
    reader_bytes: int
    notes: list[str]


class Found(NamedTuple):
    """The examples of every split that is read, before their classes are numbered."""

    read: Reader
    content: Callable[[int], bytes | np.ndarray]
    """What stands for an item in its digest."""
    labels: Int[np.ndarray, "items targets"]
    """Indices into `names`."""
    names: list[str]
    splits: Int[np.ndarray, " items"]
    """Indices into `SPLITS`."""
    shape: Shape
    """That of most items."""
    reader_bytes: int
    fingerprint: Fingerprint
    audio: bool = False
    splits_as_classes: bool = False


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
