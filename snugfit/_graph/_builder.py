"""Writing new operations."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax

from snugfit._graph._ir import Graph, Op, Value, scalar
from snugfit._graph._jaxpr import inline_jaxpr
from snugfit._graph._prune import prune
from snugfit._graph._scan import is_scan


class Builder:
    """Collects operations. The new ones take their source line from the operation `at`."""

    def __init__(self, at: Op) -> None:
        self.ops: list[Op] = []
        self.at = at

    def add(self, op: Op) -> list[Value]:
        self.ops.append(op)
        return list(op.outputs)

    def emit(
        self, name: str, function: Any, inputs: Sequence[Value], result: Value, **params: Any
    ) -> Value:
        """`function(*inputs, **params)`, which does what the primitive of that name does."""
        op = Op(name, function, inputs, [result], self.at.origin, params, stretch=self.at.stretch)
        return self.add(op)[0]

    def trace(self, function: Callable[..., Any], *inputs: Value) -> list[Value]:
        """The operations of a JAX function."""
        shapes = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)
        traced: list[Op] = []
        with self.at.origin.context.manager:
            outputs = inline_jaxpr(jax.make_jaxpr(function)(*shapes), inputs, traced, None)
        for op in traced:
            op.origin, op.stretch = self.at.origin, self.at.stretch
        self.ops += traced
        return outputs

    def inline(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        """A copy of a graph's operations, on other inputs."""
        names = dict(zip(graph.inputs, inputs, strict=True))
        for op in graph.ops:
            outputs = [value.like() for value in op.outputs]
            self.add(op.replace(inputs=[names.get(v, v) for v in op.inputs], outputs=outputs))
            names.update(zip(op.outputs, outputs, strict=True))
        return [names.get(value, value) for value in graph.outputs]

    def full(self, shape: Sequence[int], number: Any, dtype: Any) -> Value:
        fill, result = scalar(number, dtype), Value(shape, dtype)
        params = {"shape": result.shape, "broadcast_dimensions": ()}
        return self.emit("broadcast_in_dim", lax.broadcast_in_dim, [fill], result, **params)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        result = Value(shape, value.dtype)
        return self.emit(
            "reshape", lax.reshape, [value], result, new_sizes=result.shape, dimensions=None
        )

    def convert(self, value: Value, dtype: Any) -> Value:
        if value.dtype == dtype:
            return value
        result = Value(value.shape, dtype)
        name, function = "convert_element_type", lax.convert_element_type
        return self.emit(name, function, [value], result, new_dtype=dtype)


Rule = Callable[[Builder, Op, dict[Value, Op]], Sequence[Value] | None]
"""Builds another form of an operation and returns its results, or None to keep it.

Its last argument gives the producer of every earlier value.
"""


def rewrite(graph: Graph, rule: Rule, *, enter_scans: bool = True) -> Graph:
    ops: list[Op] = []
    names: dict[Value, Value] = {}
    producers: dict[Value, Op] = {}
    for op in graph.ops:
        op = op.reading(names)
        if enter_scans and op.body is not None and is_scan(op):
            op = op.replace(body=rewrite(op.body, rule))
        builder = Builder(op)
        if (results := rule(builder, op, producers)) is None:
            builder.ops = [op]
        else:
            names.update(zip(op.outputs, results, strict=True))
        ops += builder.ops
        producers.update((value, step) for step in builder.ops for value in step.outputs)
    return prune(Graph(graph.inputs, ops, [names.get(value, value) for value in graph.outputs]))


def merge_pairs(graph: Graph, rule: Callable[[Op, Op], Op | None]) -> Graph:
    """Where one operation alone reads another's result, `rule` may give one that does both."""
    users, outputs, ops, merged = graph.users(), set(graph.outputs), [], set[Op]()
    for op in graph.ops:
        if op.body is not None and is_scan(op):
            ops.append(op.replace(body=merge_pairs(op.body, rule)))
        elif op not in merged:
            alone = len(op.outputs) == 1 and op.outputs[0] not in outputs
            readers = users.get(op.outputs[0], []) if alone else []
            both = rule(op, readers[0]) if len(readers) == 1 else None
            ops.append(both.replace(outputs=readers[0].outputs) if both else op)
            merged.update(readers if both else ())
    return graph.with_ops(ops)
