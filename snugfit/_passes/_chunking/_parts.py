"""One chunk of an operation, and the slices that a loop reads and writes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder
from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._splits import Split

_SHAPE_PARAMETERS = ("shape", "new_sizes", "limit_indices", "slice_sizes")


class Chunk(NamedTuple):
    """The axis has `units` equal parts. This chunk is `size` of them, from `number * stride` on."""

    number: Value
    units: int
    stride: int
    size: int

    def of(self, value: Value, axis: int) -> Value:
        return value.resized(axis, value.shape[axis] // self.units * self.size)

    def step(self, value: Value, axis: int) -> int:
        return value.shape[axis] // self.units * self.stride


def take(builder: Builder, value: Value, axis: int, chunk: Chunk) -> Value:
    length = chunk.of(value, axis).shape[axis]
    return take_at(builder, value, chunk.number, axis, chunk.step(value, axis), length)


def take_at(
    builder: Builder, value: Value, number: Value, axis: int, step: int, length: int
) -> Value:
    """`length` elements along the axis, from `number * step` on."""
    params = {"axis": axis, "step": step, "length": length}
    return builder.emit("take_chunk", _take, [value, number], value.resized(axis, length), **params)


def put(builder: Builder, whole: Value, part: Value, axis: int, chunk: Chunk) -> Value:
    inputs, step = [whole, part, chunk.number], chunk.step(whole, axis)
    return builder.emit("put_chunk", _put, inputs, whole.like(), axis=axis, step=step)


def part(
    builder: Builder, op: Op, split: Split, operands: Sequence[Value], chunk: Chunk
) -> list[Value]:
    """What `op` gives for operands that have been cut as `split` says."""
    axis = split.axis
    outputs = [value.like() if axis is None else chunk.of(value, axis) for value in op.outputs]
    params = dict(op.params)
    if op.name == "gather" and split.operands[1] is None and axis is not None:
        params["slice_sizes"] = _cut(params["slice_sizes"], operands[0], split.operands[0])
    elif op.name != "gather" and axis is not None:
        for key in _SHAPE_PARAMETERS:
            if key in params:
                params[key] = _cut(params[key], outputs[0], axis)
    piece = op.replace(inputs=operands, outputs=outputs, params=params)
    if op.name == "iota" and axis == params["dimension"]:
        return _iota(builder, piece, chunk.number, chunk.step(op.outputs[0], params["dimension"]))
    if split.reduction == "lookup":
        return _gather_within(builder, op, piece, split.operands[0] or 0, chunk)
    if op.name in _kinds.SCATTERS and axis is not None and split.operands[1:] == (None, None):
        return _scatter_within(builder, op, piece, axis, chunk)
    return builder.add(piece)


def _cut(sizes: Sequence[int], like: Value, axis: int | None) -> tuple[int, ...]:
    return tuple(like.shape[i] if i == axis else size for i, size in enumerate(sizes))


def _iota(builder: Builder, piece: Op, index: Value, step: int) -> list[Value]:
    """It counts in integers, since a narrow float would round the offset too."""
    (result,), axis = piece.outputs, piece.params["dimension"]

    def count(index: Any) -> Any:
        places = lax.broadcasted_iota(np.int32, result.shape, axis) + index * step
        return places.astype(result.dtype)

    return builder.trace(count, index)


def _gather_within(builder: Builder, op: Op, piece: Op, axis: int, chunk: Chunk) -> list[Value]:
    """The lookups that fall in this chunk of the table, and a mask that says which they are.

    An index outside the table belongs to the nearest chunk, which treats it as the table would.
    """
    numbers, table = op.params["dimension_numbers"], op.inputs[0]
    column, (result,) = numbers.start_index_map.index(axis), piece.outputs
    lookups = [axis for axis in range(len(result.shape)) if axis not in numbers.offset_dims]

    def shift(indices: Any, index: Any) -> tuple[Any, Any]:
        start, indices = index * chunk.step(table, axis), _signed(indices)
        nearest = jnp.clip(indices[..., column], 0, table.shape[axis] - 1) - start.astype(
            indices.dtype
        )
        inside = (nearest >= 0) & (nearest < piece.inputs[0].shape[axis])
        return _shifted(indices, column, start), lax.broadcast_in_dim(inside, result.shape, lookups)

    indices, inside = builder.trace(shift, piece.inputs[1], chunk.number)
    params = dict(piece.params, indices_are_sorted=False, unique_indices=False)
    if params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        params["mode"] = lax.GatherScatterMode.CLIP
    return [*builder.add(piece.replace(inputs=[piece.inputs[0], indices], params=params)), inside]


def _scatter_within(builder: Builder, op: Op, piece: Op, axis: int, chunk: Chunk) -> list[Value]:
    """The writes that fall in this chunk of the table. The others are dropped."""
    numbers, (table, _, updates) = op.params["dimension_numbers"], op.inputs
    indexed = numbers.scatter_dims_to_operand_dims
    gone = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    others = [other for other in range(len(table.shape)) if other not in gone]
    widths = dict(zip(others, (updates.shape[a] for a in numbers.update_window_dims), strict=True))
    last = [table.shape[other] - widths.get(other, 1) for other in indexed]

    def shift(indices: Any, index: Any) -> Any:
        indices = _signed(indices)
        if op.params["mode"] == lax.GatherScatterMode.CLIP:
            indices = jnp.clip(indices, 0, _along_last(indices, last))
        return _shifted(indices, indexed.index(axis), index * chunk.step(table, axis))

    (indices,) = builder.trace(shift, piece.inputs[1], chunk.number)
    params = dict(piece.params, mode=lax.GatherScatterMode.FILL_OR_DROP)
    params |= {"indices_are_sorted": False, "unique_indices": False}
    inputs = [piece.inputs[0], indices, piece.inputs[2]]
    return builder.add(piece.replace(inputs=inputs, params=params))


def _signed(indices: Any) -> Any:
    """In a type that can hold an index below the chunk's first."""
    if jnp.issubdtype(indices.dtype, jnp.unsignedinteger) and indices.dtype.itemsize >= 4:
        indices = jnp.minimum(indices, np.iinfo(f"int{8 * indices.dtype.itemsize}").max)
    return indices.astype(np.int64 if indices.dtype.itemsize > 4 else np.int32)


def _shifted(indices: Any, column: int, start: Any) -> Any:
    chosen = _along_last(indices, [place == column for place in range(indices.shape[-1])])
    return indices - chosen * start.astype(indices.dtype)


def _along_last(like: Any, numbers: Sequence[int]) -> Any:
    return lax.expand_dims(np.array(numbers, like.dtype), range(like.ndim - 1))


def _take(whole: Any, index: Any, *, axis: int, step: int, length: int) -> Any:
    return lax.dynamic_slice_in_dim(whole, index * step, length, axis, allow_negative_indices=False)


def _put(whole: Any, part: Any, index: Any, *, axis: int, step: int) -> Any:
    start = index * step
    return lax.dynamic_update_slice_in_dim(whole, part, start, axis, allow_negative_indices=False)
