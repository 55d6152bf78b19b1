"""A picture that is flattened only to be normalised keeps its axes, so that it can be cut in bands.

A group norm of NCHW images is often written with `x.reshape(batch, groups, -1)`. A band of rows is
then no slice of any axis. Elementwise operations and reductions do not care how an axis is divided.
"""

import functools
import itertools
import operator
from collections.abc import Mapping

from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._passes._chunking._halos import WINDOWED

_Shape = tuple[int, ...]


def unflatten(graph: Graph) -> Graph:
    ops = list(graph.walk())
    pictures = {x.shape for op in ops if op.name in WINDOWED for x in (*op.inputs, *op.outputs)}
    reduced = {op.inputs[0].shape for op in ops if op.name.startswith("reduce_")}
    tails: dict[_Shape, _Shape] = {}
    for op in filter(_is_reshape, ops):
        picture, flat = op.inputs[0].shape, op.outputs[0].shape
        if picture in pictures and flat in reduced and len(tail := _tail(picture, flat)) > 1:
            tails.setdefault(flat, tail)
    return rewrite(graph, functools.partial(_unflattened, tails)) if tails else graph


def _tail(picture: _Shape, flat: _Shape) -> _Shape:
    """The axes of the picture that make up the last of `flat`, the first perhaps only in part."""
    sizes = list(itertools.accumulate(reversed(picture), operator.mul))
    whole = [size for size in sizes if 0 < size < flat[-1]] if flat else []
    if not whole or flat[-1] % whole[-1]:
        return ()
    return (flat[-1] // whole[-1], *picture[-len(whole) :])


def _unflattened(
    tails: Mapping[_Shape, _Shape], builder: Builder, op: Op, producers: dict[Value, Op]
) -> list[Value] | None:
    """The operation between reshapes, which cancel against those of its neighbours."""

    def reshaped(value: Value, shape: _Shape) -> Value:
        while (maker := producers.get(value)) and _is_reshape(maker):
            value = maker.inputs[0]
        return value if value.shape == shape else builder.reshape(value, shape)

    if _is_reshape(op):
        flat = op.inputs[0].shape in tails
        return [reshaped(op.inputs[0], op.outputs[0].shape)] if flat else None
    reduces = op.name in _kinds.REDUCTIONS and not op.name.startswith("arg")
    spreads = op.name == "broadcast_in_dim"
    if not (reduces or spreads or op.name in _kinds.ELEMENTWISE - {"bitcast_convert_type"}):
        return None
    flat_shape = (op.inputs if reduces else op.outputs)[0].shape
    if (tail := tails.get(flat_shape)) is None:
        return None
    last, params = len(flat_shape) - 1, dict(op.params)
    shape = (*flat_shape[:-1], *tail)

    def divided(value: Value) -> _Shape:
        return (*value.shape[:-1], *(tail if value.shape[-1] > 1 else (1,) * len(tail)))

    def with_tail(axes: _Shape) -> _Shape:
        return (*axes, *range(last + 1, len(shape))) if last in axes else tuple(axes)

    if spreads:
        (source,), axes = op.inputs, params["broadcast_dimensions"]
        source = reshaped(source, divided(source)) if last in axes else source
        results = builder.trace(lambda x: lax.broadcast_in_dim(x, shape, with_tail(axes)), source)
    else:
        inputs = [reshaped(x, divided(x)) if x.shape else x for x in op.inputs]
        is_gone = reduces and last in params["axes"]
        outputs = [x.like() if is_gone else Value(divided(x), x.dtype) for x in op.outputs]
        params |= {"axes": with_tail(params["axes"])} if reduces else {}
        results = builder.add(op.replace(inputs=inputs, outputs=outputs, params=params))
    return [reshaped(new, old.shape) for new, old in zip(results, op.outputs, strict=True)]


def _is_reshape(op: Op) -> bool:
    return op.name == "reshape" and op.params["dimensions"] is None
