"""Large constants of a scan, such as masks, are made inside its body, where they can be chunked.

Differentiation moves out of a loop whatever does not change from step to step.
"""

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder
from snugfit._graph._ir import Graph, Op, Value, free_inputs
from snugfit._graph._prune import prune
from snugfit._graph._scan import body_of, is_scan, operands

_MOST_OPERATIONS = 200


def sink_constants(graph: Graph, large_bytes: int) -> Graph:
    places = {value: place for place, op in enumerate(graph.ops) for value in op.outputs}

    def recipe(value: Value) -> list[Op]:
        """The fusible operations that make a large value from far smaller ones, or none."""
        found: set[int] = set()
        stack = [value]
        while stack and len(found) < _MOST_OPERATIONS:
            if 4 * (made := stack.pop()).size <= value.size or places.get(made) in found:
                continue
            op = graph.ops[places[made]] if made in places else None
            if op is None or op.name not in _kinds.FUSIBLE or op.pinned:
                return []
            found.add(places[made])
            stack += op.inputs
        return [] if stack else [graph.ops[place] for place in sorted(found)]

    def moved(op: Op) -> Op:
        body = body_of(op)
        inputs, formal = list(op.inputs), list(body.inputs)
        builder, names = Builder(op), {}
        for outer, inner in zip(operands(op, op.inputs).constants, body.inputs, strict=False):
            if outer.nbytes > large_bytes and (ops := recipe(outer)):
                small = free_inputs(ops)
                inputs, formal = small + inputs, [value.like() for value in small] + formal
                (names[inner],) = builder.inline(Graph(small, ops, [outer]), formal[: len(small)])
        ops = builder.ops + [step.reading(names) for step in body.ops]
        params = {**op.params, "constants": op.params["constants"] + len(inputs) - len(op.inputs)}
        outputs = [names.get(value, value) for value in body.outputs]
        return op.replace(inputs=inputs, params=params, body=Graph(formal, ops, outputs))

    return prune(graph.with_ops([moved(op) if is_scan(op) else op for op in graph.ops]))
