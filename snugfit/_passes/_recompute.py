"""Recomputation: values that are only waiting at the peak are dropped, and made again later.

What comes before the peak is cut into stretches at its narrowest places. Only the values that cross
a cut are kept, and a stretch runs again when one of its other values is next needed. Then whatever
room is left goes to the values that save the most time for their size. If another peak remains, as
in a GAN or a second derivative, it is treated in the same way.
"""

import itertools
from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._liveness import live_bytes, lives
from snugfit._graph._state import state_values
from snugfit._passes._lever import Lever

_MOST_ROUNDS = 8
_MOST_SLOWDOWN = 2.5
_LEAST_GAIN = 0.02
_SHARES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 36, 64)
"""Into about how many stretches the waiting bytes are cut. Each is tried."""


class _Schedule(NamedTuple):
    graph: Graph
    repeats: dict[Op, int]
    """The first computation of each repeated operation, and the place of the second."""
    peak_bytes: float
    """Between the first value that is dropped and the last that is made again."""


def recompute(graph: Graph, budget_bytes: int, cotangents: Collection[int] = ()) -> Graph:
    """Brings a fused graph's temporaries within the budget, or as near as is worth the time."""
    most_seconds = _MOST_SLOWDOWN * _seconds(graph)
    for _ in range(_MOST_ROUNDS):
        levels = live_bytes(graph)
        if levels.max(initial=0) <= budget_bytes:
            break
        better = _Peak(graph, int(levels.argmax()), cotangents).lowered(budget_bytes)
        enough = max(budget_bytes, (1 - _LEAST_GAIN) * levels.max())
        if better is None or better.peak_bytes > enough or _seconds(better.graph) > most_seconds:
            break
        graph = better.graph
    return graph


def _seconds(graph: Graph) -> float:
    return sum(op.params["seconds"] for op in graph.ops)


