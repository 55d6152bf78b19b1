"""The operations by which devices turn one share of a value into another."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Value
from snugfit._passes._chunking._parts import take_at
from snugfit._passes._chunking._rows import Band
from snugfit._passes._sharding._shares import PARTIAL, Share


class Exchange:
    """Writes into `builder`, for the axis of the mesh that has this name and so many devices."""

    def __init__(self, builder: Builder, name: str, count: int) -> None:
        self.builder, self.name, self.count = builder, name, count

    @functools.cached_property
    def index(self) -> Value:
        """This device's place along the axis."""
        result = Value((), np.dtype(np.int32))
        return self.builder.emit("axis_index", lax.axis_index, [], result, axis_name=self.name)

    def converted(self, value: Value, array: Value, held: Share, wanted: Share) -> Value:
        """`array` is the share `held` of `value`, which is a plain cut if it is a band."""
        if held == wanted:
            return array
        if not isinstance(wanted, Band):
            whole = self._whole(value, array, held)
            return self._on_first(whole) if wanted == PARTIAL else whole
        if held is None:
            return self._taken(array, wanted)
        if not isinstance(held, Band) or held.axis != wanted.axis:
            plain = wanted.as_cut(value, self.count)
            array, held = self._dealt(value, array, held, plain), plain
        return self._shifted(value, array, held, wanted)

    def stacked(self, array: Value) -> Value:
        """Every device's array, along a new first axis."""
        return self._gathered(self.builder.reshape(array, (1, *array.shape)), 0)

    def _whole(self, value: Value, array: Value, held: Share) -> Value:
        if isinstance(held, Band):
            return self._resized(self._gathered(array, held.axis), held.axis, value)
        return array if held is None else self._collective("psum", lax.psum, array, array.like())

    def _gathered(self, array: Value, axis: int) -> Value:
        result = array.resized(axis, array.shape[axis] * self.count)
        return self._collective("all_gather", _gather, array, result, all_gather_dimension=axis)

    def _on_first(self, whole: Value) -> Value:
        def first(whole: Any, index: Any) -> Any:
            return jnp.where(index == 0, whole, jnp.zeros((), whole.dtype))

        return self.builder.trace(first, whole, self.index)[0]

    def _taken(self, whole: Value, band: Band) -> Value:
        needed = (self.count - 1) * band.step + band.length
        after = max(needed + band.offset - whole.shape[band.axis], 0)
        padded = self._padded(whole, band.axis, -band.offset, after, band.fill)
        return take_at(self.builder, padded, self.index, band.axis, band.step, band.length)

    def _dealt(self, value: Value, array: Value, held: Share, wanted: Band) -> Value:
        """A cut from partial sums, or from a cut along another axis."""
        axis = wanted.axis
        array = self._padded(array, axis, 0, wanted.step * self.count - value.shape[axis])
        result = array.resized(axis, wanted.step)
        if not isinstance(held, Band):
            return self._collective(
                "reduce_scatter", _scatter, array, result, scatter_dimension=axis
            )
        result = result.resized(held.axis, held.step * self.count)
        axes = {"split_axis": axis, "concat_axis": held.axis}
        dealt = self._collective("all_to_all", _all_to_all, array, result, **axes)
        return self._resized(dealt, held.axis, value)

    def _shifted(self, value: Value, array: Value, held: Band, wanted: Band) -> Value:
        """Each device borrows what it lacks from the edges of its two neighbours."""
        axis, drift = wanted.axis, wanted.step - held.step
        starts = wanted.offset, wanted.offset + (self.count - 1) * drift
        before, after = max(-min(starts), 0), max(max(starts) + wanted.length - held.step, 0)
        if max(before, after) > held.step:
            return self._taken(self._whole(value, array, held), wanted)
        parts = [array]
        if before:
            parts.insert(0, self._borrowed(array, axis, held.step - before, held.step, 1))
        if after:
            parts.append(self._borrowed(array, axis, 0, after, -1))
        end = (self.count - 1) * wanted.step + wanted.offset + wanted.length
        masked = wanted.fill is not None and (wanted.offset < 0 or end > value.shape[axis])

        def band(index: Any, *parts: Any) -> Any:
            joined, start = lax.concatenate(parts, axis), wanted.offset + before
            if drift:
                own = lax.dynamic_slice_in_dim(
                    joined, start + index * drift, wanted.length, axis, allow_negative_indices=False
                )
            else:
                own = lax.slice_in_dim(joined, start, start + wanted.length, axis=axis)
            if not masked:
                return own
            places = lax.iota(np.int32, wanted.length) + (index * wanted.step + wanted.offset)
            inside = (places >= 0) & (places < value.shape[axis])
            spread = lax.broadcast_in_dim(inside, own.shape, [axis])
            return lax.select(spread, own, lax.full_like(own, wanted.fill))

        return self.builder.trace(band, self.index, *parts)[0]

    def _borrowed(self, array: Value, axis: int, start: int, end: int, shift: int) -> Value:
        (edge,) = self.builder.trace(lambda x: lax.slice_in_dim(x, start, end, axis=axis), array)
        ring = tuple((i, (i + shift) % self.count) for i in range(self.count))
        return self._collective("ppermute", lax.ppermute, edge, edge.like(), perm=ring)

    def _padded(self, array: Value, axis: int, before: int, after: int, fill: Any = None) -> Value:
        if not before and not after:
            return array
        edges = [(before, after, 0) if i == axis else (0, 0, 0) for i in range(len(array.shape))]
        number = np.asarray(0 if fill is None else fill, array.dtype)
        return self.builder.trace(lambda x: lax.pad(x, number, edges), array)[0]

    def _resized(self, array: Value, axis: int, like: Value) -> Value:
        """Without the padding along that axis."""
        if (length := like.shape[axis]) == array.shape[axis]:
            return array
        return self.builder.trace(lambda x: lax.slice_in_dim(x, 0, length, axis=axis), array)[0]

    def _collective(
        self, name: str, function: Callable[..., Any], array: Value, result: Value, **params: Any
    ) -> Value:
        return self.builder.emit(name, function, [array], result, axis_name=self.name, **params)


def _gather(array: Any, *, axis_name: str, all_gather_dimension: int) -> Any:
    gather = functools.partial(
        lax.all_gather, axis_name=axis_name, axis=all_gather_dimension, tiled=True
    )
    if not jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return gather(array)
    data = gather(jax.random.key_data(array))
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))


_scatter = functools.partial(lax.psum_scatter, tiled=True)
_all_to_all = functools.partial(lax.all_to_all, tiled=True)
