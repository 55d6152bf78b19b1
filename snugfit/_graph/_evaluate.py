"""From a graph back to JAX."""

import contextlib
from collections.abc import Sequence
from typing import Any

from jax import lax
from jax.extend import core, source_info_util
from jax.sharding import NamedSharding, get_abstract_mesh, use_abstract_mesh

from snugfit import _compat
from snugfit._graph._ir import Graph, Op
from snugfit._graph._scan import body_of, is_scan, operands, results


def evaluate(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """Runs the graph. Under `jax.jit`, every operation keeps the source line that it had."""
    arrays = dict(zip(graph.inputs, arguments, strict=True))
    mesh = get_abstract_mesh()
    for op in graph.ops:
        inputs = [arrays.get(value, value.constant) for value in op.inputs]
        if op.name == "fusion":
            outputs = evaluate(body_of(op), inputs)
        else:
            origin = op.origin
            where = source_info_util.user_context(origin.traceback, name_stack=origin.name_stack)
            # One device's program runs under `shard_map`, and not where it was traced.
            inside = use_abstract_mesh(mesh) if mesh.manual_axes else contextlib.nullcontext()
            with where, origin.context.manager, inside:
                outputs = _scan(op, inputs) if is_scan(op) else call(op, inputs)
        arrays.update(zip(op.outputs, outputs, strict=True))
    return [arrays.get(value, value.constant) for value in graph.outputs]


def call(op: Op, inputs: list[Any]) -> list[Any]:
    params = op.params
    if get_abstract_mesh().manual_axes:
        params = {name: None if isinstance(x, NamedSharding) else x for name, x in params.items()}
    if isinstance(op.function, core.Primitive):
        outputs = _compat.bind(op.function, inputs, params)
    else:
        outputs = op.function(*inputs, **params)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def _scan(op: Op, inputs: list[Any]) -> list[Any]:
    constants, carry, stacked = operands(op, inputs)

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        return results(op, evaluate(body_of(op), [*constants, *carry, *slices]))

    settings = {key: op.params[key] for key in ("length", "reverse", "unroll")}
    carry, outputs = lax.scan(step, carry, stacked, **settings)
    return [*carry, *outputs]
