"""On CPU, convolutions, matmuls and random bits run in forms that are faster than XLA's."""

from collections.abc import Callable
from typing import Any

from snugfit._cpu._kernels import tuned
from snugfit._graph._ir import Graph, Op
from snugfit._passes._matmuls import cpu_form


def use_cpu_kernels(graph: Graph) -> Graph:
    """The last pass, since the others need to know what an operation is."""

    def swapped(op: Op) -> Op:
        if op.body is not None:
            return op.replace(body=use_cpu_kernels(op.body))
        is_matmul = op.name == "dot_general"
        form = cpu_form(op) if is_matmul else tuned(op.name, op.params, op.inputs)
        return op if form is None else op.replace(function=_without_params(form))

    return graph.with_ops([swapped(op) for op in graph.ops])


def _without_params(form: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **params: form(*operands)
