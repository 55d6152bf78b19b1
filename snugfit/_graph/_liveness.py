"""How many bytes of temporaries are live at each operation of a fused graph."""

from typing import NamedTuple

import numpy as np

from snugfit._graph._ir import Graph, Value


class Life(NamedTuple):
    born: int
    last_use: int


def lives(graph: Graph) -> dict[Value, Life]:
    """Of the temporaries. The graph's inputs and outputs have buffers of their own."""
    born = {value: place for place, op in enumerate(graph.ops) for value in op.outputs}
    last = {value: place for place, op in enumerate(graph.ops) for value in op.inputs}
    # An update's loop works in the buffers of the state, even if a shorter one follows it.
    updates = (op for op in graph.ops if op.params.get("updates"))
    for value in (*graph.outputs, *(value for op in updates for value in op.outputs)):
        born.pop(value, None)
    return {value: Life(place, last.get(value, place)) for value, place in born.items()}


def live_bytes(graph: Graph) -> np.ndarray:
    spans = lives(graph)
    change = [0] * (len(graph.ops) + 1)
    for value, (born, last_use) in spans.items():
        change[born] += value.nbytes
        change[last_use + 1] -= value.nbytes
    own = []
    for place, op in enumerate(graph.ops):
        held = op.params.get("scratch_bytes", 0)
        for output, choices in op.params.get("overwrites", ()):
            dying = (spans.get(op.inputs[index]) for index in choices)
            if op.outputs[output] in spans and any(s and s.last_use == place for s in dying):
                held -= op.outputs[output].nbytes
        own.append(held)
    return np.cumsum(np.array(change[:-1], float)) + np.array(own, float)


def peak_bytes(graph: Graph) -> int:
    return int(live_bytes(without_barriers(graph)).max(initial=0))


def without_barriers(graph: Graph) -> Graph:
    """A barrier between fusions only hands its operands on."""
    names: dict[Value, Value] = {}
    ops = []
    for op in (op.reading(names) for op in graph.ops):
        if op.name == "fusion":
            ops.append(op)
        else:
            names.update(zip(op.outputs, op.inputs, strict=True))
    return Graph(graph.inputs, ops, [names.get(value, value) for value in graph.outputs])
