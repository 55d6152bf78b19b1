"""What neuraltalk2's prepro.py writes: an HDF5 file of pixels and word ids, and a JSON file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.captioning._data._catalog import Catalog, RecordError, Split, brief
from models.captioning._data._json_formats import split_of
from models.captioning._data._json_stream import field, records
from train import InputError
from train.data import Fingerprint

HDF5_SUFFIXES = (".h5", ".hdf5")
_RANKS = {"images": 4, "labels": 2, "label_start_ix": 1, "label_end_ix": 1}
_BLOCK_ROWS = 4096
_REMEDY = "Give the two files that one run of neuraltalk2's prepro.py wrote."


@dataclass(frozen=True)
class Hdf5Pictures:
    path: Path

    def read(self, row: int) -> np.ndarray:
        # Opening it each time leaves no handle to share between threads or to close.
        with _open(self.path) as file:
            return np.ascontiguousarray(file["images"][row].transpose(1, 2, 0))

    def examine(self, row: int) -> tuple[np.ndarray, Fingerprint]:
        pixels = self.read(row)
        return pixels, Fingerprint(pixels)


def read_cocotalk(path: Path, catalog: Catalog) -> tuple[Hdf5Pictures, tuple[str, ...]]:
    """Fills an empty catalog from either file of the pair. Also gives the vocabulary."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        arrays, index = path, _partner(path, ".json")
    else:
        arrays, index = _partner(path, *HDF5_SUFFIXES), path
    words = _read_index(index, catalog)
    with _open(arrays) as file:
        _check_arrays(file, arrays, len(catalog))
        _read_labels(file, arrays, words, catalog)
    return Hdf5Pictures(arrays.resolve()), words


def _partner(path: Path, *suffixes: str) -> Path:
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"{path} needs {path.with_suffix(suffixes[0])} beside it. {_REMEDY}")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: not a sound HDF5 file ({error}). {_REMEDY}") from None


def _read_index(path: Path, catalog: Catalog) -> tuple[str, ...]:
    """A bad record cannot be skipped here, since images are matched to pixels by position."""
    by_id = {}
    for record in records(path):
        try:
            if record.section == "ix_to_word":
                if not isinstance(record.value, str):
                    raise RecordError(f"{brief(record.value)} is not text")
                by_id[record.key] = record.value
            elif record.section == "images":
                image_id = field(record.value, "id", int, str, required=False)
                name = field(record.value, "file_path", str, required=False)
                name = name or str(record.key if image_id is None else image_id)
                catalog.add_image(name, split_of(record.value, Split.TRAIN), image_id)
        except RecordError as error:
            raise InputError(f"{path}, {record.place}: {error}. {_REMEDY}") from None
    ids = [str(number + 1) for number in range(len(by_id))]
    if not ids or set(ids) != by_id.keys():
        raise InputError(f'{path}: "ix_to_word" must number its words from 1. {_REMEDY}')
    return tuple(by_id[word_id] for word_id in ids)


def _check_arrays(file: Any, path: Path, images: int) -> None:
    for name, rank in _RANKS.items():
        found = file.get(name)
        if getattr(found, "ndim", None) != rank or found.dtype.kind not in "iu":
            raise InputError(f'{path} has no integer array "{name}" of rank {rank}. {_REMEDY}')
        if name != "labels" and len(found) != images:
            raise InputError(
                f'{path}: "{name}" has {len(found):,} rows, but the JSON file lists {images:,} '
                f"images. {_REMEDY}"
            )
    pixels = file["images"]
    if pixels.dtype != np.uint8 or pixels.shape[1] != 3 or 0 in pixels.shape[2:]:
        raise InputError(
            f'{path}: "images" is {pixels.dtype} {pixels.shape}, not uint8 (images, 3, height, '
            f"width). {_REMEDY}"
        )


def _read_labels(file: Any, path: Path, words: tuple[str, ...], catalog: Catalog) -> None:
    labels, block, offset = file["labels"], np.empty(0), 0
    spans = zip(file["label_start_ix"][:], file["label_end_ix"][:], strict=True)
    for row, span in enumerate(spans):
        first, last = map(int, span)  # From 1, and inclusive.
        if not 0 <= first - 1 <= last <= len(labels):
            raise InputError(
                f"{path}: image {row + 1} has captions {first} to {last}, but they are numbered "
                f"from 1 to {len(labels)}. {_REMEDY}"
            )
        for number in range(first - 1, last):
            if not offset <= number < offset + len(block):
                block, offset = labels[number : number + _BLOCK_ROWS], number
            ids = [word_id for word_id in block[number - offset].tolist() if word_id]
            if not all(1 <= word_id <= len(words) for word_id in ids):
                raise InputError(
                    f"{path}: caption {number + 1} has a word id outside the JSON file's 1 to "
                    f"{len(words)}. {_REMEDY}"
                )
            catalog.add_caption(row, [words[word_id - 1] for word_id in ids])
