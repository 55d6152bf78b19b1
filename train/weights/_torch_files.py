"""The tensors of a file that `torch.save` wrote, without PyTorch and without running any of it."""

import functools
import io
import math
import mmap
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from train.common._errors import InputError
from train.common._sizes import MIB
from train.weights._pickles import Call, Name, Reference, read_pickle

MAX_PICKLE_BYTES = 2 * MIB
"""The list of tensors, without their values. That is room for more than ten thousand."""

_ZIP_START, _LEGACY_MAGIC = b"PK\x03\x04", 0x1950A86A20F9469CFC6C
_TYPES = {
    **{"Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": jnp.bfloat16, "Bool": "?"},
    **{"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1"},
}
_STORAGES = {
    f"{module}.{kind}Storage": np.dtype(dtype)
    for module in ("torch", "torch.cuda")
    for kind, dtype in _TYPES.items()
}
_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_PARAMETER = "torch._utils._rebuild_parameter"
_ALLOWED = {*_STORAGES, *_TENSORS, _PARAMETER, "collections.OrderedDict"}
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
"""What `DataParallel` and `torch.compile` put in front of every name."""
_MAX_AXES = 32
_CUT_SHORT = "it is cut short"


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype[Any]
    size_bytes: int


@dataclass(frozen=True)
class _Tensor:
    """A view of a storage. The offset and the strides count elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def is_torch_file(start: bytes) -> bool:
    """Whether a file with these first bytes is a zip archive or a pickle."""
    return start.startswith((_ZIP_START, b"\x80"))


class TorchFile:
    """Opening checks the whole file and keeps no values. `read` loads one tensor."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            zipped = file.read(len(_ZIP_START)) == _ZIP_START
            file.seek(0)
            try:
                self._tensors, self._starts = _open_zip(file) if zipped else _open_legacy(file)
            except ValueError as error:
                raise InputError(
                    f"Cannot read {path}: {str(error)[:200]}. Give a whole copy of a file that "
                    "torch.save(model.state_dict(), FILE) wrote."
                ) from None
        self.shapes = {name: tensor.shape for name, tensor in self._tensors.items()}

    def read(self, name: str) -> np.ndarray:
        tensor = self._tensors[name]
        dtype = tensor.storage.dtype
        if not math.prod(tensor.shape):
            return np.zeros(tensor.shape, dtype)
        start = self._starts[tensor.storage.key] + tensor.offset * dtype.itemsize
        strides = [stride * dtype.itemsize for stride in tensor.strides]
        # Mapped anew each time, because the pages that were read stay resident until it closes.
        with self._path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(tensor.shape, dtype, pages, start, strides).copy()


def _open_zip(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, int]]:
    """Since PyTorch 1.6: `ROOT/data.pkl`, and `ROOT/data/KEY` for each storage."""
    try:
        entries = {e.filename.partition("/")[2]: e for e in zipfile.ZipFile(file).infolist()}
    except (zipfile.BadZipFile, NotImplementedError, OSError):
        raise ValueError(f"{_CUT_SHORT}, or its zip directory is damaged") from None
    if "data.pkl" not in entries:
        raise ValueError("it is a zip archive without PyTorch's data.pkl")
    if "constants.pkl" in entries:
        raise ValueError("it is a TorchScript program")
    if sum(entry.compress_size for entry in entries.values()) > file.seek(0, io.SEEK_END):
        raise ValueError("its zip directory lists more bytes than it has")

    def small(name: str) -> bytes:
        if entries[name].file_size > MAX_PICKLE_BYTES:
            raise ValueError(f"its {name} is over the limit of {MAX_PICKLE_BYTES // MIB} MiB")
        file.seek(_checked_start(file, entries[name]))
        return file.read(entries[name].file_size)

    if "byteorder" in entries and small("byteorder") != b"little":
        raise ValueError("it was written on a big-endian machine")
    tensors, storages = _state_dict(io.BytesIO(small("data.pkl")))
    starts = {}
    for key, storage in storages.items():
        entry = entries.get(f"data/{key}")
        if entry is None or entry.file_size < storage.size_bytes:
            raise ValueError(f"its storage {key!r} is missing or too short")
        starts[key] = _checked_start(file, entry)
    return tensors, starts


