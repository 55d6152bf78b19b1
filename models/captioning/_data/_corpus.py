"""What a data set looks like to the model, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from models.captioning._data._catalog import Catalog
from train.data import Fingerprint


class Pictures(Protocol):
    """The pixels behind a catalog's rows."""

    def read(self, row: int) -> np.ndarray: ...

    def examine(self, row: int) -> tuple[np.ndarray, Fingerprint]:
        """The pixels, and a digest of them as they are stored, whatever decodes them."""


class Captioned:
    """The images of one split, in the order of their names. Threads may share it."""

    def __init__(
        self, catalog: Catalog, pictures: Pictures, rows: np.ndarray, digests: np.ndarray
    ) -> None:
        self._catalog, self._pictures, self._rows = catalog, pictures, rows
        self._digests = digests

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        """The file name, without folders."""
        return self._catalog.name(int(self._rows[index]))

    def image_id(self, index: int) -> int | str:
        """The source's own id, or else the file name."""
        given = self._catalog.ids[int(self._rows[index])]
        return self.name(index) if given is None else given

    def image(self, index: int) -> np.ndarray:
        """Integer RGB pixels, (height, width, 3), read now."""
        return self._pictures.read(int(self._rows[index]))

    def captions(self, index: int) -> list[list[str]]:
        """At least one, tokenised and uncut, in the order of the file."""
        return list(self._catalog.captions(int(self._rows[index])))

    def image_digest(self, index: int) -> str:
        """Of the image's bytes, as they were when the data was opened."""
        return str(self._digests[self._rows[index]].decode())


@dataclass(frozen=True)
class Corpus:
    train: Captioned
    validation: Captioned
    word_counts: Mapping[str, int]
    """Over every caption of every split, the commonest first."""
    words: tuple[str, ...] | None
    """The source's own vocabulary in the order of its ids, if it has one."""
    reader_bytes: int
    notes: list[str]
    fingerprint: str
    """Of the images and the captions of `train`."""
