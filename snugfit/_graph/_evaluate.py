"""From a graph back to JAX."""

from collections.abc import Sequence
from typing import Any

from jax import lax
from jax.extend import core, source_info_util

from snugfit import _compat
from snugfit._graph._ir import Graph, Op
from snugfit._graph._scan import body_of, is_scan, operands, results


def evaluate(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """Runs the graph. Under `jax.jit`, every operation keeps the source line that it had."""
    arrays = dict(zip(graph.inputs, arguments, strict=True))
    for op in graph.ops:
        inputs = [arrays.get(value, value.constant) for value in op.inputs]
        if op.name == "fusion":
            outputs = evaluate(body_of(op), inputs)
        else:
            origin = op.origin
            where = source_info_util.user_context(origin.traceback, name_stack=origin.name_stack)
            with where, origin.context.manager:
                outputs = _scan(op, inputs) if is_scan(op) else call(op, inputs)
        arrays.update(zip(op.outputs, outputs, strict=True))
    return [arrays.get(value, value.constant) for value in graph.outputs]


def call(op: Op, inputs: list[Any]) -> list[Any]:
    if isinstance(op.function, core.Primitive):
        outputs = _compat.bind(op.function, inputs, op.params)
    else:
        outputs = op.function(*inputs, **op.params)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def _scan(op: Op, inputs: list[Any]) -> list[Any]:
    constants, carry, stacked = operands(op, inputs)

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        return results(op, evaluate(body_of(op), [*constants, *carry, *slices]))

    settings = {key: op.params[key] for key in ("length", "reverse", "unroll")}
    carry, outputs = lax.scan(step, carry, stacked, **settings)
    return [*carry, *outputs]
