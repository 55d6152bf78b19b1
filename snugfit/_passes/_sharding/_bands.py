"""Ways for operations that read neighbouring elements, such as a convolution over bands of rows.

A device asks for its own band and the rim that its results depend on. The rim beyond the edge of
the array holds what the operation would have padded it with.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax import lax

from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._totals import identity
from snugfit._passes._sharding._exchange import Exchange
from snugfit._passes._sharding._shares import PARTIAL, Band, Share, cut, local
from snugfit._passes._sharding._ways import Way


def band_ways(op: Op, count: int) -> Iterator[Way]:
    if op.name in _RULES and all(
        value.size and isinstance(value.dtype, np.dtype) for value in (*op.inputs, *op.outputs)
    ):
        yield from _RULES[op.name](op, count)


def _rows(value: Value, axis: int, count: int, stride: int, dilation: int) -> Band:
    """A cut whose bands all meet an operand of that dilation in the same phase."""
    multiple = dilation // math.gcd(stride, dilation)
    return Band(axis, -(-cut(value, axis, count).step // multiple) * multiple)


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


def _way(op: Op, operands: Sequence[Share], result: Share, work: float, **params: Any) -> Way:
    return Way(tuple(operands), result, work, functools.partial(_build, op, result, params))


def _build(
    op: Op, result: Share, params: Mapping[str, Any], exchange: Exchange, operands: list[Value]
) -> list[Value]:
    outputs = [local(op.outputs[0], result)]
    changed = op.replace(inputs=operands, outputs=outputs, params={**op.params, **params})
    return exchange.builder.add(changed)


def _convolution(op: Op, count: int) -> Iterator[Way]:
    """By rows of the result or, as for the gradient of a kernel, by rows of the second operand."""
    params, kernel, (result,) = op.params, op.inputs[1], op.outputs
    spatial = zip(*(spec[2:] for spec in params["dimension_numbers"]), strict=True)
    for place, (axis, kernel_axis, result_axis) in enumerate(spatial):
        stride, start = params["window_strides"][place], -params["padding"][place][0]
        dilation, spacing = params["lhs_dilation"][place], params["rhs_dilation"][place]
        taps, length = kernel.shape[kernel_axis], result.shape[result_axis]
        if length > 1:
            rows = _rows(result, result_axis, count, stride, dilation)
            span = (rows.step - 1) * stride + (taps - 1) * spacing + 1
            band, edges = _reach(axis, rows.step * stride, start, span, dilation, 0)
            padding = _with(params["padding"], place, edges)
            yield _way(op, (band, None), rows, rows.step / length, padding=padding)
        if taps > 1:
            rows = _rows(kernel, kernel_axis, count, spacing, dilation)._replace(fill=0)
            span = (length - 1) * stride + (rows.step - 1) * spacing + 1
            band, edges = _reach(axis, rows.step * spacing, start, span, dilation, 0)
            padding = _with(params["padding"], place, edges)
            yield _way(op, (band, rows), PARTIAL, rows.step / taps, padding=padding)


def _pooling(op: Op, count: int) -> Iterator[Way]:
    params, (result,) = op.params, op.outputs
    fill = np.asarray(identity(op.name.removeprefix("reduce_window_"), result.dtype)).item()
    for axis, length in enumerate(result.shape):
        stride, dilation = params["window_strides"][axis], params["base_dilation"][axis]
        width = (params["window_dimensions"][axis] - 1) * params["window_dilation"][axis] + 1
        if length > 1 and width > 1 and dilation == 1:
            rows, start = cut(result, axis, count), -params["padding"][axis][0]
            span = (rows.step - 1) * stride + width
            band, edges = _reach(axis, rows.step * stride, start, span, 1, fill)
            padding = _with(params["padding"], axis, edges)
            yield _way(op, (band,), rows, rows.step / length, padding=padding)


def _unpooling(op: Op, count: int) -> Iterator[Way]:
    """The gradient of a maximum over windows. A device takes every window that meets its rows."""
    params, (result,) = op.params, op.outputs
    fill = identity("max" if params["select_prim"].name == "ge" else "min", result.dtype)
    for axis, length in enumerate(result.shape):
        stride, width = params["window_strides"][axis], params["window_dimensions"][axis]
        if length > 1 and width >= stride and width > 1:
            rows, start = _rows(result, axis, count, 1, stride), -params["padding"][axis][0]
            span = rows.step + width - 1
            windows, _ = _reach(axis, rows.step, 1 - width - start, span, stride, 0)
            span = (windows.length - 1) * stride + width
            band, _ = _reach(axis, rows.step, windows.offset * stride + start, span, 1, float(fill))
            build = functools.partial(_build_unpooling, op, band)
            yield Way((windows, band), rows, rows.step / length, build)


def _build_unpooling(op: Op, band: Band, exchange: Exchange, operands: list[Value]) -> list[Value]:
    padding = _with(op.params["padding"], band.axis, (0, 0))
    (wide,) = _build(op, band, {"padding": padding}, exchange, operands)
    start, end = -band.offset, band.step - band.offset
    return exchange.builder.trace(lambda x: lax.slice_in_dim(x, start, end, axis=band.axis), wide)


def _slice(op: Op, count: int) -> Iterator[Way]:
    params, (result,) = op.params, op.outputs
    for axis, length in enumerate(result.shape):
        if 1 < length < op.inputs[0].shape[axis]:
            rows, stride = cut(result, axis, count), (params["strides"] or {axis: 1})[axis]
            start, span = params["start_indices"][axis], (rows.step - 1) * stride + 1
            band, _ = _reach(axis, rows.step * stride, start, span, 1, None)
            starts = _with(params["start_indices"], axis, 0)
            limits = _with(params["limit_indices"], axis, span)
            work = rows.step / length
            yield _way(op, (band,), rows, work, start_indices=starts, limit_indices=limits)


def _pad(op: Op, count: int) -> Iterator[Way]:
    config, (source, fill), (result,) = op.params["padding_config"], op.inputs, op.outputs
    for axis, (before, after, between) in enumerate(config):
        if fill.constant is not None and result.shape[axis] > 1 and (before or after or between):
            rows, number = _rows(result, axis, count, 1, between + 1), np.asarray(fill.constant)
            band, edges = _reach(axis, rows.step, -before, rows.step, between + 1, number.item())
            padding = _with(config, axis, (*edges, between))
            work = rows.step / result.shape[axis]
            if source.shape[axis] > 1:
                yield _way(op, (band, None), rows, work, padding_config=padding)


def _concatenation(op: Op, count: int) -> Iterator[Way]:
    axis, (result,) = op.params["dimension"], op.outputs
    rows = cut(result, axis, count)
    starts = [0, *np.cumsum([value.shape[axis] for value in op.inputs[:-1]]).tolist()]

    def joined(index: Any, own: Any, *later: Any) -> Any:
        places = lax.broadcasted_iota(np.int32, own.shape, axis) + index * rows.step
        for start, operand in zip(starts[1:], later, strict=True):
            own = lax.select(places >= start, operand, own)
        return own

    def build(exchange: Exchange, operands: list[Value]) -> list[Value]:
        return exchange.builder.trace(joined, exchange.index, *operands)

    # Every operand becomes a band as long as the result's, so this suits only a few.
    if result.shape[axis] > 1 and len(starts) <= 3:
        bands = tuple(rows._replace(offset=-start) for start in starts)
        yield Way(bands, rows, len(starts) * rows.step / result.shape[axis], build)


_RULES: dict[str, Callable[[Op, int], Iterator[Way]]] = {
    "concatenate": _concatenation,
    "conv_general_dilated": _convolution,
    "pad": _pad,
    "reduce_window_max": _pooling,
    "reduce_window_min": _pooling,
    "reduce_window_sum": _pooling,
    "select_and_scatter_add": _unpooling,
    "slice": _slice,
}
