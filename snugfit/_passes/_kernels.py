"""On CPU, convolutions and random bits run in forms that are several times faster than XLA's."""

from collections.abc import Callable
from typing import Any

from snugfit._cpu._kernels import tuned
from snugfit._graph._ir import Graph, Op


def use_cpu_kernels(graph: Graph) -> Graph:
    """The last pass, since the others need to know what an operation is."""

    def swapped(op: Op) -> Op:
        if op.body is not None:
            return op.replace(body=use_cpu_kernels(op.body))
        form = tuned(op.name, op.params, op.inputs)
        return op if form is None else op.replace(function=_without_params(form))

    return graph.with_ops([swapped(op) for op in graph.ops])


def _without_params(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **params: form(*operands)
