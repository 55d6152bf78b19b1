"""NumPy's files, streamed so that no array of images is ever held whole."""

import contextlib
import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from models.capsnet._data._arrays import Images, Labels, labelled_arrays, unlabelled_array
from models.capsnet._data._found import TRAIN, VALIDATION, Found, first_of, listing
from models.capsnet._data._items import Wanted
from train import InputError
from train.data import RowFile

_IMAGES = ("x", "images", "image", "imgs", "data")
_LABELS = ("y", "labels", "label", "targets", "target")
_TRAIN = (*TRAIN, "")
_NAMES = "Name the arrays x_train, y_train, x_test and y_test, or x and y."
_TRANSPOSE_BYTES = 2**22


def open_npz(path: Path, notes: list[str]) -> Found:
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = _members(archive)

        def split(words: tuple[str, ...]) -> tuple[Images, Labels] | None:
            for word in words:
                images, labels = _find(members, _IMAGES, word), _find(members, _LABELS, word)
                if images and labels:
                    return _images(path, archive, images), _labels(path, archive, labels)
                if images and word in TRAIN:
                    raise InputError(f"{_where(path, images)} has no array of labels. {_NAMES}")
                if images:
                    notes.append(f"Left out {_where(path, images)}, which has no labels.")
            return None

        train, validation = split(_TRAIN), split(VALIDATION)
    if not (train or validation):
        raise InputError(f"{path} has no images with labels among {_keys(archive)}. {_NAMES}")
    return labelled_arrays(train, validation, notes)


def npz_images(path: Path, wanted: Wanted, notes: list[str]) -> Found:
    """The only array, or else the images that evaluation would score."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = _members(archive)
        known = (_find(members, _IMAGES, word) for word in VALIDATION + _TRAIN)
        member = next(iter(members.values()) if len(members) == 1 else filter(None, known), None)
        if member is None:
            raise InputError(f"{path} has no images among {_keys(archive)}. Name their array x.")
        if len(members) > 1:
            notes.append(f"The inputs are {_where(path, member)}.")
        images = _images(path, archive, member)
    return unlabelled_array(images._replace(name=path.name), wanted, notes)


def npy_images(path: Path, wanted: Wanted, notes: list[str]) -> Found:
    with _reading(path), path.open("rb") as file:
        rows = _rows(file, str(path), in_place=path)
    return unlabelled_array(Images(str(path), path.name, rows), wanted, notes)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is truncated, damaged or not NumPy's: {error}. Copy or save it again."
        ) from None


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each array's member, by its name in lower case and without separators."""
    return {
        "".join(filter(str.isalnum, name.removesuffix(".npy").lower())): name
        for name in archive.namelist()
    }


def _find(members: Mapping[str, str], words: tuple[str, ...], split: str) -> str | None:
    key = first_of((key for word in words for key in (word + split, split + word)), members)
    return members[key] if key else None


def _keys(archive: zipfile.ZipFile) -> str:
    return f"its arrays ({listing(name.removesuffix('.npy') for name in archive.namelist())})"


def _where(path: Path, member: str) -> str:
    return f"{member.removesuffix('.npy')} in {path}"


def _images(path: Path, archive: zipfile.ZipFile, member: str) -> Images:
    where = _where(path, member)
    with archive.open(member) as stream:
        return Images(where, member.removesuffix(".npy"), _rows(stream, where))


def _labels(path: Path, archive: zipfile.ZipFile, member: str) -> Labels:
    where = _where(path, member)
    with archive.open(member) as stream:
        _header(stream, where)
        stream.seek(0)
        return Labels(where, npy.read_array(stream, allow_pickle=False))


def _header(stream: IO[bytes], where: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise InputError(
            f"{where} holds Python objects, which are never unpickled. Save it as numbers or "
            "strings, with np.stack or .astype(str)."
        )
    return shape, fortran, dtype


def _rows(stream: IO[bytes], where: str, in_place: Path | None = None) -> RowFile:
    shape, fortran, dtype = _header(stream, where)
    if not shape or dtype.kind not in "biuf":
        raise InputError(f"{where} ({dtype}, shape {shape}) is not images. Save them as numbers.")
    count, row = (math.prod(shape), ()) if fortran else (shape[0], shape[1:])
    if in_place:
        rows = RowFile.open(in_place, row, dtype, count=count, offset=stream.tell())
    else:
        rows = RowFile.temporary(row, dtype)
        rows.extend(stream, count, where)
    return _transpose(rows, shape, where) if fortran else rows


def _transpose(values: RowFile, shape: tuple[int, ...], where: str) -> RowFile:
    """Column-major `values`, as from pandas or MATLAB, regrouped into one row an image."""
    count, pixels = shape[0], math.prod(shape[1:])
    rows = RowFile.temporary(shape[1:], values.dtype)
    step = max(1, _TRANSPOSE_BYTES // (pixels * values.dtype.itemsize))
    for start in range(0, count, step):
        block = np.empty((min(step, count - start), pixels), values.dtype)
        for pixel in range(pixels):
            block[:, pixel] = values.read(pixel * count + start, len(block))
        data = block.reshape(len(block), *shape[1:], order="F").tobytes()
        rows.extend(io.BytesIO(data), len(block), where)
    return rows
