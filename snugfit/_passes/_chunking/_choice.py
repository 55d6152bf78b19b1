"""Chooses the loops for a group of sinks, and so the axis of each loop."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from snugfit._graph._costs import Machine
from snugfit._graph._ir import Op
from snugfit._passes._chunking._regions import Region
from snugfit._passes._chunking._sizing import Sizing
from snugfit._passes._chunking._splits import Split
from snugfit._passes._chunking._streams import Streams

_MOST_COPIES, _SPARE_STEPS = 4, 1000
"""Loops may hold so many copies of their operations, and so many more. Compiling them takes time."""


@dataclass
class Chooser:
    streams: Streams
    machine: Machine
    room_bytes: int
    slowdown: float
    """How many times longer the sinks may take in loops."""
    regions: list[Region] = field(default_factory=list)
    _known: dict[Hashable, list[Split]] = field(default_factory=dict)
    """The split that opened each loop, by the form of the group. Repeated layers share it."""

    def cover(self, sinks: list[Op]) -> list[Region]:
        """Loops that compute all of `sinks`, or none if they would cost too much."""
        cone = self.streams.cone(sinks)
        form = tuple((op.name, *(x.shape for x in (*op.inputs, *op.outputs))) for op in cone)
        most_seconds = self.slowdown * sum(map(self.machine.seconds, cone))
        most_steps = _MOST_COPIES * len(cone) + _SPARE_STEPS
        known = self._known.get(form)
        openings = [known] if known else [[split] for split in self.streams.splits(sinks[0])]
        firsts = [(self._region(sinks, splits[0], []), splits[1:]) for splits in openings]
        best: list[Region] = []
        least = math.inf
        for first, later in sorted(firsts, key=lambda pair: -len(pair[0].sinks)):
            regions = self._finish(sinks, first, later, min(least, most_seconds), most_steps)
            if regions and (cost := sum(map(self._cost, regions))) < 0.999 * least:
                best, least = regions, cost
        self._known[form] = [next(iter(region.sinks.values())) for region in best]
        return best

    def _finish(
        self, sinks: list[Op], first: Region, known: list[Split], seconds: float, steps: int
    ) -> list[Region]:
        """Each further loop takes the split that serves the most sinks for its cost."""
        regions, hints = [first], iter(known)
        while True:
            seconds -= regions[-1].seconds
            steps -= len(regions[-1].steps())
            if seconds < 0 or steps < 0 or regions[-1].units < 2:
                return []
            if not (sinks := [sink for sink in sinks if sink not in regions[-1].sinks]):
                return regions
            choices, hint = self.streams.splits(sinks[0]), next(hints, None)
            choices = [hint] if hint is not None and hint in choices else choices
            offers = [self._region(sinks, split, regions) for split in choices]
            regions.append(min(offers, key=lambda region: self._cost(region) / len(region.sinks)))

    def _region(self, sinks: Sequence[Op], split: Split, beside: list[Region]) -> Region:
        region = Region(self.streams, self.machine, self.regions + beside)
        region.open(sinks[0], split)
        region.extend(sinks[1:])
        return region

    def _cost(self, region: Region) -> float:
        return (
            Sizing(region, self.machine, self.room_bytes).cost() if region.units > 1 else math.inf
        )
