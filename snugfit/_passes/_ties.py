"""Makes it safe to compute a value twice although it is compared with its own maximum.

The gradient of `x.max()` goes where `x == x.max()`. If the maximum is kept and `x` is computed
again with other rounding, no element may be equal to it, and the gradient is NaN. The same holds
for `jnp.maximum`, and for a user's own `x >= top_k(x)[-1]`. The first two get forms that do not
depend on the last bit. In any other case `x` is pinned, which means that it is computed once.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, is_scan

_SELECTING = (
    _kinds.VIEWS
    | _kinds.MOVES
    | _kinds.UPDATES
    | {"abs", "clamp", "convert_element_type", "copy", "cummax", "cummin", "max", "min", "neg"}
    | {"reduce_max", "reduce_min", "reduce_window_max", "reduce_window_min", "select_n", "sort"}
    | {"approx_top_k", "scatter", "scatter-max", "scatter-min", "top_k"}
)
"""Their results are elements of their operands, with no new rounding."""

_BY_INDEX = "by_index"


def protect_ties(graph: Graph) -> Graph:
    return _pin(rewrite(graph, _robust))


def _robust(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name != "eq" or not _is_real(op.inputs[0]):
        return None
    for x, other in (op.inputs, op.inputs[::-1]):
        maker = producers.get(other)
        if maker and maker.name in ("max", "min") and x in maker.inputs:
            rival = maker.inputs[maker.inputs[0] is x]
            name, function = ("ge", lax.ge) if maker.name == "max" else ("le", lax.le)
            return [builder.emit(name, function, [x, rival], op.outputs[0].like())]
        if maker and maker.name in ("reshape", "broadcast_in_dim"):
            maker = producers.get(maker.inputs[0]) if other.size == maker.inputs[0].size else None
        if maker and maker.name in ("reduce_max", "reduce_min") and maker.inputs[0] is x:
            axes = sorted(maker.params["axes"])
            kept_shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
            if x.size and axes and other.shape in (kept_shape, ()):
                return _equal_or_first(builder, x, other, axes, maker.name == "reduce_max")
    return None


def _equal_or_first(
    builder: Builder, x: Value, best: Value, axes: list[int], largest: bool
) -> list[Value]:
    """`x == best`, and also true at the place where the best was found."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    sizes = [x.shape[axis] for axis in axes]

    def mask(x: Any, best: Any) -> Any:
        find, hit = lax.argmax if largest else lax.argmin, best == best  # NaN equals nothing.
        if len(axes) == 1:
            index = find(x, axes[0], np.int32)
        else:
            index = find(
                lax.collapse(x.transpose(*others, *axes), len(others)), len(others), np.int32
            )
        for place, axis in enumerate(axes):
            along = index // math.prod(sizes[place + 1 :]) % sizes[place]
            spread = lax.broadcast_in_dim(along, x.shape, others)
            hit = hit & (lax.broadcasted_iota(np.int32, x.shape, axis) == spread)
        return hit

    (found,) = builder.trace(mask, x, best)
    equal = builder.emit(_BY_INDEX, lax.eq, [x, best], found.like())
    return [builder.emit("or", lax.bitwise_or, [equal, found], found.like())]


def _pin(graph: Graph) -> Graph:
    producers, pinned = graph.producers(), set()
    for op in graph.ops:
        if op.name in _kinds.COMPARISONS and _is_real(op.inputs[0]):
            left, right = op.inputs
            if left is not right and left.constant is None and right.constant is None:
                pinned |= _selected_from(left, producers) & _selected_from(right, producers)

    def marked(op: Op) -> Op:
        if op.name == _BY_INDEX:
            return op.replace(name="eq")
        if is_scan(op):
            op = op.replace(body=_pin(body_of(op)))
        return op.replace(pinned=True) if not pinned.isdisjoint(op.outputs) else op

    return graph.with_ops([marked(op) for op in graph.ops])


def _selected_from(value: Value, producers: dict[Value, Op]) -> set[Value]:
    """The computed values whose very elements may be found in `value`."""
    found, seen, stack = set(), {value}, [value]
    while stack:
        op = producers.get(value := stack.pop())
        if op is not None and op.name not in _SELECTING:
            found.add(value)
        elif op is not None:
            operands = {x for x in op.inputs if _is_real(x)} - seen
            seen |= operands
            stack += operands
    return found


def _is_real(value: Value) -> bool:
    return value.dtype is not None and jnp.issubdtype(value.dtype, jnp.floating)
