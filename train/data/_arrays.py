"""The one array reader: IDX, NumPy and HDF5. Headers come first, and no array is held whole."""

import contextlib
import functools
import io
import math
import re
import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from train.common._errors import InputError
from train.common._sizes import format_size
from train.data._folders import open_file
from train.data._request import over_limit
from train.data._rows import RowFile
from train.data._text import check_expansion, unzipped

HDF5_SUFFIXES = (".h5", ".hdf5")
ARCHIVE_SUFFIXES = (".npz", *HDF5_SUFFIXES)
"""Of files that hold several arrays."""
ARRAY_SUFFIX = re.compile(r"(\.npy|([-_.](idx\d?|ubyte|byte|short|int|float|double|gz))+)$", re.I)
"""Of files that hold one."""

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BLOCK_BYTES = 2**22
_FREE_BYTES = 2**30
"""Sparse images pack very well, so an array may expand to this size at any ratio."""
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError, KeyError, SyntaxError, struct.error),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class Array:
    """What a header says."""

    path: Path
    member: str | None
    """Its name inside an archive."""
    shape: tuple[int, ...]
    dtype: np.dtype
    _load: Callable[["Array"], RowFile]

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def rows(self) -> RowFile:
        """In place if that can be, and else unpacked to a temporary file."""
        if self.dtype.hasobject:
            raise InputError(
                f"{self} holds Python objects, which are never unpickled. Save it as numbers or "
                "strings, with np.stack or .astype(str)."
            )
        if cause := over_limit(math.prod(self.shape[1:]) * self.dtype.itemsize):
            raise InputError(f"{self}, each row: {cause}.")
        with _reading(self.path):
            return self._load(self)


def arrays_in(path: Path) -> list[Array]:
    """Reads the headers alone. The suffix tells NumPy and HDF5, and any other file is IDX."""
    with _reading(path), open_file(path) as file:
        if path.suffix.lower() in HDF5_SUFFIXES:
            with open_hdf5(path) as group:
                names: list[str] = []
                group.visit(names.append)
                found = [(name, group[name]) for name in names if hasattr(group[name], "dtype")]
                return [Array(path, n, a.shape or (), a.dtype, _hdf5_rows) for n, a in found]
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return [_npz_header(path, archive, name) for name in archive.namelist()]
        if path.suffix.lower() == ".npy":
            shape, _, dtype = _npy_header(file)
            return [Array(path, None, shape, dtype, _npy_rows)]
        return [Array(path, None, *_idx_header(path, unzipped(file)), _idx_rows)]


def array_in_memory(name: str, values: Any) -> Array:
    """`values` as the readers take an array of a file. `name` stands for its path."""
    try:
        held = np.asarray(values)
        if held.dtype.hasobject and all(isinstance(value, str) for value in held.flat):
            held = held.astype(str)  # As a column of pandas has them.
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is no array ({error}). Give all its rows one shape.") from None
    if held.dtype.hasobject or not held.ndim:
        raise InputError(f"{name} is no array of numbers or text. Convert it with np.asarray.")

    def load(array: Array) -> RowFile:
        rows = RowFile.temporary(held.shape[1:], held.dtype)
        return _filled(rows, array, lambda start, stop: held[start:stop])

    return Array(Path(name), None, held.shape, held.dtype, load)


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        open_file(path).close()
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: not a sound HDF5 file ({error}). Copy it again.") from None


def check_hdf5(path: Path, array: Any) -> None:
    """HDF5 unpacks a whole chunk at once, and makes up the values of chunks that are absent."""
    where = f"{array.name.lstrip('/')} in {path}"
    if array.external or array.is_virtual:
        raise InputError(f"{where} lies in other files. Save it with its values.")
    largest = max(math.prod(array.shape[1:]), math.prod(array.chunks or ()))
    if cause := over_limit(2 * largest * array.dtype.itemsize):
        raise InputError(f"{where}, with the shape {array.shape}: {cause}.")
    check_expansion(where, path.stat().st_size, array.nbytes, _FREE_BYTES)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated or damaged: {error}. Copy it again.") from None


