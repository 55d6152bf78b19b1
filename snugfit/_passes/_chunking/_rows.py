"""A band is a run of rows along one axis, which may reach beyond the ends of its array.

Both a loop and a set of devices work through an array in bands. Here are the operations by which
they read, mask and write one.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Value


class Band(NamedTuple):
    """Band `i` holds `step + overlap` elements along `axis`, from `i * step + offset` on.

    Places outside the value hold `fill`. Without a fill they may hold anything, so that no size has
    to divide, and an operation that would add them up asks for a band with a fill.
    """

    axis: int
    step: int
    offset: int = 0
    overlap: int = 0
    fill: Any = None

    @property
    def length(self) -> int:
        return self.step + self.overlap

    def times(self, count: int) -> "Band":
        """So many neighbouring bands as one."""
        return self._replace(step=count * self.step)

    def end(self, count: int) -> int:
        """The row after the last of `count` bands."""
        return count * self.step + self.offset + self.overlap

    def is_inside(self, value: Value, count: int) -> bool:
        return self.offset >= 0 and self.end(count) <= value.shape[self.axis]

    def is_cut(self, value: Value, count: int) -> bool:
        """Whether every element lies in exactly one of `count` bands."""
        return not self.offset and not self.overlap and self.step * count >= value.shape[self.axis]

    def is_even(self, value: Value, count: int) -> bool:
        """JAX can take and return only such shares."""
        return self.step * count == value.shape[self.axis]

    def as_cut(self, value: Value, count: int) -> "Band":
        """The plain cut from which this band is made most cheaply."""
        if self.is_cut(value, count):
            return Band(self.axis, self.step)
        return cut(value, self.axis, count)


def cut(value: Value, axis: int, count: int) -> Band:
    return Band(axis, -(-value.shape[axis] // count))


def take_band(builder: Builder, whole: Value, band: Band, number: Value) -> Value:
    result = whole.resized(band.axis, band.length)
    return builder.emit("take_chunk", _take, [whole, number], result, axis=band.axis, band=band)


def put_band(builder: Builder, whole: Value, rows: Value, band: Band, number: Value) -> Value:
    inputs = [whole, rows, number]
    return builder.emit("put_chunk", _put, inputs, whole.like(), axis=band.axis, band=band)


def narrowed(builder: Builder, rows: Value, axis: int, start: int, length: int) -> Value:
    if length == rows.shape[axis]:
        return rows
    result = rows.resized(axis, length)
    starts = tuple(start * (each == axis) for each in range(len(rows.shape)))
    limits = tuple(first + size for first, size in zip(starts, result.shape, strict=True))
    params = {"start_indices": starts, "limit_indices": limits, "strides": None}
    return builder.emit("slice", lax.slice, [rows], result, **params)


def first_row(builder: Builder, band: Band, number: Value) -> Value:
    return builder.emit("first_row", _first_row, [number], number.like(), band=band)


def masked(
    builder: Builder, rows: Value, band: Band, number: Value, kept: range, others: Value
) -> Value:
    """The band's `rows` whose places are `kept`, and elsewhere `others`, which may be a scalar."""
    flags = Value((band.length,), np.dtype(np.bool_))
    flags = builder.emit("kept_rows", _kept_rows, [number], flags, band=band, kept=kept)
    others = others if others.shape else _spread(builder, others, rows, ())
    inputs = [_spread(builder, flags, rows, (band.axis,)), others, rows]
    return builder.emit("select_n", lax.select_n, inputs, rows.like())


def _spread(builder: Builder, value: Value, like: Value, axes: tuple[int, ...]) -> Value:
    result, params = Value(like.shape, value.dtype), {"broadcast_dimensions": axes}
    return builder.emit(
        "broadcast_in_dim", lax.broadcast_in_dim, [value], result, shape=like.shape, **params
    )


def _first_row(number: Any, *, band: Band) -> Any:
    return number * band.step + band.offset


def _kept_rows(number: Any, *, band: Band, kept: range) -> Any:
    places = lax.iota(np.int32, band.length) + _first_row(number, band=band)
    return (places >= kept.start) & (places < kept.stop)


def _take(whole: Any, number: Any, *, axis: int, band: Band) -> Any:
    start, rows = _nearest(whole, number, band)
    return _shifted(rows, _first_row(number, band=band) - start, band.length, axis)


def _put(whole: Any, rows: Any, number: Any, *, axis: int, band: Band) -> Any:
    start, old = _nearest(whole, number, band)
    shift = start - _first_row(number, band=band)
    places = lax.broadcasted_iota(np.int32, old.shape, axis) + shift
    new = _shifted(rows, shift, old.shape[axis], axis)
    new = lax.select((places >= 0) & (places < band.length), new, old)
    return lax.dynamic_update_slice_in_dim(whole, new, start, axis, allow_negative_indices=False)


def _nearest(whole: Any, number: Any, band: Band) -> tuple[Any, Any]:
    """The rows inside the array that are nearest to the band, after the place of the first.

    Padding the array itself would be simpler, but XLA might do that once, before the loop.
    """
    length = min(band.length, whole.shape[band.axis])
    start = jnp.clip(_first_row(number, band=band), 0, whole.shape[band.axis] - length)
    rows = lax.dynamic_slice_in_dim(whole, start, length, band.axis, allow_negative_indices=False)
    return start, rows


def _shifted(rows: Any, start: Any, length: int, axis: int) -> Any:
    """`length` rows from any `start` on, with zeros beyond the ends."""
    edges = [(length, length, 0) if each == axis else (0, 0, 0) for each in range(rows.ndim)]
    padded = lax.pad(rows, np.zeros((), rows.dtype), edges)
    return lax.dynamic_slice_in_dim(
        padded, start + length, length, axis, allow_negative_indices=False
    )
