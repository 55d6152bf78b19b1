"""MNIST's file format, and the names and folders that its files come in."""

import gzip
import re
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from models.capsnet._data._arrays import Images, Labels, labelled_arrays, unlabelled_array
from models.capsnet._data._found import TRAIN, VALIDATION, Found, first_of, listing
from models.capsnet._data._items import Wanted
from train import InputError
from train.data import RowFile

_NAME = re.compile(
    rf"(?P<prefix>.*?)(?P<split>{'|'.join(TRAIN + VALIDATION)}|)[-_.]?(?P<kind>images|labels)"
    r"([-_.](idx\d?|ubyte|byte|short|int|float|double|gz))+"
)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"
_DEPTHS = ("*", "*/*", "*/*/*")
"""torchvision keeps the files in MNIST/raw."""


class IdxFile(NamedTuple):
    path: Path
    prefix: str
    split: str
    kind: str


def find_idx(path: Path) -> list[IdxFile]:
    """The files of one set. A file of training images brings its validation split along."""
    if path.is_dir():
        for depth in _DEPTHS:
            files = _named(path, depth)
            if images := [file for file in files if file.kind == "images"]:
                places = {(file.prefix, file.split, file.path.parent) for file in images}
                if len({f.prefix for f in images}) > 1 or len(places) > len({p[1] for p in places}):
                    raise InputError(
                        f"{path} holds several IDX sets: {listing(f.path for f in images)}. Give "
                        "the path of one file of training images."
                    )
                return [file for file in files if file.prefix == images[0].prefix]
        return []
    if not (given := _parse(path)) or given.kind != "images":
        return []
    splits = (given.split,) if given.split in VALIDATION else (given.split, *VALIDATION)
    siblings = _named(path.parent, "*")
    return [given, *(f for f in siblings if f.prefix == given.prefix and f.split in splits)]


def open_idx(files: list[IdxFile], notes: list[str]) -> Found:
    """Of two files for one purpose, the first is read."""
    paths = {(file.split, file.kind): file.path for file in reversed(files)}

    def split(words: tuple[str, ...]) -> tuple[Images, Labels] | None:
        if (word := first_of(words, {s for s, kind in paths if kind == "images"})) is None:
            return None
        images = paths[word, "images"]
        if (labels := paths.get((word, "labels"))) is None:
            raise InputError(
                f"{images} has no file of labels. Put it in the same folder, under a name such as "
                f"{images.name.replace('images', 'labels').replace('idx3', 'idx1')}."
            )
        rows = _rows(labels)
        return _images(images), Labels(str(labels), rows.read(0, len(rows)))

    return labelled_arrays(split((*TRAIN, "")), split(VALIDATION), notes)


def idx_images(path: Path, wanted: Wanted, notes: list[str]) -> Found:
    return unlabelled_array(_images(path), wanted, notes)


def _named(folder: Path, pattern: str) -> list[IdxFile]:
    """Unpacked files come first, because they are read in place."""
    files = [
        file
        for path in folder.glob(pattern)
        if (file := _parse(path))
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: (file.path.suffix.lower() == ".gz", file.path))


def _parse(path: Path) -> IdxFile | None:
    match = _NAME.fullmatch(path.name.lower())
    return IdxFile(path, match["prefix"], match["split"], match["kind"]) if match else None


def _images(path: Path) -> Images:
    return Images(str(path), path.name, _rows(path))


def _rows(path: Path) -> RowFile:
    try:
        with path.open("rb") as file:
            # Browsers unpack a download and keep its suffix, so the content decides.
            packed = file.peek(2).startswith(_GZIP)
            stream = gzip.GzipFile(fileobj=file) if packed else file
            zeros, code, axes = struct.unpack(">HBB", stream.read(4))
            if zeros or code not in _DTYPES or not axes:
                raise InputError(f"{path} is not an IDX file. Download or convert it again.")
            count, *shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
            dtype = np.dtype(_DTYPES[code])
            if not packed:
                return RowFile.open(path, tuple(shape), dtype, count=count, offset=file.tell())
            rows = RowFile.temporary(tuple(shape), dtype)
            rows.extend(stream, count, str(path))
            stream.read(1)  # Reaching the end checks the checksum.
            return rows
    except (EOFError, struct.error):
        raise InputError(f"{path} is truncated. Copy or download it again.") from None
    except (OSError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}. Copy or download it again.") from None
