"""Operations that cannot be cut into bands, in forms that can. Only plans with bands use them."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax import lax

from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._passes._unflatten import unflatten

_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "convert_element_type": np.asarray,
    "div": np.divide,
    "floor": np.floor,
    "lt": np.less,
    "mul": np.multiply,
    "select_n": lambda which, *cases: np.choose(which, cases),
}
"""The arithmetic by which `jax.image.resize` finds the nearest rows."""
_MOST_DEPTH = 12


def for_bands(graph: Graph, large_bytes: int) -> Graph:
    """What is about to be enlarged stays whole up to twice `large_bytes`.

    It is a decoder's narrowest place, and saves each later norm from making all earlier layers.
    """
    repeats = functools.partial(_as_repeats, 2 * large_bytes)
    return unflatten(rewrite(rewrite(graph, _as_slices), repeats))


def _as_slices(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    """The parts of a `split` lie at different rows, so each needs a band of its own."""
    if op.name != "split":
        return None
    axis, ends = op.params["axis"], list(itertools.accumulate(op.params["sizes"], initial=0))

    def slices(x: Any) -> list[Any]:
        return [lax.slice_in_dim(x, *edges, axis=axis) for edges in itertools.pairwise(ends)]

    return builder.trace(slices, *op.inputs)


def _as_repeats(
    kept_bytes: int, builder: Builder, op: Op, producers: dict[Value, Op]
) -> list[Value] | None:
    """Enlarging by a whole factor is traced as a lookup of rows, and its gradient as a scatter."""
    if op.name not in ("gather", "scatter-add") or op.inputs[0].nbytes <= kept_bytes:
        return None
    small, indices, *updates = op.inputs
    large = (updates or op.outputs)[0]
    kept, looked_up, indexed, *batched = op.params["dimension_numbers"]
    if len(indexed) != 1 or looked_up != indexed or any(batched) or not large.size:
        return None
    (axis,), others = indexed, tuple(sorted({*range(len(small.shape))} - {*indexed}))
    times = indices.size // small.shape[axis]
    rows = np.arange(small.shape[axis]).repeat(times)
    if kept != others or large.shape != small.resized(axis, len(rows)).shape:
        return None
    if large.dtype == np.bool_ or not np.array_equal(_known(indices, producers), rows):
        return None
    shape = (*small.shape[: axis + 1], times, *small.shape[axis + 1 :])

    def repeated(x: Any) -> Any:
        return lax.broadcast_in_dim(x, shape, np.delete(range(len(shape)), axis + 1).tolist())

    def summed(total: Any, x: Any) -> Any:
        return total + lax.reduce_sum(x.reshape(shape), (axis + 1,))

    if updates:
        return builder.trace(summed, small, large)
    return [builder.reshape(builder.trace(repeated, small)[0], large.shape)]


def _known(value: Value, producers: Mapping[Value, Op], depth: int = 0) -> Any:
    """The numbers of a vector that depends on no input, or None."""
    if value.constant is not None:
        return np.ravel(np.asarray(value.constant, value.dtype))
    op = producers.get(value)
    if op is None or depth > _MOST_DEPTH or value.size != max(value.shape, default=1):
        return None
    if op.name == "iota":
        return np.arange(value.shape[op.params["dimension"]]).astype(value.dtype)
    function = np.asarray if op.name == "broadcast_in_dim" else _IN_NUMPY.get(op.name)
    operands = [_known(x, producers, depth + 1) for x in op.inputs] if function else []
    if function is None or any(x is None for x in operands):
        return None
    with np.errstate(all="ignore"):
        return function(*operands).astype(value.dtype)