class _Peak:
    def __init__(self, graph: Graph, place: int, cotangents: Collection[int]) -> None:
        self._graph, self._place, self._lives = graph, place, lives(graph)
        before = graph.ops[: place + 1]
        self._last_before = {value: i for i, op in enumerate(before) for value in op.inputs}
        fixed = state_values(graph, cotangents) | set(graph.outputs)
        self._repeatable = {
            value
            for op in before[:-1]
            if op.repeatable and not op.pinned
            for value in op.outputs
            if value not in fixed and value.nbytes
        }
        self._waiting = [
            value
            for value, life in self._lives.items()
            if value in self._repeatable and life.last_use > place > self._last_before.get(value, 0)
        ]

    def lowered(self, budget_bytes: int) -> _Schedule | None:
        total = sum(value.nbytes for value in self._waiting)
        if not total:
            return None
        tried = []
        for cuts in dict.fromkeys(self._cuts(total / share) for share in _SHARES):
            dropped = self._dropped(cuts)
            if dropped:
                tried.append((self._schedule(dropped), dropped))
        if not tried:
            return None
        ceiling = max(budget_bytes, min(schedule.peak_bytes for schedule, _ in tried))
        relaxed = (
            self._relaxed(schedule, dropped, budget_bytes)
            for schedule, dropped in tried
            if schedule.peak_bytes <= ceiling
        )
        return min(itertools.islice(relaxed, 4), key=lambda schedule: _seconds(schedule.graph))

    def _cuts(self, most_bytes: float) -> tuple[int, ...]:
        """The cheapest places to cut such that no stretch makes more than so many waiting bytes."""
        count = self._place + 1
        change, made = np.zeros(count + 1), np.zeros(count)
        for value, (born, _) in self._lives.items():
            if born < self._place and (last := self._last_before.get(value, born)) > born:
                change[born + 1] += value.nbytes
                change[last + 1] -= value.nbytes
        for value in self._waiting:
            made[self._lives[value].born + 1] += value.nbytes
        crossing, held = np.cumsum(change).tolist(), np.cumsum(made).tolist()
        # A shortest path, in which `window` holds the best earlier cuts that are still near enough.
        cost, earlier, window = [0.0] * count, [0] * count, deque([0])
        for cut in range(1, count):
            while len(window) > 1 and held[cut] - held[window[0]] > most_bytes:
                window.popleft()
            earlier[cut] = window[0]
            cost[cut] = cost[window[0]] + crossing[cut] + 1
            while window and cost[window[-1]] >= cost[cut]:
                window.pop()
            window.append(cut)
        cuts = [self._place]
        while cuts[-1]:
            cuts.append(earlier[cuts[-1]])
        return tuple(cuts[::-1])

    def _dropped(self, cuts: tuple[int, ...]) -> dict[Value, int]:
        """The values that are not kept, each with the number of its stretch."""
        dropped: dict[Value, int] = {}
        waiting = set(self._waiting)
        for number, (first, end) in enumerate(itertools.pairwise(cuts)):
            ops = self._graph.ops[first:end]
            inner = [
                value
                for op in ops
                for value in op.outputs
                if value in self._repeatable and self._last_before.get(value, 0) < end
            ]
            wanted, own = [value for value in inner if value in waiting], set(inner)
            needed = set(wanted)
            for op in reversed(ops):
                if any(value in own and value in needed for value in op.outputs):
                    needed.update(op.inputs)
            prolonged = sum(
                value.nbytes
                for value in needed - own
                if value in self._lives and self._lives[value].last_use <= self._place
            )
            if sum(value.nbytes for value in wanted) > prolonged:
                dropped |= dict.fromkeys(inner, number)
        return dropped

    def _schedule(self, dropped: dict[Value, int]) -> _Schedule:
        graph, ops = self._graph, list(self._graph.ops[: self._place + 1])
        names: dict[Value, Value] = {}
        repeats: dict[Op, int] = {}
        stretches: dict[int, object] = {}
        for op in graph.ops[self._place + 1 :]:
            for first in self._missing(op, dropped, names):
                outputs = [value.like() for value in first.outputs]
                pairs = [
                    (a, b) for a, b in zip(first.outputs, outputs, strict=True) if a in dropped
                ]
                stretch = stretches.setdefault(dropped[pairs[0][0]], object())
                repeats[first] = len(ops)
                ops.append(
                    first.reading(names).replace(outputs=outputs, stretch=stretch, lever=None)
                )
                names.update(pairs)
            ops.append(op.reading(names))
        if not repeats:
            return _Schedule(graph, {}, live_bytes(graph)[self._place])
        _name_stretches(ops, repeats)
        planned = graph.with_ops(ops)
        start = min(self._lives[value].born for value in names)
        copies = set(names.values())
        end = max(place for place, op in enumerate(ops) if not copies.isdisjoint(op.inputs))
        return _Schedule(planned, repeats, live_bytes(planned)[start : end + 1].max())

    def _missing(self, op: Op, dropped: dict[Value, int], names: dict[Value, Value]) -> list[Op]:
        """The operations that must run again before `op` can, in their first order."""
        places: set[int] = set()
        stack = [op]
        while stack:
            for value in stack.pop().inputs:
                absent = value in dropped and value not in names
                if absent and (born := self._lives[value].born) not in places:
                    places.add(born)
                    stack.append(self._graph.ops[born])
        return [self._graph.ops[place] for place in sorted(places)]

    def _relaxed(self, schedule: _Schedule, dropped: dict[Value, int], budget: int) -> _Schedule:
        """Keeps what fits in the room that is left, the dearest for its size first."""
        for _ in range(3):  # Keeping a value can make others needless, which leaves more room.
            kept = set(self._worth_keeping(schedule, dropped, budget))
            if not kept:
                break
            fewer = {value: number for value, number in dropped.items() if value not in kept}
            relaxed = self._schedule(fewer)
            if relaxed.peak_bytes > max(budget, schedule.peak_bytes):
                break
            schedule, dropped = relaxed, fewer
        return schedule

    def _worth_keeping(
        self, schedule: _Schedule, dropped: dict[Value, int], budget: int
    ) -> Iterator[Value]:
        levels, spans = live_bytes(schedule.graph), lives(schedule.graph)
        ceiling = max(budget, schedule.peak_bytes)
        offers = []
        for op, again in schedule.repeats.items():
            copies = schedule.graph.ops[again].outputs
            pairs = zip(op.outputs, copies, strict=True)
            values = [v for v, copy in pairs if v in dropped and spans[copy].last_use > again]
            size = sum(value.nbytes for value in values)
            offers.append((-op.params["seconds"] / max(size, 1), again, values, size))
        for _, again, values, size in sorted(offers, key=lambda offer: offer[:2]):
            start = min((spans[value].last_use for value in values), default=again) + 1
            if levels[start:again].max(initial=0) + size <= ceiling:
                levels[start:again] += size
                yield from values


def _name_stretches(ops: list[Op], repeats: dict[Op, int]) -> None:
    """Gives each stretch a lever, at its largest value."""
    largest: dict[object, Op] = {}
    for place in repeats.values():
        op = ops[place]
        if op.outputs[0].nbytes > largest.setdefault(op.stretch, op).outputs[0].nbytes:
            largest[op.stretch] = op
    for op in largest.values():
        detail = "dropped, and computed again with the operations around it"
        op.lever = Lever("recompute", op.origin.line, str(op.outputs[0]), detail)
