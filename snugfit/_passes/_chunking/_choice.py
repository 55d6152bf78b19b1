"""Chooses the loops for a group of sinks, and so the axis of each loop."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from snugfit._graph._costs import Machine
from snugfit._graph._ir import Op
from snugfit._passes._chunking._regions import Region
from snugfit._passes._chunking._sizing import sizing_of
from snugfit._passes._chunking._splits import Split
from snugfit._passes._chunking._streams import Streams

_MOST_COPIES, _SPARE_STEPS = 4, 1000
"""Loops may hold so many copies of their operations, and so many more, or compiling is too slow."""
_MANY_STEPS = 500

Possible = dict[Hashable, bool]
"""Whether a large group can be put in loops at all. Finding out is slow, so plans share it."""

_Measure = Callable[[Region], float]


@dataclass
class Chooser:
    streams: Streams
    machine: Machine
    room_bytes: int
    slowdown: float
    """How many times longer the sinks may take in loops."""
    possible: Possible
    regions: list[Region] = field(default_factory=list)
    _known: dict[Hashable, list[Split]] = field(default_factory=dict)
    """The split that opened each loop, by the form of the group. Repeated layers share it."""

    def cover(self, sinks: list[Op], cone: list[Op]) -> list[Region]:
        """Loops that compute all of `sinks`, or none if they would cost too much."""
        form = tuple((op.name, *(x.shape for x in (*op.inputs, *op.outputs))) for op in cone)
        known = self._known.get(form)
        if known == [] or (len(cone) > _MANY_STEPS and not self._is_possible(sinks, cone)):
            return []
        choices = self.streams.splits(sinks[0])
        choices = known[:1] if known and known[0] in choices else choices
        best: list[Region] = []
        least = math.inf
        for first in self._regions(sinks, choices, self.regions):
            hints = known[1:] if known else []
            regions = self._finish(sinks, cone, [*self.regions, first], hints, self._cost, least)
            if regions and (cost := sum(map(self._cost, regions))) < 0.999 * least:
                best, least = regions, cost
        self._known[form] = [next(iter(region.sinks.values())) for region in best]
        return best

    def _is_possible(self, sinks: list[Op], cone: list[Op]) -> bool:
        """It depends on nothing but its key, so that a recipe always gives the same program."""
        streams = self.streams
        key = tuple(streams.graph.ops), tuple(streams.bits), streams.bands, sinks[0], self.slowdown
        if key not in self.possible:
            self.possible[key] = any(
                self._finish(sinks, cone, [first], [], lambda region: region.seconds, math.inf)
                for first in self._regions(sinks, streams.splits(sinks[0]), [])[:2]
            )
        return self.possible[key]

    def _finish(
        self,
        sinks: list[Op],
        cone: list[Op],
        regions: list[Region],
        hints: list[Split],
        cost: _Measure,
        most_seconds: float,
    ) -> list[Region]:
        """The last of `regions`, and more loops. Each serves the most sinks for its cost."""
        seconds = min(most_seconds, self.slowdown * sum(map(self.machine.seconds, cone)))
        steps, first = _MOST_COPIES * len(cone) + _SPARE_STEPS, len(regions) - 1
        while True:
            seconds -= regions[-1].seconds
            steps -= len(regions[-1].steps())
            if seconds < 0 or steps < 0:
                return []
            if not (sinks := [sink for sink in sinks if sink not in regions[-1].sinks]):
                return regions[first:]
            choices = self.streams.splits(sinks[0])
            if hints and (hint := hints.pop(0)) in choices:
                choices = [hint]
            if not (offers := self._regions(sinks, choices, regions)):
                return []
            regions = [*regions, min(offers, key=lambda region: cost(region) / len(region.sinks))]

    def _regions(
        self, sinks: Sequence[Op], choices: list[Split], others: list[Region]
    ) -> list[Region]:
        """One for each split of the first sink, but none that stores as much as it streams."""
        regions = [Region(self.streams, self.machine, others) for _ in choices]
        for region, split in zip(regions, choices, strict=True):
            region.open(sinks[0], split)
        useful = [r for r in regions if r.units > 1 or r.windows]
        useful = [r for r in useful if r.stored_bytes < r.largest_bytes]
        for region in useful:
            region.extend(sinks[1:])
        return sorted(useful, key=lambda region: -len(region.sinks))

    def _cost(self, region: Region) -> float:
        return sizing_of(region, self.machine, self.room_bytes).cost()
