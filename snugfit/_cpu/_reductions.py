"""Where YNNPACK's reductions need care: short ones are slow, and long ones hide scratch.

It cuts a last axis of over 32,768 elements into blocks of that length. Where elementwise operations
feed the reduction, as in a softmax over a vocabulary, it holds one block of every row at once.
XLA's analysis leaves that out.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, lax

_BLOCK = 2**15
_SHORT, _MANY, _PARTS = 32, 2**16, 8
_ARRAY = re.compile(r"(%[\w.-]+) = [a-z]+(\d+)\[([\d,]*)\]\S* ([\w-]+)\(")
_REDUCTION = re.compile(r" reduce\((%[\w.-]+),.* dimensions=\{([\d,]+)\}")


def is_short_sum(axes: Sequence[int], operand: Any) -> bool:
    """Whether it has many short rows, which XLA's own loop sums 3 to 10 times as fast."""
    by_rows = tuple(axes) == (len(operand.shape) - 1,) and 1 < operand.shape[-1] <= _SHORT
    return by_rows and operand.dtype == np.float32 and math.prod(operand.shape) >= _MANY


def short_sum(array: Array) -> Array:
    """Rounding to float32 changes nothing, but YNNPACK takes only a plain addition."""

    def add(total: Array, term: Array) -> Array:
        return lax.reduce_precision(total + term, exponent_bits=8, mantissa_bits=23)

    return lax.reduce(array, np.float32(0), add, (array.ndim - 1,))


def keeps_short_rows(axes: Sequence[int], operand: Any) -> bool:
    """Whether it adds many short rows to one another.

    If it also weights each row, YNNPACK takes up to 100 times as long as `sum_in_parts`.
    """
    shape = operand.shape
    along = any(shape[axis] >= _PARTS for axis in axes) and len(shape) - 1 not in axes
    large = operand.dtype == np.float32 and math.prod(shape) >= _MANY
    return along and large and 1 < shape[-1] <= _SHORT


def sum_in_parts(array: Array, axes: Sequence[int]) -> Array:
    """XLA's own loop makes a few slices and adds them up, which leaves YNNPACK a plain sum."""
    axis = max(axes, key=lambda axis: array.shape[axis])
    length, left_over = divmod(array.shape[axis], _PARTS)
    *parts, rest = lax.split(array, [length] * _PARTS + [left_over], axis)
    sums = [functools.reduce(lax.add, parts)] + [rest] * bool(left_over)
    return functools.reduce(lax.add, (lax.optimization_barrier(x).sum(tuple(axes)) for x in sums))


def ynn_fusions(program: str) -> list[str]:
    """The computations in a compiled program's text that YNNPACK runs."""
    called = set(re.findall(r"calls=(%[\w.-]+).*__ynn_fusion", program))
    return [body for body in re.split(r"\n\n+", program) if body.partition(" ")[0] in called]


def reduction_bytes(program: str) -> int:
    """The most that one of the reductions in a compiled program's text takes."""
    largest = 0
    for body in ynn_fusions(program):
        arrays = {name: facts for name, *facts in _ARRAY.findall(body)}
        for operand, axes in _REDUCTION.findall(body):
            if operand not in arrays or arrays[operand][2] == "parameter":
                continue
            bits, shape, _ = arrays[operand]
            sizes, reduced = list(map(int, shape.split(","))), set(map(int, axes.split(",")))
            length = math.prod(sizes[axis] for axis in reduced)
            if length > _BLOCK and len(sizes) - 1 in reduced:
                largest = max(largest, math.prod(sizes) // length * _BLOCK * int(bits) // 8)
    return largest
