"""Order: an operation that frees as much as it takes runs as soon as its inputs exist.

An optimiser is traced after the whole backward pass. This moves each weight's update up to its
gradient, which then never waits for the others. Clipping by a global norm rightly prevents that.
"""

from collections import Counter
from collections.abc import Mapping

from snugfit._graph import _kinds
from snugfit._graph._ir import Graph, Op, Value
from snugfit._passes._lever import Lever

_NEGLIGIBLE_BYTES = 256
_MOVABLE = _kinds.FUSIBLE | _kinds.REDUCTIONS | _kinds.COLLECTIVES


def reorder(graph: Graph, overwritten: Mapping[int, Value]) -> Graph:
    """`graph` is fused. An output is not moved above a reader of the input that it overwrites."""
    users, producers, outputs = graph.users(), graph.producers(), set(graph.outputs)
    replaces = {graph.outputs[place]: value for place, value in overwritten.items()}
    waiting = {op: sum(value in producers for value in set(op.inputs)) for op in graph.ops}
    unread = Counter({value: len(ops) for value, ops in users.items()})
    placed: dict[Op, None] = {}

    def gains(op: Op) -> bool:
        if op in placed or waiting[op] or op.stretch or op.params["root"] not in _MOVABLE:
            return False
        if any(
            unread[replaces[v]] > (replaces[v] in op.inputs) for v in op.outputs if v in replaces
        ):
            return False
        taken = sum(value.nbytes for value in op.outputs if value not in outputs)
        last = (v for v in op.inputs if unread[v] == 1 and v in producers and v not in outputs)
        return taken <= _NEGLIGIBLE_BYTES + sum(value.nbytes for value in last)

    def place(first: Op) -> None:
        stack = [first]
        while stack:
            if (op := stack.pop()) is not first and not gains(op):
                continue
            placed[op] = None
            nearby = []
            for value in op.inputs:
                unread[value] -= 1
                nearby += users[value] if unread[value] == 1 else []
            for value in op.outputs:
                for user in users.get(value, ()):
                    waiting[user] -= 1
                    nearby.append(user)
            stack += [other for other in reversed(nearby) if other is not first]

    for op in graph.ops:
        # Scalars such as the learning rate come first, so that no update waits for them.
        if all(value.nbytes <= _NEGLIGIBLE_BYTES for value in op.outputs) and gains(op):
            place(op)
    for op in graph.ops:
        if op not in placed:
            place(op)
    return graph.with_ops(_with_lever(list(placed), outputs))


def _with_lever(ops: list[Op], outputs: set[Value]) -> list[Op]:
    """Names the largest output that is now written before the last matmul."""
    heavy = [place for place, op in enumerate(ops) if op.params["root"] not in _MOVABLE]
    early = [
        (op.outputs[0].nbytes, place)
        for place, op in enumerate(ops[: max(heavy, default=0)])
        if op.params["root"] in _kinds.ELEMENTWISE and op.outputs[0] in outputs
    ]
    size, place = max(early, default=(0, 0))
    if size > _NEGLIGIBLE_BYTES:
        op, detail = ops[place], "updated as soon as its gradient is complete"
        ops[place] = op.replace(lever=Lever("reorder", op.origin.line, str(op.outputs[0]), detail))
    return ops
