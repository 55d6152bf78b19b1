"""Barriers, which hold XLA to the order of a fused graph.

Without them it would merge a recomputation with the first computation, fill every accumulator at
the start, and put off gradients while it runs ahead with the layers below. A barrier takes all that
was made since the last one and is still needed. Later operations read the barrier's results, since
XLA drops an operand whose result is not used.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from jax import lax

from snugfit._graph._ir import Graph, Op, Value
from snugfit._passes._offload import TO_HOST

_LOOKAHEAD = 40


def add_barriers(graph: Graph, written_bytes: float, *, loops: bool = True) -> Graph:
    """Before each stretch, whenever outputs of `written_bytes` are complete, and before `loops`.

    An array that is filled in order to be written into counts as a loop.
    """
    last_use = {value: place for place, op in enumerate(graph.ops) for value in op.inputs}
    last_use |= dict.fromkeys(graph.outputs, len(graph.ops))
    outputs, stretches = set(graph.outputs), _stretch_inputs(graph.ops)
    ops: list[Op] = []
    names: dict[Value, Value] = {}
    # An input of the graph is renamed only for the stretch that needs it to be.
    behind: dict[object, dict[Value, Value]] = {}
    made: dict[Value, object] = {}
    fresh: list[Value] = []
    written = 0.0
    for place, op in enumerate(graph.ops):
        local = behind.setdefault(op.stretch, {}) if op.stretch else {}
        needs: list[Value] = []
        if op.stretch and any(
            _is_array(value) and value not in local and made.get(value) is not op.stretch
            for value in op.inputs
        ):
            later = {value for other in graph.ops[place:] for value in other.outputs}
            needs = [v for v in stretches[op.stretch] if v not in later and v not in local]
        if loops and (op.params["fills"] or op.params["root"] == "scan"):
            needs += [v for v in op.inputs if v in made or v.constant is not None]
        if needs or written >= written_bytes:
            live = [value for value in fresh if last_use.get(value, 0) >= place]
            if written >= written_bytes:  # What comes next may read nothing that is fresh.
                live += [v for v in _read_next(graph.ops[place:], outputs) if v in made]
            held = [value for value in dict.fromkeys(needs + live) if _is_array(value)]
            passed = [value.like() for value in held]
            inputs = [names.get(value, value) for value in held]
            if held:
                ops.append(Op("optimization_barrier", together, inputs, passed, op.origin))
            names |= {old: new for old, new in zip(held, passed, strict=True) if old in made}
            asked = set(needs)
            local |= {old: new for old, new in zip(held, passed, strict=True) if old in asked}
            fresh, written = [], 0
        ops.append(op.replace(inputs=[names.get(v) or local.get(v, v) for v in op.inputs]))
        made |= dict.fromkeys(op.outputs, op.stretch)
        fresh += op.outputs
        written += sum(value.nbytes for value in op.outputs if value in outputs)
        if op.params["root"] == TO_HOST:  # Its memory is free only once the copy has been made.
            written = math.inf
    return Graph(graph.inputs, ops, [names.get(value, value) for value in graph.outputs])


def _read_next(ops: Sequence[Op], outputs: set[Value]) -> Iterator[Value]:
    """The inputs of the operations up to the next loop that writes an output."""
    for op in ops[:_LOOKAHEAD]:
        yield from op.inputs
        if op.params["root"] == "scan" and not outputs.isdisjoint(op.outputs):
            return


def _is_array(value: Value) -> bool:
    return value.dtype is not None and value.size > 0


def _stretch_inputs(ops: Sequence[Op]) -> dict[object, dict[Value, None]]:
    inputs: dict[object, dict[Value, None]] = {}
    makers = {value: op.stretch for op in ops for value in op.outputs}
    for op in ops:
        if op.stretch:
            outside = (value for value in op.inputs if makers.get(value) is not op.stretch)
            inputs.setdefault(op.stretch, {}).update(dict.fromkeys(outside))
    return inputs


def together(*arrays: Any) -> Any:
    """The same arrays, none of which can be used before all exist."""
    return lax.optimization_barrier(arrays) if arrays else ()
