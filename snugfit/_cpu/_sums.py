"""Other forms for the sums at which YNNPACK was measured to be slow, some by 100 times."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SHORT, _PARTS, _MANY = 32, 8, 2**16


def choose(axes: Sequence[int], operand: Any, *, weighted: bool) -> Callable[[Array], Array] | None:
    """`weighted` says that the operand is a product with one factor for each row."""
    shape, axes = operand.shape, tuple(axes)
    if operand.dtype != np.float32 or math.prod(shape) < _MANY or not axes:
        return None
    short, last = 1 < shape[-1] <= _SHORT, len(shape) - 1
    if short and axes == (last,):
        return short_sum
    if last not in axes and math.prod(shape[axis] for axis in axes) <= _PARTS:
        return functools.partial(_slice_by_slice, axes)
    if last not in axes and short and weighted:
        return functools.partial(_in_parts, axes)
    if any(length == 1 and axis not in axes for axis, length in enumerate(shape)):
        return functools.partial(_over_unit_axes_too, axes)
    return None


def short_sum(array: Array) -> Array:
    """Of each row, in XLA's own loop.

    Rounding to float32 changes nothing, but YNNPACK takes only a plain addition.
    """

    def add(total: Array, term: Array) -> Array:
        return lax.reduce_precision(total + term, exponent_bits=8, mantissa_bits=23)

    return lax.reduce(array, np.float32(0), add, (array.ndim - 1,))


def _slice_by_slice(axes: tuple[int, ...], array: Array) -> Array:
    """The barrier has it computed once, as a sum would be, so its readers see the same bits."""
    for axis in sorted(axes, reverse=True):
        array = functools.reduce(lax.add, jnp.unstack(array, axis=axis))
    return lax.optimization_barrier(array)


def _in_parts(axes: tuple[int, ...], array: Array) -> Array:
    """XLA's own loop makes a few slices and adds them up, which leaves YNNPACK a plain sum."""
    axis = max(axes, key=lambda axis: array.shape[axis])
    length, left_over = divmod(array.shape[axis], count := min(_PARTS, array.shape[axis]))
    *parts, rest = lax.split(array, [length] * count + [left_over], axis)
    sums = [functools.reduce(lax.add, parts)] + [rest] * bool(left_over)
    return functools.reduce(lax.add, (lax.optimization_barrier(x).sum(axes) for x in sums))


def _over_unit_axes_too(axes: tuple[int, ...], array: Array) -> Array:
    """A sum of products is slow if it keeps an axis of length 1, as in a chunk of one example."""
    kept = [length for axis, length in enumerate(array.shape) if axis not in axes]
    summed = [axis for axis, length in enumerate(array.shape) if length == 1 or axis in axes]
    return lax.reshape(array.sum(tuple(summed)), kept)
