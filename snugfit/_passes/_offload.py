"""Offload: arrays wait in the host's pinned memory while the device has no use for them.

Both passes work on a fused graph. A value on the host counts as no bytes.
"""

from collections.abc import Collection, Mapping
from typing import Any

import jax

from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._liveness import live_bytes, lives
from snugfit._passes._lever import Lever

TO_HOST, TO_DEVICE = "to_host", "to_device"
LEAST_BYTES = 64 * 1024
_MOST_ROUNDS = 12


def offload_waiting(graph: Graph, budget_bytes: int, machine: Machine) -> Graph:
    """Moves out the values that only wait at the peak, those that wait longest first."""
    for _ in range(_MOST_ROUNDS):
        levels = live_bytes(graph)
        if (excess := levels.max(initial=0) - budget_bytes) <= 0:
            break
        gaps = _gaps(graph, int(levels.argmax()), machine.least_loop_bytes // 4)
        chosen = {}
        for value in sorted(gaps, key=lambda value: gaps[value][0] - gaps[value][1]):
            if excess > 0:
                chosen[value], excess = gaps[value], excess - value.nbytes
        if not chosen:
            break
        graph = _with_round_trips(graph, chosen, machine)
    return graph


def offload_state(graph: Graph, pairs: Mapping[int, int], machine: Machine) -> Graph:
    """Each of these inputs, and the output that takes its place, lies on the host."""
    stored = {graph.inputs[i]: _on_host(graph.inputs[i]) for i in pairs}
    made = {graph.outputs[i]: _on_host(graph.outputs[i]) for i in pairs.values()}
    ops, absent = [], set(stored)
    for op in graph.ops:
        for value in op.inputs:
            if value in absent:
                absent.remove(value)
                ops.append(_move(TO_DEVICE, stored[value], value, op, machine))
        ops.append(op)
        for value in op.outputs:
            if value in made:
                detail = "kept on the host, except for its own update"
                ops.append(_move(TO_HOST, value, made[value], op, machine, detail))
    places = set(pairs.values())
    outputs = [made[value] if i in places else value for i, value in enumerate(graph.outputs)]
    return Graph([stored.get(value, value) for value in graph.inputs], ops, outputs)


def movable_state(graph: Graph, pairs: Mapping[int, int], idle: Collection[int]) -> dict[int, int]:
    """Those of the `idle` inputs that are large and are updated, with their outputs."""
    made = graph.producers()
    return {
        i: pairs[i]
        for i in idle
        if i in pairs and graph.inputs[i].nbytes >= LEAST_BYTES
        if graph.outputs[pairs[i]] in made and graph.inputs[i] not in graph.outputs
    }


def _gaps(graph: Graph, peak: int, least_bytes: int) -> dict[Value, tuple[int, int]]:
    """For each value that is live but not used at the peak, its uses just before and after."""
    spans = lives(graph)
    before: dict[Value, int] = {}
    after: dict[Value, int] = {}
    for place, op in enumerate(graph.ops):
        for value in (*op.inputs, *op.outputs):
            if place <= peak:
                before[value] = place
            else:
                after.setdefault(value, place)
    # A value that has just been fetched stays. One that is stored anyway is not stored twice, since
    # XLA would merge the two and then fail to copy one to the other.
    stored = {op.inputs[0] for op in graph.ops if op.params["root"] == TO_HOST}
    return {
        value: (before[value], after[value])
        for value in spans
        if value not in stored and graph.ops[before.get(value, peak)].params["root"] != TO_DEVICE
        if value.nbytes >= least_bytes and before.get(value, peak) < peak and value in after
    }


def _with_round_trips(graph: Graph, gaps: dict[Value, tuple[int, int]], machine: Machine) -> Graph:
    ops, names = [], {}
    stored = {value: _on_host(value) for value in gaps}
    for place, op in enumerate(graph.ops):
        for value in dict.fromkeys(op.inputs):
            if value in gaps and gaps[value][1] == place:
                names[value] = value.like()
                ops.append(_move(TO_DEVICE, stored[value], names[value], op, machine))
        ops.append(op.reading(names))
        for value in dict.fromkeys((*op.inputs, *op.outputs)):
            if value in gaps and gaps[value][0] == place:
                detail = "waits on the host until it is needed again"
                ops.append(_move(TO_HOST, value, stored[value], op, machine, detail))
    return graph.with_ops(ops)


def _on_host(value: Value) -> Value:
    stored = value.like()
    stored.nbytes = 0
    return stored


def _move(name: str, old: Value, new: Value, at: Op, machine: Machine, detail: str = "") -> Op:
    """A load is a stretch of its own, so that a barrier keeps it from starting early."""
    space = jax.memory.Space.Host if name == TO_HOST else jax.memory.Space.Device
    copy = Op(name, _put, [old], [new], at.origin, {"space": space})
    seconds = max(old.nbytes, new.nbytes) / (machine.host_bandwidth or machine.memory_bandwidth)
    params = {"root": name, "seconds": seconds, "fills": False}
    return Op(
        "fusion",
        None,
        [old],
        [new],
        at.origin,
        params,
        Graph([old], [copy], [new]),
        repeatable=False,
        stretch=object() if name == TO_DEVICE else None,
        lever=Lever("offload", at.origin.line, str(old), detail) if detail else None,
    )


def _put(array: Any, *, space: Any) -> Any:
    return jax.device_put(array, space)
