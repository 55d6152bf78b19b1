"""What neuraltalk2's prepro.py writes: an HDF5 file of pixels and word ids, and a JSON file."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from train.common._errors import InputError
from train.data._arrays import HDF5_SUFFIXES, check_hdf5, open_hdf5
from train.data._caption_files import split_of
from train.data._catalog import Catalog
from train.data._images import Embedded, image_reader_bytes
from train.data._json import field, json_records
from train.data._problems import RecordError
from train.data._request import over_limit
from train.data._splits import TRAIN
from train.data._text import text_of

_RANKS = {"images": 4, "labels": 2, "label_start_ix": 1, "label_end_ix": 1}
_BLOCK_IDS = 2**16
_REMEDY = "Give the two files that one run of neuraltalk2's prepro.py wrote."


def read_cocotalk(path: Path, catalog: Catalog) -> tuple[str, ...]:
    """Fills an empty catalog from either file of the pair, and gives the vocabulary."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        arrays, index = path, _partner(path, ".json")
    else:
        arrays, index = _partner(path, *HDF5_SUFFIXES), path
    catalog.account.know(arrays, index)
    with open_hdf5(arrays) as file:
        shape = getattr(file.get("images"), "shape", ())
        words = _read_index(index, catalog, functools.partial(_pixels, arrays.resolve(), shape))
        _check_arrays(file, arrays, len(catalog))
        _read_labels(file, arrays, words, catalog)
    return words


def _pixels(path: Path, shape: tuple[int, ...], row: int) -> np.ndarray:
    # Opening it each time leaves no handle to share between threads or to close.
    with open_hdf5(path) as file:
        if getattr(file.get("images"), "shape", None) != shape:
            raise InputError(f"{path} was replaced while it was in use. Restore it.")
        return np.ascontiguousarray(file["images"][row].transpose(1, 2, 0))


def _partner(path: Path, *suffixes: str) -> Path:
    for suffix in suffixes:
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"{path} needs {path.with_suffix(suffixes[0])} beside it. {_REMEDY}")


def _read_index(path: Path, catalog: Catalog, pixels: Any) -> tuple[str, ...]:
    """A bad record cannot be skipped here, since images are matched to pixels by position."""
    by_id = {}
    for record in json_records(path):
        try:
            if record.section == "ix_to_word":
                by_id[record.key] = text_of(record.value)
            elif record.section == "images":
                image_id = field(record.value, "id", int, str, required=False)
                name = field(record.value, "file_path", str, required=False)
                name = name or str(record.key if image_id is None else image_id)
                held = Embedded(name, functools.partial(pixels, len(catalog)))
                split = split_of(record.value, TRAIN)
                catalog.add_image(name.replace("\\", "/"), record.place, split, held, image_id)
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
        check_hdf5(path, found)
    pixels = file["images"]
    if pixels.dtype != np.uint8 or pixels.shape[1] != 3 or 0 in pixels.shape[2:]:
        raise InputError(
            f'{path}: "images" is {pixels.dtype} {pixels.shape}, not uint8 (images, 3, height, '
            f"width). {_REMEDY}"
        )
    if cause := over_limit(image_reader_bytes([pixels.shape[2:]])):
        raise InputError(f"{path}, each image: {cause}.")


def _read_labels(file: Any, path: Path, words: tuple[str, ...], catalog: Catalog) -> None:
    labels, block, offset = file["labels"], np.empty(0), 0
    step = max(1, _BLOCK_IDS // max(1, labels.shape[1]))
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
                block, offset = labels[number : number + step], number
            ids = [word_id for word_id in block[number - offset].tolist() if word_id]
            if not all(1 <= word_id <= len(words) for word_id in ids):
                raise InputError(
                    f"{path}: caption {number + 1} has a word id outside the JSON file's 1 to "
                    f"{len(words)}. {_REMEDY}"
                )
            catalog.add_caption(row, [words[i - 1] for i in ids], path, f"caption {number + 1}")
