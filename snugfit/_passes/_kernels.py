"""On CPU, convolutions, matmuls, random bits and more run in forms that are faster than XLA's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

from snugfit._cpu import _sums
from snugfit._cpu._kernels import tuned
from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._evaluate import call, evaluate
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._prune import prune
from snugfit._passes._barriers import add_barriers
from snugfit._passes._matmuls import cpu_form, fold_transposes
from snugfit._passes._pipeline import as_written


def use_cpu_kernels(graph: Graph) -> Graph:
    """The last pass, since the others need to know what an operation is."""
    # A sum may stand in another fusion than the product which XLA then draws into it.
    producers = {value: op for op in graph.walk() for value in op.outputs if op.name != "fusion"}

    def swapped(op: Op) -> Op:
        if op.body is not None:
            return op.replace(body=op.body.with_ops([swapped(inner) for inner in op.body.ops]))
        form = _form(op, producers)
        return op if form is None else op.replace(function=_without_params(form))

    return graph.with_ops([swapped(op) for op in graph.ops])


def _form(op: Op, producers: dict[Value, Op]) -> Callable[..., Any] | None:
    if op.name == "dot_general":
        return cpu_form(op)
    if op.name == "while" and op.repeatable:
        body = prune(graph_of(op.params["body_jaxpr"]))
        has_products = any(step.name in _kinds.PRODUCTS for step in body.walk())
        return functools.partial(_while, op, body) if has_products else None
    if op.name == "reduce_sum":
        (operand,) = op.inputs
        return _sums.choose(op.params["axes"], operand, weighted=_is_weighted(operand, producers))
    return tuned(op.name, op.params, op.inputs)


def _is_weighted(value: Value, producers: dict[Value, Op]) -> bool:
    """Whether it is made as `shares[..., None] * rows`."""

    def is_one_for_each_row(factor: Value) -> bool:
        if (spread := producers.get(factor)) and spread.name == "broadcast_in_dim":
            (source,), axes = spread.inputs, spread.params["broadcast_dimensions"]
            long = [axis for axis, size in zip(axes, source.shape, strict=True) if size > 1]
            return bool(long) and len(factor.shape) - 1 not in long
        return factor.size > 1 and factor.shape[-1] == 1

    maker = producers.get(value)
    return maker is not None and maker.name == "mul" and any(map(is_one_for_each_row, maker.inputs))


def _while(op: Op, body: Graph, *operands: Any) -> list[Any]:
    """No lever enters a `while`, such as a beam search, but its matmuls need their barriers."""
    fused = as_written(fold_transposes(body), Machine.of("cpu"))
    body = use_cpu_kernels(add_barriers(fused, math.inf, loops=False))
    trace = jax.make_jaxpr(lambda *arrays: evaluate(body, arrays))
    params = {**op.params, "body_jaxpr": trace(*operands[op.params["cond_nconsts"] :])}
    return call(op.replace(params=params), list(operands))


def _without_params(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **params: form(*operands)
