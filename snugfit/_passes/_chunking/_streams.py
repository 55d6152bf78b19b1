"""Which values are streamed, that is, only ever exist a chunk at a time, and who reads them.

A value is streamed if it is large and nothing needs it whole. A *sink* is an operation that reads
streamed values and gives one that is not: a row's sum, a weight's gradient, a narrow matmul. Sinks
are what a loop computes. It makes the streamed values that they need again, from whole ones.
"""

import functools
from collections.abc import Collection

from snugfit._graph import _kinds
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._state import state_values
from snugfit._passes._chunking._halos import Halo, halos, without_halo
from snugfit._passes._chunking._splits import Split, splits, units

_CHEAP = (_kinds.ELEMENTWISE | _kinds.VIEWS) - _kinds.TRANSCENDENTAL - {"threefry2x32"}


class Streams:
    def __init__(
        self,
        graph: Graph,
        large_bytes: int,
        whole: Collection[Value] = (),
        *,
        bands: bool = False,
        sinks: Collection[Op] = (),
        cotangents: Collection[int] = (),
    ) -> None:
        """`bands` adds the splits that have halos. `sinks` are such even if nothing is streamed."""
        self.graph, self.producers, self.bands = graph, graph.producers(), bands
        self.places = {op: place for place, op in enumerate(graph.ops)}
        self.splits = functools.cache(self._splits)
        self.halo = functools.cache(self._halo)
        self._halos = functools.cache(_halos_by_split)
        self.waits_for = functools.cache(self._waits_for)
        self.units = functools.cache(units)
        self.streamed: set[Value] = set()
        self.cheap: set[Value] = set()
        """Streamed values such as masks, which cost so little that each loop may make its own."""
        self.bits: dict[Op, int] = {}
        """A bit for each sink, in the graph's order."""
        self.needs: dict[Value, int] = {}
        """The bits of the sinks that must finish before the value can be computed."""
        self._find_streamed(large_bytes, {*whole, *graph.outputs, *state_values(graph, cotangents)})
        self._find_sinks(sinks)

    def split_along(self, op: Op, axis: int) -> Split | None:
        for split in self.splits(op):
            if split.axis == axis:
                return split
        return None

    def _splits(self, op: Op) -> list[Split]:
        return [*splits(op), *self._halos(op)] if self.bands else splits(op)

    def _halo(self, op: Op, split: Split) -> Halo | None:
        return self._halos(op)[split] if split.has_halo else without_halo(op, split)

    def _waits_for(self, op: Op) -> int:
        bits = 0
        for value in op.inputs:
            bits |= self.needs.get(value, 0)
        return bits

    def components(self) -> list[list[Op]]:
        """The sinks, in groups that share streamed values."""
        leaders: dict[Op, Op] = {}

        def leader(op: Op) -> Op:
            while (above := leaders.setdefault(op, op)) is not op:
                leaders[op] = leaders[above]
                op = above
            return op

        for op in self.graph.ops:
            for value in op.inputs:
                if value in self.streamed and value not in self.cheap:
                    leaders[leader(op)] = leader(self.producers[value])
        groups: dict[Op, list[Op]] = {}
        for sink in self.bits:
            groups.setdefault(leader(sink), []).append(sink)
        return list(groups.values())

    def cone(self, sinks: Collection[Op]) -> list[Op]:
        """The sinks and the operations that make their streamed values, in the graph's order."""
        found, stack = set(sinks), list(sinks)
        while stack:
            for value in stack.pop().inputs:
                if value in self.streamed and (op := self.producers[value]) not in found:
                    found.add(op)
                    stack.append(op)
        return sorted(found, key=self.places.__getitem__)

    def _find_streamed(self, large_bytes: int, whole: set[Value]) -> None:
        large = [
            op for op in self.graph.ops if any(value.nbytes > large_bytes for value in op.outputs)
        ]
        candidates = {value for op in large for value in op.outputs}
        for op in self.graph.ops:
            if not candidates.isdisjoint(op.inputs) and not self.splits(op):
                whole.update(op.inputs)
        for op in large:
            if whole.isdisjoint(op.outputs) and any(s.axis is not None for s in self.splits(op)):
                self.streamed.update(op.outputs)
                inputs = (value for value in op.inputs if value in self.streamed)
                if op.name in _CHEAP and not op.pinned and self.cheap.issuperset(inputs):
                    self.cheap.update(op.outputs)

    def _find_sinks(self, sinks: Collection[Op]) -> None:
        after_effects = 0
        for op in self.graph.ops:
            bits = self.waits_for(op)
            if op.effectful:
                bits = after_effects = bits | after_effects
            reads = op in sinks or not self.streamed.isdisjoint(op.inputs)
            if reads and self.streamed.isdisjoint(op.outputs):
                self.bits[op] = 1 << len(self.bits)
                bits |= self.bits[op]
            self.needs.update(dict.fromkeys(op.outputs, bits))


def _halos_by_split(op: Op) -> dict[Split, Halo]:
    """A convolution has two ways along each axis. The shorter would only cut its kernel."""
    longest: dict[int | None, tuple[Split, Halo]] = {}
    for halo in sorted(halos(op), key=lambda halo: halo.units):
        axes = tuple(band.axis if band else None for band in halo.operands)
        split = Split(axes, halo.result.axis) if halo.result else Split(axes, None, "sum")
        longest[axes[0]] = split._replace(has_halo=True), halo
    return dict(longest.values())
