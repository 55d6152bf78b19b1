"""What still holds memory at a plan's peak, and why no lever took it away."""

from dataclasses import dataclass

from snugfit._graph._ir import Graph, Op
from snugfit._graph._liveness import live_bytes, lives, peak_bytes, without_barriers
from snugfit._graph._scan import body_of, is_scan, results
from snugfit._graph._state import state_values
from snugfit._passes._chunking._halos import halos
from snugfit._passes._chunking._splits import RULES, splits

_MOST = 8


@dataclass(frozen=True)
class Obstacle:
    size_bytes: int
    shape: str
    source: str
    reason: str


def obstacles(graph: Graph, compiled_bytes: int) -> list[Obstacle]:
    """The largest in a fused graph. Like values from one line are added up.

    `compiled_bytes` is what XLA found that its temporaries take.
    """
    sizes: dict[tuple[str, str, str], int] = {}
    for found in _at_peak(graph, in_loop=False):
        key = found.shape, found.source, found.reason
        sizes[key] = sizes.get(key, 0) + found.size_bytes
    merged = [Obstacle(size, *key) for key, size in sizes.items()]
    merged += _not_entered(graph, compiled_bytes)
    return sorted(merged, key=lambda obstacle: -obstacle.size_bytes)[:_MOST]


def _not_entered(graph: Graph, compiled_bytes: int) -> list[Obstacle]:
    """The estimates cannot see into a `while` or a `cond`, so most of a large gap lies there."""
    closed = [op for op in graph.walk() if op.name in ("while", "cond")]
    unseen_bytes = compiled_bytes - peak_bytes(graph)
    if not closed or unseen_bytes < compiled_bytes / 2:
        return []
    lines = ", ".join(list(dict.fromkeys(op.origin.line for op in closed))[:3])
    reason = "About this much is inside a `while` or a `cond`, where no lever reaches."
    return [Obstacle(unseen_bytes, "temporaries", lines, reason)]


def _at_peak(graph: Graph, *, in_loop: bool) -> list[Obstacle]:
    graph = without_barriers(graph)
    if not graph.ops:
        return []
    place, users, state = int(live_bytes(graph).argmax()), graph.users(), state_values(graph)
    found = []
    for value, (born, last_use) in lives(graph).items():
        if born <= place <= last_use and value.nbytes:
            maker = _root(graph.ops[born])
            readers = [_root(op) for op in users.get(value, ())]
            gradient = value in state and not in_loop
            index = list(graph.ops[born].outputs).index(value)
            reason = _reason(maker, index, readers, gradient=gradient, in_loop=in_loop)
            found.append(Obstacle(value.nbytes, str(value), maker.origin.line, reason))
    if is_scan(root := _root(graph.ops[place])):
        found += _at_peak(body_of(root), in_loop=True)
    return found


def _reason(maker: Op, index: int, readers: list[Op], *, gradient: bool, in_loop: bool) -> str:
    if gradient:
        return (
            "It is a gradient or an update, which exists whole until its weight is written. "
            "Clipping by a global norm makes all of them wait."
        )
    if maker.pinned:
        return "It is compared with its own elements, so it must be computed exactly once."
    for op, verb in ((maker, "makes"), *((reader, "reads") for reader in readers)):
        if is_scan(op) and op is maker and index >= len(results(op, op.outputs)[0]):
            return "A scan stacks it, and more than the scan's own gradient needs it."
        if not is_scan(op) and (op.name not in RULES or op.effectful):
            return f"`{op.name}` {verb} it, and cannot be computed in chunks."
        if not is_scan(op) and not splits(op) and not halos(op):
            return f"`{op.name}` {verb} it, and needs all of every axis that is longer than 1."
    if is_scan(maker) or any(map(is_scan, readers)):
        return "It passes into or out of a loop whole."
    if in_loop:
        return "It is part of one step of a loop, and smaller steps would cost too much time."
    return (
        "Later operations need all of it, as batch statistics do, and computing it again would "
        "hold as much or take too long."
    )


def _root(op: Op) -> Op:
    return body_of(op).ops[-1]
