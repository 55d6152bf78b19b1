"""Which values are a step's state on its way out: gradients, moments and new weights."""

from collections.abc import Collection, Sequence

from snugfit._graph import _kinds
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, operands

_SAME_SIZE = _kinds.ELEMENTWISE | _kinds.VIEWS | _kinds.SCATTERS | _kinds.UPDATES | {"rev"}
_ADDING = _kinds.SCATTERS | {"add", "add_any"}


def state_values(graph: Graph, cotangents: Collection[int] = ()) -> set[Value]:
    """Those that flow, element by element, into an output that has the shape of an input.

    Following the graph, and not shapes alone, tells a gradient from an activation of its shape.
    The outputs at the places `cotangents` do not count.
    """
    shapes = {value.shape for value in graph.inputs}
    state = {x for i, x in enumerate(graph.outputs) if x.shape in shapes and i not in cotangents}
    for op in reversed(graph.ops):
        name = op.params["root"] if op.name == "fusion" else op.name
        if op.params.get("updates"):  # This is the loop of an update in slices.
            state.update(value for value in op.inputs if value.shape)
        elif name in _kinds.COLLECTIVES and op.outputs[0] in state:
            state.update(op.inputs)
        elif name in _SAME_SIZE and op.outputs[0] in state:
            written = op.inputs[:1] if name in _kinds.SCATTERS else op.inputs
            state.update(value for value in written if value.size == op.outputs[0].size)
    return state


def cotangents_of(scan: Op) -> frozenset[int]:
    """The carries that a backward scan hands to the layer below, as against those it adds to."""
    body = body_of(scan)
    users, carry = body.users(), operands(scan, body.inputs).carry
    backward = scan.params["reverse"] or getattr(scan.lever, "kind", None) == "scan"

    def is_total(value: Value) -> bool:
        return all(op.name in _ADDING for op in users.get(value, ()))

    return frozenset(i for i, value in enumerate(carry) if backward and not is_total(value))


def overwritten(graph: Graph, donated: Sequence[bool]) -> dict[int, Value]:
    """By its place, each output that takes a donated input's buffer. JAX pairs them in order."""
    spare: dict[tuple[object, ...], list[Value]] = {}
    for value, gives in zip(graph.inputs, donated, strict=True):
        if gives:
            spare.setdefault((value.shape, value.dtype), []).append(value)
    return {
        place: buffers.pop(0)
        for place, value in enumerate(graph.outputs)
        if (buffers := spare.get((value.shape, value.dtype)))
    }
