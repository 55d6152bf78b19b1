"""A tokenised corpus in one memory-mapped file.

The file holds records, then tables of the records' offsets, then a JSON summary, then the
summary's offset and a CRC-32 of the store's name and all before it. A record is four lengths and
four fields: the source and target text in UTF-8, and their ids as int32.
"""

import contextlib
import itertools
import json
import mmap
import os
import shutil
import struct
import tempfile
import threading
import zlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from train.data import Fingerprint

_LENGTHS, _OFFSET, _CHECKSUM = struct.Struct("4I"), struct.Struct("Q"), struct.Struct("I")
_BLOCK_BYTES = 2**18
_WINDOW_BYTES = 2**21
"""The most that the kernel maps on one fault."""
_RESIDENT_WINDOWS = 4


class StoreWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, 0
        self._tables: dict[str, IO[bytes]] = {}

    def add(
        self, tables: Sequence[str], texts: tuple[str, str], ids: Sequence[list[int]] = ([], [])
    ) -> None:
        for name in tables:
            if name not in self._tables:
                self._tables[name] = tempfile.TemporaryFile()  # noqa: SIM115
            self._tables[name].write(_OFFSET.pack(self._size))
        fields = [*(text.encode() for text in texts), *(array("i", one).tobytes() for one in ids)]
        self._size += self._file.write(b"".join([_LENGTHS.pack(*map(len, fields)), *fields]))

    def finish(self, summary: Any, name: str) -> None:
        spans = {}
        for title, table in self._tables.items():
            start = self._file.tell()
            table.seek(0)
            shutil.copyfileobj(table, self._file)
            spans[title] = start, self._file.tell()
        start = self._file.tell()
        self._file.write(json.dumps([spans, summary]).encode() + _OFFSET.pack(start))
        self._file.flush()
        self._file.write(_checksum(name, self._file, self._file.tell()))
        self._file.flush()

    def close(self) -> None:
        for table in self._tables.values():
            with contextlib.suppress(OSError):
                table.close()


class Store:
    """Any number of threads may read."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        """Raises ValueError if `file` is damaged, or another name's. It may then be deleted."""
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._lock, self._touched = threading.Lock(), set[int]()
        end = len(self._map) - _CHECKSUM.size
        if end < _OFFSET.size or _checksum(name, file, end) != self._read(end, _CHECKSUM.size):
            raise ValueError("the checksum differs")
        (start,) = _OFFSET.unpack(self._read(end - _OFFSET.size, _OFFSET.size))
        self._spans, self.summary = json.loads(self._read(start, end - _OFFSET.size - start))

    def table(self, name: str) -> range:
        """Where the offset of each of its records lies."""
        start, stop = self._spans.get(name, (0, 0))
        return range(start, stop, _OFFSET.size)

    def fields(self, entry: int) -> list[bytes]:
        (start,) = _OFFSET.unpack(self._read(entry, _OFFSET.size))
        ends = [0, *itertools.accumulate(_LENGTHS.unpack(self._read(start, _LENGTHS.size)))]
        record = self._read(start + _LENGTHS.size, ends[-1])
        return [record[begin:end] for begin, end in itertools.pairwise(ends)]

    def _read(self, start: int, size: int) -> bytes:
        """Mapped pages count as resident memory, so they are handed back as they add up."""
        with self._lock:
            data = self._map[start : start + size]
            self._touched.update((start // _WINDOW_BYTES, (start + size - 1) // _WINDOW_BYTES))
            if len(self._touched) > _RESIDENT_WINDOWS:
                for window in self._touched:  # With its neighbours, which a fault may reach into.
                    first = max(0, window - 1) * _WINDOW_BYTES
                    self._map.madvise(mmap.MADV_DONTNEED, first, 3 * _WINDOW_BYTES)
                self._touched.clear()
        return data


@dataclass(frozen=True)
class _Split:
    _store: Store
    _entries: range

    def __len__(self) -> int:
        return len(self._entries)

    def digest(self, index: int) -> str:
        """Of the pair's text, so that it is the same in every split and under every tokeniser."""
        return str(Fingerprint(*self._store.fields(self._entries[index])[:2]))

    def texts(self) -> "Texts":
        return Texts(self._store, self._entries)


class Pairs(_Split):
    """Source and target ids as read-only int32 arrays, without EOS and BOS."""

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        _, _, source, target = self._store.fields(self._entries[index])
        return np.frombuffer(source, np.int32), np.frombuffer(target, np.int32)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return map(self.__getitem__, range(len(self)))


class Texts(_Split):
    """Source and target lines as the user wrote them."""

    def __getitem__(self, index: int) -> tuple[str, str]:
        source, target, _, _ = self._store.fields(self._entries[index])
        return source.decode(), target.decode()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return map(self.__getitem__, range(len(self)))


def _checksum(name: str, file: IO[bytes], size: int) -> bytes:
    value = zlib.crc32(name.encode())
    for start in range(0, size, _BLOCK_BYTES):
        value = zlib.crc32(os.pread(file.fileno(), min(_BLOCK_BYTES, size - start), start), value)
    return _CHECKSUM.pack(value)
