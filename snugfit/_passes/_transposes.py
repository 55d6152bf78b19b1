"""On CPU, a transposed array that is then broadcast is stored, so that it is transposed once.

XLA would fuse the transposition into the broadcast, and read with a stride for every copy.
"""

from typing import Any

from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, is_scan

_LEAST_COPIES = 4


def store_spread_transposes(graph: Graph) -> Graph:
    users = graph.users()

    def is_spread(value: Value) -> bool:
        return any(
            op.outputs[0].size >= _LEAST_COPIES * value.size
            or (op.name not in _kinds.ELEMENTWISE and is_spread(op.outputs[0]))
            for op in users.get(value, ())
            if op.name in _kinds.ELEMENTWISE or op.name in ("broadcast_in_dim", "reshape")
        )

    def changed(op: Op) -> Op:
        if is_scan(op):
            return op.replace(body=store_spread_transposes(body_of(op)))
        if op.name != "transpose" or op.params["permutation"][-1:] == (
            len(op.inputs[0].shape) - 1,
        ):
            return op
        return op.replace(function=_stored) if is_spread(op.outputs[0]) else op

    return graph.with_ops([changed(op) for op in graph.ops])


def _stored(array: Any, permutation: tuple[int, ...]) -> Any:
    return lax.optimization_barrier(lax.transpose(array, permutation))
