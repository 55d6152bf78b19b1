"""Elementwise work on a transposed array is done on the array as it lies.

A symmetric loss takes one softmax of its scores and another of `scores.T`. Reading those with a
stride takes several times as long as the arithmetic. So a connected group of elementwise operations
is turned back, if all that enters and leaves it can be turned for nothing.
"""

from collections.abc import Sequence

import numpy as np
from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, is_scan

_Order = tuple[int, ...]
_MADE_ANY_WAY = ("broadcast_in_dim", "iota")


def turn_elementwise(graph: Graph) -> Graph:
    ops = [
        op.replace(body=turn_elementwise(body_of(op))) if is_scan(op) else op for op in graph.ops
    ]
    graph = graph.with_ops(ops)
    orders = _orders(graph)
    members = {op.outputs[0]: order for op, order in orders.items()}

    def rule(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
        if op.outputs and (order := members.get(op.outputs[0])):
            back = _inverse(order)
            inputs = [_transposed(builder, x, back, producers) for x in op.inputs]
            result = Value(_permuted(op.outputs[0].shape, back), op.outputs[0].dtype)
            builder.add(op.replace(inputs=inputs, outputs=[result]))
            return [_transposed(builder, result, order, {})]
        return _reading(builder, op, producers)

    return rewrite(graph, rule, enter_scans=False)


def _orders(graph: Graph) -> dict[Op, _Order]:
    """For each operation that is worth turning back, the transposition that it follows."""
    producers, users, outputs = graph.producers(), graph.users(), set(graph.outputs)
    seen: set[Op] = set()
    orders: dict[Op, _Order] = {}
    for op in (op for op in graph.ops if op.name == "transpose"):
        order, shape = tuple(op.params["permutation"]), op.outputs[0].shape
        stack = [user for user in users.get(op.outputs[0], ()) if _is_member(user, shape)]
        either_way = _kinds.TOTALS | {"transpose"} | ({"dot_general"} if len(shape) == 2 else set())
        group, free = set[Op](), True
        while stack:
            if (member := stack.pop()) in group or not (free := free and member not in seen):
                continue
            group.add(member)
            for maker in (producers.get(x) for x in member.inputs if x.shape == shape):
                if maker and _is_member(maker, shape):
                    stack.append(maker)
                elif maker and maker.name == "transpose":
                    free &= tuple(maker.params["permutation"]) == order
                else:
                    free &= maker is not None and maker.name in _MADE_ANY_WAY
            readers = users.get(member.outputs[0], [])
            stack += (user for user in readers if _is_member(user, shape))
            others = {user.name for user in readers if not _is_member(user, shape)}
            free &= member.outputs[0] not in outputs
            free &= others <= either_way
        seen |= group
        orders |= dict.fromkeys(group, order) if free else {}
    return orders


def _is_member(op: Op, shape: Sequence[int]) -> bool:
    alone = op.name in _kinds.ELEMENTWISE and len(op.outputs) == 1 and not op.effectful
    placed = op.params.get("sharding") or op.params.get("out_sharding")
    ranks = {len(x.shape) for x in op.inputs}
    return alone and not placed and op.outputs[0].shape == shape and ranks <= {0, len(shape)}


def _reading(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    """A reader that takes a transposed array as it lies. Matmuls have their own pass."""
    maker = producers.get(op.inputs[0]) if op.inputs else None
    if maker is None or maker.name != "transpose":
        return None
    if op.name == "transpose":
        return [_transposed(builder, op.inputs[0], tuple(op.params["permutation"]), producers)]
    if op.name not in _kinds.TOTALS or op.params.get("out_sharding"):
        return None
    (source,), order = maker.inputs, maker.params["permutation"]
    axes = tuple(sorted(order[axis] for axis in op.params["axes"]))
    kept = [axis for axis in order if axis not in axes]
    total = Value([source.shape[axis] for axis in sorted(kept)], op.outputs[0].dtype)
    builder.add(op.replace(inputs=[source], outputs=[total], params={**op.params, "axes": axes}))
    return [_transposed(builder, total, tuple(map(sorted(kept).index, kept)), {})]


def _transposed(builder: Builder, value: Value, order: _Order, producers: dict[Value, Op]) -> Value:
    """It is folded into whatever makes the value, where that is possible."""
    if not value.shape or order == tuple(range(len(order))):
        return value
    maker, result = producers.get(value), Value(_permuted(value.shape, order), value.dtype)
    if maker and maker.name == "transpose":
        both = _permuted(maker.params["permutation"], order)
        return _transposed(builder, maker.inputs[0], both, {})
    if maker and maker.name == "iota":
        axis = order.index(maker.params["dimension"])
        return builder.trace(lambda: lax.broadcasted_iota(value.dtype, result.shape, axis))[0]
    if maker and maker.name == "broadcast_in_dim":
        places = [order.index(axis) for axis in maker.params["broadcast_dimensions"]]
        source = _transposed(builder, maker.inputs[0], _inverse(places), {})
        params = {"shape": result.shape, "broadcast_dimensions": tuple(sorted(places))}
        return builder.emit("broadcast_in_dim", lax.broadcast_in_dim, [source], result, **params)
    return builder.emit("transpose", lax.transpose, [value], result, permutation=order)


def _permuted(items: Sequence[int], order: _Order) -> _Order:
    return tuple(items[axis] for axis in order)


def _inverse(order: Sequence[int]) -> _Order:
    """The order that sorts these axes."""
    return tuple(np.argsort(order).tolist())