def _checked_start(file: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """Where an entry's bytes lie in the file, once they agree with their checksum."""
    if entry.compress_type != zipfile.ZIP_STORED or entry.compress_size != entry.file_size:
        raise ValueError("it was compressed after PyTorch wrote it")
    damaged = ValueError(f"its part {entry.filename!r} is damaged")
    if not 0 <= entry.header_offset <= file.seek(0, io.SEEK_END) - 30:
        raise damaged
    file.seek(entry.header_offset)
    name_and_extra = struct.unpack("<26xHH", file.read(30))
    start = file.seek(sum(name_and_extra), io.SEEK_CUR)
    checksum, left = 0, entry.file_size
    while block := file.read(min(left, MIB)):
        checksum, left = zlib.crc32(block, checksum), left - len(block)
    if left or entry.CRC not in (checksum, 0):  # PyTorch can be told to write no checksums.
        raise damaged
    return start


def _open_legacy(file: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, int]]:
    """Five pickles, and then each storage: the number of its elements, and the elements."""
    head = io.BytesIO(file.read(MAX_PICKLE_BYTES))
    end = file.seek(0, io.SEEK_END)
    try:
        if _next(head) != _LEGACY_MAGIC:
            raise ValueError("it is a pickle, but not PyTorch's")
        _version, machine = _next(head), _next(head)
        tensors, storages = _state_dict(head)
        keys = _next(head)
    except ValueError:
        if head.tell() == end:
            raise ValueError(_CUT_SHORT) from None
        if head.tell() == MAX_PICKLE_BYTES:
            limit = f"{MAX_PICKLE_BYTES // MIB} MiB"
            raise ValueError(f"its list of tensors is over the limit of {limit}") from None
        raise
    if not isinstance(machine, dict) or machine.get("little_endian") is not True:
        raise ValueError("it was written on a big-endian machine")
    listed = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
    if not listed or sorted(keys) != sorted(storages):
        raise ValueError("its storages are not those of its state dict")
    starts, position = {}, head.tell()
    for key in keys:
        storage = storages[key]
        if position + 8 + storage.size_bytes > end:
            raise ValueError(_CUT_SHORT)
        file.seek(position)
        if int.from_bytes(file.read(8), "little") * storage.dtype.itemsize != storage.size_bytes:
            raise ValueError(f"its storage {key!r} is damaged")
        starts[key], position = position + 8, position + 8 + storage.size_bytes
    return tensors, starts


_next = functools.partial(read_pickle, allowed=_ALLOWED.__contains__)


def _state_dict(stream: IO[bytes]) -> tuple[dict[str, _Tensor], dict[str, _Storage]]:
    """The tensors by name, and their storages by key."""
    found = _next(stream)
    if not isinstance(found, dict) or not found:
        raise ValueError("it holds no state dict")
    tensors = {_WRAPPERS.sub("", str(name)): _tensor(name, value) for name, value in found.items()}
    storages = {tensor.storage.key: tensor.storage for tensor in tensors.values()}
    if any(tensor.storage != storages[tensor.storage.key] for tensor in tensors.values()):
        raise ValueError("it describes one storage in two ways")
    return tensors, storages


def _tensor(name: str | int, value: Any) -> _Tensor:
    match value:
        case Call(Name(function), (inner, *_)) if function == _PARAMETER:
            value = inner
    match value:
        case Call(
            Name(function),
            (
                Reference(("storage", Name(kind), str(key), _, count, *view)),
                offset,
                (*shape,),
                (*strides,),
                *_,
            ),
        ) if function in _TENSORS and kind in _STORAGES:
            pass
        case _:
            raise ValueError(f"its entry {name!r} is not a tensor")
    # Before PyTorch 0.4, a storage could itself be a view of another.
    match view:
        case [] | [None]:
            skipped = 0
        case [(_, skipped, _)]:
            pass
        case _:
            skipped = -1
    numbers = [count, offset, skipped, *shape, *strides]
    if not len(shape) == len(strides) <= _MAX_AXES or not all(map(_is_size, numbers)):
        raise ValueError(f"its tensor {name!r} has no valid size")
    last = skipped + offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    if all(shape) and last >= count:
        raise ValueError(f"its tensor {name!r} reaches outside its storage")
    storage = _Storage(key, _STORAGES[kind], count * _STORAGES[kind].itemsize)
    return _Tensor(storage, skipped + offset, tuple(shape), tuple(strides))


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48
