"""Halo rules: how an operation that reads neighbouring rows is computed a band at a time.

A band of the result needs a band of each operand, and a rim around it, the halo. The halo beyond
the edge of an array holds what the operation would have padded it with. Loops and devices share
these rules.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._parts import Chunk, part
from snugfit._passes._chunking._rows import Band, masked
from snugfit._passes._chunking._splits import Split, units
from snugfit._passes._chunking._totals import COMBINERS, identity

WINDOWED = frozenset(
    {"conv_general_dilated", "select_and_gather_add", "select_and_scatter_add"}
    | {"reduce_window_max", "reduce_window_min", "reduce_window_sum"}
)
"""Convolutions, pooling and their derivatives. The other rules are for what lies between them."""


class Halo(NamedTuple):
    """One way. The work is a row of equal units, and the bands are those of a single unit."""

    operands: tuple[Band | None, ...]
    result: Band | None
    """None if each unit adds to the whole result."""
    units: int
    build: Callable[[Builder, Sequence[Value], Chunk], list[Value]]
    """Writes the operations for any run of units, given the operands' bands for that run."""


def halos(op: Op) -> list[Halo]:
    return list(_RULES[op.name](op)) if op.name in _RULES and _are_numbers(op) else []


def picture_bytes(op: Op) -> int:
    """The larger of the pictures that a convolution or a pooling reads and makes, or 0."""
    if op.name not in WINDOWED:
        return 0
    other = op.outputs[0]
    if op.name == "conv_general_dilated":  # Of these two, the kernel has the fewer places.
        specs = zip((op.inputs[1], other), op.params["dimension_numbers"][1:], strict=True)
        other, _ = max(specs, key=lambda pair: math.prod(pair[0].shape[a] for a in pair[1][2:]))
    return max(op.inputs[0].nbytes, other.nbytes)


def example_bytes(op: Op) -> int:
    """The same for one example, which is as far as chunks of the batch can go."""
    if op.name == "conv_general_dilated":
        batch = op.inputs[0].shape[op.params["dimension_numbers"].lhs_spec[0]]
    else:
        batch = op.inputs[0].shape[0] if _pools_examples(op) else 1
    return picture_bytes(op) // max(1, batch)


