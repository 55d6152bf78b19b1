"""What a data set looks like to the model, whatever its format."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from models.captioning._data._catalog import Catalog
from train import InputError
from train.data import Fingerprint


class Pictures(Protocol):
    """The pixels behind a catalog's rows."""

    def read(self, row: int) -> np.ndarray: ...

    def stamp(self, row: int) -> str:
        """Text that changes when the row's pixels may have."""

    def examine(self, row: int) -> tuple[np.ndarray, Fingerprint]:
        """The pixels, and a digest of them as they are stored, whatever decodes them."""


class Captioned:
    """The images of one split, in the order of their names. Threads may share it."""

    def __init__(self, catalog: Catalog, pictures: Pictures, rows: np.ndarray) -> None:
        self._catalog, self._pictures, self._rows = catalog, pictures, rows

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

    def fingerprint(self) -> str:
        """Changes with the images' paths, sizes, times and order, but not with their captions."""
        digest = hashlib.sha256()
        for row in self._rows:
            digest.update(f"{self._pictures.stamp(int(row))!a}\n".encode())
        return digest.hexdigest()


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


def file_stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Put it back, or start again.") from None
    return f"{path} {status.st_size} {status.st_mtime_ns}"
