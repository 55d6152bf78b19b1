"""Arrays and records too large to hold, read from a file one at a time."""

import math
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import IO, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from train.common._errors import InputError

_BLOCK_BYTES = 2**20


class RowFile:
    """Rows of one shape and dtype. Any number of threads may read; one at a time may append.

    Rows are read with `pread`, because the pages of a memory map count as resident memory.
    """

    def __init__(
        self, file: IO[bytes], name: str, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        """Takes over `file`. Use `temporary` or `open`."""
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._file, self._name, self._offset, self._count = file, name, 0, 0
        self._row_bytes = math.prod(shape) * self.dtype.itemsize
        weakref.finalize(self, file.close)

    @classmethod
    def temporary(cls, shape: tuple[int, ...], dtype: DTypeLike) -> Self:
        """An empty file without a name, which goes when this object or the process does."""
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        return cls(file, f"A temporary file in {tempfile.gettempdir()}", shape, dtype)

    @classmethod
    def open(
        cls, path: Path, shape: tuple[int, ...], dtype: DTypeLike, *, count: int, offset: int = 0
    ) -> Self:
        """The `count` rows that start `offset` bytes into `path`."""
        try:
            rows = cls(path.open("rb", buffering=0), str(path), shape, dtype)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from None
        rows._offset, rows._count = offset, count
        if (found := path.stat().st_size - offset) < count * rows._row_bytes:
            raise rows._cut_short(str(path), max(found, 0), count)
        return rows

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> np.ndarray:
        """One row, read-only."""
        return self.read(range(self._count)[index], 1).reshape(self.shape)

    def read(self, start: int, count: int) -> np.ndarray:
        """The rows from `start` on, stacked: `count` of them, or as many as there are."""
        count = min(count, self._count - start)
        size = count * self._row_bytes
        data = os.pread(self._file.fileno(), size, self._offset + start * self._row_bytes)
        if len(data) < size:
            raise InputError(f"{self._name} became shorter while it was in use. Restore it.")
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape)

    def blocks(self) -> Iterator[np.ndarray]:
        """Every row in order, stacked about a mebibyte at a time."""
        step = max(1, _BLOCK_BYTES // max(1, self._row_bytes))
        return (self.read(start, step) for start in range(0, self._count, step))

    def append(self, row: ArrayLike) -> None:
        values = np.asarray(row, self.dtype)
        if values.shape != self.shape:
            raise ValueError(f"a row of shape {values.shape} among rows of shape {self.shape}")
        self._write(values.tobytes(), self._count * self._row_bytes)
        self._count += 1

    def extend(self, stream: IO[bytes] | BufferedIOBase, count: int, name: str) -> None:
        """Appends `count` rows of raw bytes from `stream`, which errors call `name`."""
        start, total, done = self._count * self._row_bytes, count * self._row_bytes, 0
        while done < total:
            block = stream.read(min(_BLOCK_BYTES, total - done))
            if not block:
                raise self._cut_short(name, done, count)
            self._write(block, start + done)
            done += len(block)
        self._count += count

    def _write(self, data: bytes, position: int) -> None:
        try:
            done = 0
            while done < len(data):
                done += os.pwrite(self._file.fileno(), data[done:], position + done)
        except OSError as error:
            raise InputError(
                f"{self._name} cannot be written: {error.strerror}. Free some space there, or "
                "point TMPDIR at another disk."
            ) from None

    def _cut_short(self, name: str, found_bytes: int, count: int) -> InputError:
        return InputError(
            f"{name} is truncated: it holds {found_bytes // max(1, self._row_bytes):,} of its "
            f"{count:,} rows. Copy or download it again."
        )


class Blobs:
    """Byte strings of any length in a temporary file. Memory holds eight bytes for each."""

    def __init__(self) -> None:
        self._bytes, self._ends = RowFile.temporary((), np.uint8), array("Q", [0])

    def __getitem__(self, index: int) -> bytes:
        start, end = self._ends[index : index + 2]
        return self._bytes.read(start, end - start).tobytes()

    def append(self, blob: bytes) -> int:
        """Gives its index."""
        self._bytes.extend(BytesIO(blob), len(blob), "A record")
        self._ends.append(len(self._bytes))
        return len(self._ends) - 2
