"""The repacked copy of a matmul's right operand, which XLA's analysis leaves out.

Eigen's threads divide one operand between them, and all read a copy of the other. That copy has
every column, and up to two blocks of the contracted axis. Each of YNNPACK's threads has its own
copy of one block of columns, with the whole contracted axis, for every matrix of a batch.
"""

import math
import os
import re

from snugfit._cpu._reductions import ynn_fusions
from snugfit._sizes import MIB

_DEPTH = 640
"""Two of Eigen's blocks along the contracted axis."""
_ROWS_FOR_A_THREAD, _PROLONGED = 64, 32
"""With fewer rows, and this many times as many columns, Eigen divides the columns instead."""
_TILE, _VECTOR, _BLOCK_BYTES = 64, 16, 2**17
"""YNNPACK's blocks have whole tiles of columns, and as many as fit in so many bytes."""
_ALLOWED_BYTES = 12 * MIB
"""The fixed allowance has room for this much."""

_ARRAY = re.compile(r"(%[\w.-]+) = [a-z]+(\d+)\[([\d,]*)\]")
_MATMUL = re.compile(r" dot\((%[\w.-]+), (%[\w.-]+)\)(.*)")


def packing_bytes(program: str) -> int:
    """What the largest copy in a compiled program's text needs beyond the fixed allowance."""
    arrays = {name: (bits, shape) for name, bits, shape in _ARRAY.findall(program)}
    by_ynnpack = set(_MATMUL.findall("\n".join(ynn_fusions(program))))
    threads, largest = os.cpu_count() or 1, 0
    for matmul in _MATMUL.findall(program):
        left, right, attributes = matmul
        if left not in arrays or right not in arrays:
            continue  # Booleans have no size in their type's name, and no library takes them.
        batch, rows, depth = _as_matrices(arrays[left][1], "lhs", attributes)
        _, columns, _ = _as_matrices(arrays[right][1], "rhs", attributes)
        itemsize = math.ceil(int(arrays[right][0]) / 8)
        if matmul in by_ynnpack:
            size = batch * depth * _ynnpack_columns(rows, columns, depth * itemsize, threads)
        else:
            size = min(depth, _DEPTH) * _eigen_columns(rows, columns, threads)
        largest = max(largest, size * itemsize)
    return max(0, largest - _ALLOWED_BYTES)


def _eigen_columns(rows: int, columns: int, threads: int) -> int:
    few_rows = rows < _ROWS_FOR_A_THREAD * threads and columns > _PROLONGED * rows
    return rows if few_rows or rows == 1 else columns


def _ynnpack_columns(rows: int, columns: int, column_bytes: int, threads: int) -> int:
    """Those that all threads hold together. A task has one block, and at least a tile of rows."""
    block = _TILE * max(1, _BLOCK_BYTES // max(1, _TILE * column_bytes))
    block = min(block, _VECTOR * max(1, math.ceil(columns / _VECTOR)))
    return block * min(threads, math.ceil(rows / _TILE) * math.ceil(columns / block))


def _as_matrices(shape: str, side: str, attributes: str) -> tuple[int, int, int]:
    """The sizes of an operand's batch, and of its free and its contracted axes."""

    def size(kind: str) -> int:
        found = re.search(rf"{side}_{kind}_dims=\{{([\d,]*)\}}", attributes)
        return math.prod(sizes[axis] for axis in _numbers(found[1] if found else ""))

    sizes = _numbers(shape)
    batch, depth = size("batch"), size("contracting")
    return batch, math.prod(sizes) // max(1, batch * depth), depth


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]
