"""Operations that have no halo rule, in forms that do."""

import itertools
from typing import Any

from jax import lax

from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value


def for_bands(graph: Graph) -> Graph:
    return rewrite(graph, _as_slices)


def _as_slices(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    """The parts of a `split` lie at different rows, so each needs a band of its own."""
    if op.name != "split":
        return None
    axis, ends = op.params["axis"], list(itertools.accumulate(op.params["sizes"], initial=0))

    def slices(x: Any) -> list[Any]:
        return [lax.slice_in_dim(x, *edges, axis=axis) for edges in itertools.pairwise(ends)]

    return builder.trace(slices, *op.inputs)
