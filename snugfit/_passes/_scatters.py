"""`x + scatter(zeros, ...)` becomes `scatter(x, ...)`.

JAX scatters the gradient of each lookup into zeros as large as the table, and then adds the tables.
Here all the other terms are added first, and each lookup is then scattered into their sum.
"""

import numpy as np

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._prune import prune


def merge_scatters(graph: Graph, small_bytes: int = 0) -> Graph:
    """Tables of up to `small_bytes` are left as they are."""
    producers, users = graph.producers(), graph.users()

    def inner(value: Value) -> Op | None:
        """What makes a value that only one sum reads."""
        readers = [op.name for op in users.get(value, ())]
        alone = readers == ["add_any"] and value not in graph.outputs
        return producers.get(value) if alone else None

    def is_lookup(value: Value) -> bool:
        op = inner(value)
        return op is not None and op.name == "scatter-add" and is_zeros(op.inputs[0], producers)

    def terms(total: Op) -> list[Value]:
        found, stack = [], list(total.inputs[::-1])
        while stack:
            op = inner(value := stack.pop())
            if op and op.name == "add_any" and len(set(op.inputs)) > 1:
                stack += op.inputs[::-1]
            else:
                found.append(value)
        return found

    def merged(op: Op) -> list[Op]:
        parts = terms(op) if op.name == "add_any" and not inner(op.outputs[0]) else []
        if not (lookups := list(filter(is_lookup, parts))) or parts[0].nbytes <= small_bytes:
            return [op]
        builder = Builder(op)
        total, *others = [x for x in parts if x not in lookups] or [producers[lookups[0]].inputs[0]]
        for other in others:
            (total,) = builder.add(op.replace(inputs=[total, other], outputs=[total.like()]))
        for scatter in map(producers.__getitem__, lookups):
            changes = {"inputs": [total, *scatter.inputs[1:]], "outputs": [total.like()]}
            (total,) = builder.add(scatter.replace(stretch=op.stretch, **changes))
        builder.ops[-1].outputs = op.outputs
        return builder.ops

    return prune(graph.with_ops([step for op in graph.ops for step in merged(op)]))


def merged_rows(graph: Graph) -> list[Value]:
    """What is scattered into a sum of other terms, and so must wait until that is complete."""
    producers = graph.producers()
    scatters = (op for op in graph.ops if op.name == "scatter-add")
    return [op.inputs[2] for op in scatters if not is_zeros(op.inputs[0], producers)]


def is_zeros(value: Value, producers: dict[Value, Op]) -> bool:
    op = producers.get(value)
    fill = op.inputs[0] if op and op.name == "broadcast_in_dim" else value
    return fill.constant is not None and not fill.shape and not np.asarray(fill.constant)
