"""`x + scatter(zeros, ...)` becomes `scatter(x, ...)`.

JAX scatters the gradient of each lookup into zeros as large as the table, and then adds the tables.
"""

import numpy as np

from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value


def merge_scatters(graph: Graph) -> Graph:
    def merged(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
        if op.name != "add_any":
            return None
        for other, table in (op.inputs, op.inputs[::-1]):
            scatter = producers.get(table)
            if scatter and scatter.name == "scatter-add" and is_zeros(scatter.inputs[0], producers):
                inputs = [other, *scatter.inputs[1:]]
                changes = {"inputs": inputs, "outputs": [table.like()], "stretch": op.stretch}
                return builder.add(scatter.replace(**changes))
        return None

    return rewrite(graph, merged, enter_scans=False)


def is_zeros(value: Value, producers: dict[Value, Op]) -> bool:
    op = producers.get(value)
    fill = op.inputs[0] if op and op.name == "broadcast_in_dim" else value
    return fill.constant is not None and not fill.shape and not np.asarray(fill.constant)
