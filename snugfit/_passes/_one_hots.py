"""A scatter of one number into each row of zeros becomes a comparison with the column's index.

That is the gradient of looking up each example's label. The comparison costs nothing inside the
loop that reads it, and can be cut along any axis. XLA's CPU scatter is a loop of its own, with
several kernels for each row.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._passes._scatters import is_zeros


def expand_one_hots(graph: Graph) -> Graph:
    return rewrite(graph, _expanded)


def _expanded(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name != "scatter-add" or not is_zeros(op.inputs[0], producers):
        return None
    (table, indices, updates), numbers = op.inputs, op.params["dimension_numbers"]
    if not table.size or any(updates.shape[axis] != 1 for axis in numbers.update_window_dims):
        return None
    # For each axis of the writes, the axis of the table along which they lie one to a row.
    rows = dict(
        zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    columns = dict(enumerate(numbers.scatter_dims_to_operand_dims))
    for column, axis in list(columns.items()):
        along = _counts_along(indices, column, producers)
        if along is not None and along not in rows and indices.shape[along] == table.shape[axis]:
            rows[along] = columns.pop(column)
    writes = [axis for axis, length in enumerate(indices.shape[:-1]) if length != 1]
    unwritten = set(range(len(table.shape))) - {*rows.values(), *columns.values()}
    if not writes or not rows.keys() >= set(writes) or any(table.shape[a] != 1 for a in unwritten):
        return None

    def spread(array: Any) -> Any:
        array = array.reshape([indices.shape[axis] for axis in writes])
        places = [rows[axis] for axis in writes]
        return lax.broadcast_in_dim(
            array.transpose(np.argsort(places)), table.shape, sorted(places)
        )

    def one_hot(indices: Any, updates: Any) -> Any:
        chosen = spread(updates)
        for column, axis in columns.items():
            index = lax.index_in_dim(indices, column, indices.ndim - 1, keepdims=False)
            index = index.astype(np.int32) if index.dtype.itemsize < 4 else index
            if op.params["mode"] == lax.GatherScatterMode.CLIP:
                index = jnp.clip(index, 0, table.shape[axis] - 1)
            hit = lax.broadcasted_iota(index.dtype, table.shape, axis) == spread(index)
            chosen = lax.select(hit, chosen, lax.full_like(chosen, 0))
        return chosen

    return builder.trace(one_hot, indices, updates)


def _counts_along(indices: Value, column: int, producers: dict[Value, Op]) -> int | None:
    """The axis along which that column of the indices is 0, 1, 2 and so on, as from `arange`."""
    joined = producers.get(indices)
    if not joined or joined.name != "concatenate" or len(joined.inputs) != indices.shape[-1]:
        return None
    if joined.params["dimension"] != len(indices.shape) - 1:
        return None
    return _iota_axis(joined.inputs[column], producers)


def _iota_axis(value: Value, producers: dict[Value, Op]) -> int | None:
    if (op := producers.get(value)) is None:
        return None
    if op.name == "iota":
        counts_all = jnp.issubdtype(value.dtype, jnp.integer) and value.dtype.itemsize >= 4
        return int(op.params["dimension"]) if counts_all else None
    if op.name == "broadcast_in_dim" and (axis := _iota_axis(op.inputs[0], producers)) is not None:
        placed = int(op.params["broadcast_dimensions"][axis])
        return placed if value.shape[placed] == op.inputs[0].shape[axis] else None
    if op.name == "select_n" and (test := producers.get(op.inputs[0])) and test.name == "lt":
        # Indexing adds the length to negative indices, of which these have none.
        wraps = test.inputs[0] is op.inputs[1] and is_zeros(test.inputs[1], producers)
        return _iota_axis(op.inputs[1], producers) if wraps else None
    return None
