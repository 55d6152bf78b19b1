"""What every reader fills: a row for each image, and its captions as word ids."""

import enum
import posixpath
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from train.data import Problems


class Split(enum.IntEnum):
    TRAIN = 0
    VAL = 1
    TEST = 2
    UNUSED = 3


SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Split.VAL),
    **dict.fromkeys(("test", "testing"), Split.TEST),
}


class RecordError(Exception):
    """One record is bad, and the rest of its file may be sound. Its reader says where it is."""


class Catalog:
    """Readers add to it. It is only read once they have all finished."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        """Each image as its caption file gives it, with forward slashes."""
        self.ids: list[int | str | None] = []
        self.splits = bytearray()
        self.problems = Problems("bad record")
        self.notes: list[str] = []
        self.empty_captions = 0
        self._rows: dict[str, int] = {}
        self._word_ids: dict[str, int] = {}
        self._text = array("H")
        self._bounds = array("I", [0])
        self._owners = array("I")

    def __len__(self) -> int:
        return len(self.paths)

    def add_image(self, path: str, split: Split, image_id: int | str | None = None) -> int:
        """A new row, even if another has this path."""
        self.paths.append(path.replace("\\", "/"))
        self.ids.append(image_id)
        self.splits.append(split)
        return len(self) - 1

    def image_row(self, path: str, split: Split, image_id: int | str | None = None) -> int:
        """The row of the image file at `path`, which is added if this caption file has none."""
        if not path.strip():
            raise RecordError("it names no image")
        path = posixpath.normpath(path.strip().replace("\\", "/"))
        if path not in self._rows:
            self._rows[path] = self.add_image(path, split, image_id)
        row = self._rows[path]
        if self.splits[row] != split:
            raise RecordError(f"{brief(path)} is already in another split")
        return row

    def end_file(self) -> None:
        """In the next caption file, the same path may mean another image."""
        self._rows = {}

    def add_caption(self, row: int, words: Sequence[str]) -> None:
        if not words:
            self.empty_captions += 1
            return
        ids = [self._word_ids.setdefault(word, len(self._word_ids)) for word in words]
        if len(self._word_ids) > 2**16 and self._text.typecode == "H":
            self._text = array("I", self._text)
        self._text.extend(ids)
        self._bounds.append(len(self._text))
        self._owners.append(row)

    def name(self, row: int) -> str:
        return posixpath.basename(self.paths[row])

    def captions(self, row: int) -> Iterator[list[str]]:
        order, starts = self._by_image
        for c in map(int, order[starts[row] : starts[row + 1]]):
            yield [self._words[i] for i in self._text[self._bounds[c] : self._bounds[c + 1]]]

    def caption_counts(self) -> np.ndarray:
        return np.diff(self._by_image[1])

    def word_counts(self) -> dict[str, int]:
        """The commonest first, and ties by spelling, so that the file's order does not show."""
        counts = np.zeros(len(self._words), np.int64)
        np.add.at(counts, np.asarray(self._text), 1)  # bincount would copy the text at 64 bits.
        pairs = zip(self._words, counts.tolist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0])))

    @cached_property
    def _words(self) -> list[str]:
        return list(self._word_ids)

    @cached_property
    def _by_image(self) -> tuple[np.ndarray, np.ndarray]:
        """The captions' numbers grouped by image, and where each image's group starts."""
        owners = np.asarray(self._owners)
        order = owners.argsort(kind="stable").astype(np.uint32)
        return order, owners[order].searchsorted(np.arange(len(self) + 1, dtype=owners.dtype))


def split_named(name: str) -> Split:
    if (split := SPLIT_NAMES.get(name.strip().lower())) is None:
        raise RecordError(f"its split is {brief(name)}, not train, restval, val or test")
    return split


def brief(value: object) -> str:
    """`value` as a message quotes it."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
