"""The copy of an operand that Eigen makes for a matmul, which XLA's analysis leaves out.

Its threads divide one operand between them, and all read a repacked copy of the other. That copy
has every column, and up to two blocks of the contracted axis. It is small unless a matrix is very
wide, as the one that scores a vocabulary is.
"""

import math
import os
import re

from snugfit._sizes import MIB

_DEPTH = 640
"""Two of Eigen's blocks along the contracted axis."""
_ROWS_FOR_A_THREAD, _PROLONGED = 64, 32
"""With fewer rows, and this many times as many columns, Eigen divides the columns instead."""
_ALLOWED_BYTES = 12 * MIB
"""The fixed allowance has room for this much."""

_ARRAY = re.compile(r"(%[\w.-]+) = [a-z]+(\d+)\[([\d,]*)\]")
_MATMUL = re.compile(r" dot\((%[\w.-]+), (%[\w.-]+)\)(.*)")


def packing_bytes(program: str) -> int:
    """What the widest matmul in a compiled program's text needs beyond the fixed allowance."""
    arrays = {name: (bits, shape) for name, bits, shape in _ARRAY.findall(program)}
    threads, largest = os.cpu_count() or 1, 0
    for left, right, attributes in _MATMUL.findall(program):
        if left not in arrays or right not in arrays:
            continue  # Booleans have no size in their type's name, and Eigen does not take them.
        rows, depth = _as_matrix(arrays[left][1], "lhs", attributes)
        columns, _ = _as_matrix(arrays[right][1], "rhs", attributes)
        few_rows = rows < _ROWS_FOR_A_THREAD * threads and columns > _PROLONGED * rows
        width = rows if few_rows or rows == 1 else columns
        largest = max(largest, width * min(depth, _DEPTH) * int(arrays[right][0]) // 8)
    return max(0, largest - _ALLOWED_BYTES)


def _as_matrix(shape: str, side: str, attributes: str) -> tuple[int, int]:
    """The sizes of an operand's free and contracted axes. A batch is multiplied one by one."""

    def axes(kind: str) -> list[int]:
        found = re.search(rf"{side}_{kind}_dims=\{{([\d,]*)\}}", attributes)
        return _numbers(found[1]) if found else []

    sizes, contracted = _numbers(shape), axes("contracting")
    taken = {*contracted, *axes("batch")}
    free = math.prod(size for axis, size in enumerate(sizes) if axis not in taken)
    return free, math.prod(sizes[axis] for axis in contracted)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]