def _temporary(array: Array, row: tuple[int, ...]) -> RowFile:
    check_expansion(array, array.path.stat().st_size, array.size_bytes, _FREE_BYTES)
    if array.size_bytes > shutil.disk_usage(folder := tempfile.gettempdir()).free:
        raise InputError(
            f"{array} unpacks to {format_size(array.size_bytes)}, more than is free in {folder}. "
            "Point TMPDIR at a larger disk."
        )
    return RowFile.temporary(row, array.dtype)


def _idx_header(path: Path, stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    zeros, code, axes = struct.unpack(">HBB", stream.read(4))
    if zeros or code not in _IDX_DTYPES or not axes:
        raise InputError(f"{path} is not an IDX file. Download or convert it again.")
    return struct.unpack(f">{axes}I", stream.read(4 * axes)), np.dtype(_IDX_DTYPES[code])


def _idx_rows(array: Array) -> RowFile:
    count, row = array.shape[0], array.shape[1:]
    with array.path.open("rb") as file:
        _idx_header(array.path, stream := unzipped(file))
        if stream is file:
            rows = RowFile.open(array.path, row, array.dtype, count=count, offset=file.tell())
            file.seek(array.size_bytes, io.SEEK_CUR)
        else:
            rows = _temporary(array, row)
            rows.extend(stream, count, str(array))
        if stream.read(1):  # Reaching the end also checks a gzip file's checksum.
            raise ValueError(f"it goes on after the {count:,} rows that its header declares")
    return rows


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)


def _npz_header(path: Path, archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as stream:
        shape, _, dtype = _npy_header(stream)
        held_bytes = archive.getinfo(name).file_size - stream.tell()
    array = Array(path, name.removesuffix(".npy"), shape, dtype, functools.partial(_npz_rows, name))
    if not dtype.hasobject and array.size_bytes != held_bytes:
        raise ValueError(f"{array.member} declares the shape {shape} in {held_bytes:,} bytes")
    return array


def _npz_rows(name: str, array: Array) -> RowFile:
    with zipfile.ZipFile(array.path) as archive, archive.open(name) as stream:
        return _numpy_rows(array, stream)


def _npy_rows(array: Array) -> RowFile:
    with array.path.open("rb") as file:
        return _numpy_rows(array, file)


def _numpy_rows(array: Array, stream: IO[bytes]) -> RowFile:
    _, fortran, _ = _npy_header(stream)
    count, row = (math.prod(array.shape), ()) if fortran else (array.shape[0], array.shape[1:])
    if array.member:
        rows = _temporary(array, row)
        rows.extend(stream, count, str(array))
    else:
        rows = RowFile.open(array.path, row, array.dtype, count=count, offset=stream.tell())
    if not fortran:
        return rows

    def block(start: int, stop: int) -> np.ndarray:
        """Column-major values, as from pandas or MATLAB, regrouped into rows."""
        values = np.empty((stop - start, math.prod(array.shape[1:])), array.dtype)
        for column in range(values.shape[1]):
            values[:, column] = rows.read(column * array.shape[0] + start, len(values))
        return values.reshape(len(values), *array.shape[1:], order="F")

    return _copied(array, block)


def _hdf5_rows(array: Array) -> RowFile:
    with open_hdf5(array.path) as file:
        check_hdf5(array.path, stored := file[array.member])
        return _copied(array, lambda start, stop: stored[start:stop])


def _copied(array: Array, block: Callable[[int, int], np.ndarray]) -> RowFile:
    return _filled(_temporary(array, array.shape[1:]), array, block)


def _filled(rows: RowFile, array: Array, block: Callable[[int, int], np.ndarray]) -> RowFile:
    count = array.shape[0]
    step = max(1, _BLOCK_BYTES * count // max(1, array.size_bytes))
    for start in range(0, count, step):
        values = block(start, min(start + step, count))
        rows.extend(io.BytesIO(values.tobytes()), len(values), str(array))
    return rows
