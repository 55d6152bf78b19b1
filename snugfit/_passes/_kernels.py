"""On CPU, convolutions, matmuls, random bits and more run in forms that are faster than XLA's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

from snugfit._cpu._kernels import tuned
from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._evaluate import call, evaluate
from snugfit._graph._ir import Graph, Op
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._prune import prune
from snugfit._passes._barriers import add_barriers
from snugfit._passes._matmuls import cpu_form, fold_transposes
from snugfit._passes._pipeline import as_written


def use_cpu_kernels(graph: Graph) -> Graph:
    """The last pass, since the others need to know what an operation is."""

    def swapped(op: Op) -> Op:
        if op.body is not None:
            return op.replace(body=use_cpu_kernels(op.body))
        form = _form(op)
        return op if form is None else op.replace(function=_without_params(form))

    return graph.with_ops([swapped(op) for op in graph.ops])


def _form(op: Op) -> Callable[..., Any] | None:
    if op.name == "dot_general":
        return cpu_form(op)
    if op.name == "while" and op.repeatable:
        body = prune(graph_of(op.params["body_jaxpr"]))
        has_products = any(step.name in _kinds.PRODUCTS for step in body.walk())
        return functools.partial(_while, op, body) if has_products else None
    return tuned(op.name, op.params, op.inputs)


def _while(op: Op, body: Graph, *operands: Any) -> list[Any]:
    """No lever enters a `while`, such as a beam search, but its matmuls need their barriers."""
    fused = as_written(fold_transposes(body), Machine.of("cpu"))
    body = use_cpu_kernels(add_barriers(fused, math.inf, loops=False))
    trace = jax.make_jaxpr(lambda *arrays: evaluate(body, arrays))
    params = {**op.params, "body_jaxpr": trace(*operands[op.params["cond_nconsts"] :])}
    return call(op.replace(params=params), list(operands))


def _without_params(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **params: form(*operands)