def without_halo(op: Op, split: Split) -> Halo | None:
    """An ordinary split in the same terms. None if rows beyond the ends would change its result."""
    adds = split.reduction == "scatter" and op.name == "scatter-add"
    if not _are_numbers(op) or not (split.axis is not None or split.reduction in COMBINERS or adds):
        return None
    if adds:  # The rows beyond the ends add zeros to the first element.
        op = op.replace(params={**op.params, "unique_indices": False, "indices_are_sorted": False})
    total = units(op, split)

    def band(value: Value, axis: int | None) -> Band | None:
        fill = _identity(split.reduction, value) if split.reduction else None
        return None if axis is None else Band(axis, value.shape[axis] // total, fill=fill)

    def build(builder: Builder, operands: Sequence[Value], chunk: Chunk) -> list[Value]:
        return part(builder, op, split, operands, chunk)

    operands = tuple(map(band, op.inputs, split.operands))
    return Halo(operands, band(op.outputs[0], split.axis), total, build)


def _are_numbers(op: Op) -> bool:
    """Random keys and empty arrays cannot be padded."""
    return all(x.size and isinstance(x.dtype, np.dtype) for x in (*op.inputs, *op.outputs))


def _identity(reduction: str, value: Value) -> Any:
    return np.asarray(identity(reduction, value.dtype)).item()


def _unit(stride: int, dilation: int) -> int:
    """The fewest rows after which an operand of that dilation is met in the same phase again."""
    return dilation // math.gcd(stride, dilation)


def _reach(
    axis: int, advance: int, start: int, span: int, dilation: int, fill: Any
) -> tuple[Band, tuple[int, int]]:
    """The band that covers `span` places of a dilated operand, from `i * advance + start` on.

    With it comes the padding that makes up the rest of the span, between two elements.
    """
    first = -(-start // dilation)
    last = max(first, (start + span - 1) // dilation)
    step = advance // dilation
    edges = first * dilation - start, start + span - 1 - last * dilation
    return Band(axis, step, first, last - first + 1 - step, fill), edges


def _with(items: Sequence[Any], place: int, item: Any) -> tuple[Any, ...]:
    return (*items[:place], item, *items[place + 1 :])


def _by_rows(op: Op, operands: Sequence[Band | None], rows: Band, **params: Any) -> Halo:
    """The same operation with other `params`, for `rows` of its result."""
    count = -(-op.outputs[0].shape[rows.axis] // rows.step)
    return Halo(tuple(operands), rows, count, functools.partial(_changed, op, rows, params))


def _changed(
    op: Op,
    rows: Band | None,
    params: Mapping[str, Any],
    builder: Builder,
    operands: Sequence[Value],
    chunk: Chunk,
) -> list[Value]:
    (whole,) = op.outputs
    result = whole.resized(rows.axis, rows.times(chunk.size).length) if rows else whole.like()
    return builder.add(
        op.replace(inputs=operands, outputs=[result], params={**op.params, **params})
    )


def _places(rows: Band, chunk: Chunk) -> Band:
    """Where the chunk of that number lies in the result."""
    return Band(rows.axis, rows.step * chunk.stride, 0, rows.step * (chunk.size - chunk.stride))


def _convolution(op: Op) -> Iterator[Halo]:
    """By rows of the result or, as for the gradient of a kernel, by rows of the second operand."""
    params, kernel, (result,) = op.params, op.inputs[1], op.outputs
    spatial = zip(*(spec[2:] for spec in params["dimension_numbers"]), strict=True)
    for place, (axis, kernel_axis, result_axis) in enumerate(spatial):
        stride, start = params["window_strides"][place], -params["padding"][place][0]
        dilation, spacing = params["lhs_dilation"][place], params["rhs_dilation"][place]
        taps, length = kernel.shape[kernel_axis], result.shape[result_axis]
        if not params.get("reverses_result"):
            rows = Band(result_axis, _unit(stride, dilation))
            span = (rows.step - 1) * stride + (taps - 1) * spacing + 1
            band, edges = _reach(axis, rows.step * stride, start, span, dilation, 0)
            yield _by_rows(op, (band, None), rows, padding=_with(params["padding"], place, edges))
        if not params.get("reverses_rhs"):
            rows = Band(kernel_axis, _unit(spacing, dilation), fill=0)
            span = (length - 1) * stride + (rows.step - 1) * spacing + 1
            band, edges = _reach(axis, rows.step * spacing, start, span, dilation, 0)
            changes = {"padding": _with(params["padding"], place, edges)}
            build = functools.partial(_changed, op, None, changes)
            yield Halo((band, rows), None, -(-taps // rows.step), build)


def _pooling(op: Op) -> Iterator[Halo]:
    """Also the tangent of a maximum over windows, whose first operand is the image's tangent."""
    params, image = op.params, op.inputs[-1]
    fills = (0, _unselected(op)) if len(op.inputs) > 1 else (_identity(op.name[-3:], image),)
    for axis, stride in enumerate(params["window_strides"]):
        width = (params["window_dimensions"][axis] - 1) * params["window_dilation"][axis] + 1
        if _spans(op, axis) and params["base_dilation"][axis] == 1:
            band, edges = _reach(axis, stride, -params["padding"][axis][0], width, 1, None)
            bands = [band._replace(fill=fill) for fill in fills]
            yield _by_rows(op, bands, Band(axis, 1), padding=_with(params["padding"], axis, edges))


def _unpooling(op: Op) -> Iterator[Halo]:
    """The gradient of a maximum over windows. A band takes every window that meets its rows."""
    params = op.params
    for axis, stride in enumerate(params["window_strides"]):
        if _spans(op, axis):
            width, start = params["window_dimensions"][axis], -params["padding"][axis][0]
            windows, _ = _reach(axis, stride, 1 - width - start, stride + width - 1, stride, 0)
            span = (windows.length - 1) * stride + width
            band, _ = _reach(
                axis, stride, windows.offset * stride + start, span, 1, _unselected(op)
            )
            halo = _by_rows(op, (windows, band), Band(axis, stride))
            yield halo._replace(build=functools.partial(_unpooled, op, band))


def _unpooled(
    op: Op, band: Band, builder: Builder, operands: Sequence[Value], chunk: Chunk
) -> list[Value]:
    padding = _with(op.params["padding"], band.axis, (0, 0))
    (wide,) = _changed(op, band, {"padding": padding}, builder, operands, chunk)
    edges = band.offset, -band.offset - band.overlap, 0
    config = _with([(0, 0, 0)] * len(wide.shape), band.axis, edges)
    return builder.trace(lambda x: lax.pad(x, np.zeros((), x.dtype), config), wide)


def _spans(op: Op, axis: int) -> bool:
    sizes = op.params["window_dimensions"][axis], op.params["window_strides"][axis]
    return max(sizes) > 1 or any(op.params["padding"][axis])


def _pools_examples(op: Op) -> bool:
    """Whether it is a pooling whose first axis is a batch."""
    return op.name in WINDOWED and len(op.inputs[0].shape) > 1 and not _spans(op, 0)


def _unselected(op: Op) -> Any:
    return _identity("max" if op.params["select_prim"].name == "ge" else "min", op.inputs[1])


def _slice(op: Op) -> Iterator[Halo]:
    params, (result,) = op.params, op.outputs
    for axis, length in enumerate(result.shape):
        if length < op.inputs[0].shape[axis]:
            stride = (params["strides"] or {axis: 1})[axis]
            band, _ = _reach(axis, stride, params["start_indices"][axis], 1, 1, None)
            halo = _by_rows(op, (band,), Band(axis, 1))
            yield halo._replace(build=functools.partial(_sliced, op, axis))


def _sliced(
    op: Op, axis: int, builder: Builder, operands: Sequence[Value], chunk: Chunk
) -> list[Value]:
    starts = _with(op.params["start_indices"], axis, 0)
    limits = _with(op.params["limit_indices"], axis, operands[0].shape[axis])
    params = {"start_indices": starts, "limit_indices": limits}
    return _changed(op, Band(axis, 1), params, builder, operands, chunk)


def _pad(op: Op) -> Iterator[Halo]:
    config = op.params["padding_config"]
    for axis, (before, after, between) in enumerate(config):
        if before or after or between:
            rows = Band(axis, between + 1)
            band, edges = _reach(axis, rows.step, -before, rows.step, rows.step, None)
            padding = _with(config, axis, (*edges, between))
            halo = _by_rows(op, (band, None), rows, padding_config=padding)
            kept = range(before, op.outputs[0].shape[axis] - after)
            yield halo._replace(build=functools.partial(_padded, halo, rows, kept))


def _padded(
    halo: Halo, rows: Band, kept: range, builder: Builder, operands: Sequence[Value], chunk: Chunk
) -> list[Value]:
    """The padding is an operand, whose value may not be known until the program runs."""
    (spread,) = halo.build(builder, operands, chunk)
    return [masked(builder, spread, _places(rows, chunk), chunk.number, kept, operands[1])]


def _concatenation(op: Op) -> Iterator[Halo]:
    """Every operand becomes a band as long as the result's, and each row is taken from one."""
    rows, (result,) = Band(op.params["dimension"], 1), op.outputs
    ends = list(itertools.accumulate((value.shape[rows.axis] for value in op.inputs), initial=0))

    def build(builder: Builder, operands: Sequence[Value], chunk: Chunk) -> list[Value]:
        joined, places = operands[0], _places(rows, chunk)
        for operand, edges in zip(operands[1:], itertools.pairwise(ends[1:]), strict=True):
            joined = masked(builder, operand, places, chunk.number, range(*edges), joined)
        return [joined]

    bands = tuple(rows._replace(offset=-start) for start in ends[:-1])
    yield Halo(bands, rows, result.shape[rows.axis], build)


def _reversal(op: Op) -> Iterator[Halo]:
    """Any row may be needed, so the halo is the whole axis. That suits the rim of a reflection."""
    for axis in op.params["dimensions"]:
        length = op.outputs[0].shape[axis]
        band = Band(axis, 1, 1 - length, 2 * (length - 1))
        yield Halo((band,), Band(axis, 1), length, functools.partial(_reversed, op, axis))


def _reversed(
    op: Op, axis: int, builder: Builder, operands: Sequence[Value], chunk: Chunk
) -> list[Value]:
    others = [other for other in op.params["dimensions"] if other != axis]
    last = op.outputs[0].shape[axis] - 1

    def mirrored(rows: Any, number: Any) -> Any:
        places = 2 * (last - number * chunk.stride) - lax.iota(np.int32, chunk.size)
        return jnp.take(lax.rev(rows, others), places, axis, mode="clip")

    return builder.trace(mirrored, *operands, chunk.number)


_RULES: dict[str, Callable[[Op], Iterator[Halo]]] = {
    **dict.fromkeys(WINDOWED, _pooling),
    "concatenate": _concatenation,
    "conv_general_dilated": _convolution,
    "pad": _pad,
    "rev": _reversal,
    "select_and_scatter_add": _unpooling,
    "slice": _slice,
}
