"""The pass: finds the regions of a graph, and puts a loop in the place of each."""

import sys
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._prune import prune
from snugfit._passes._chunking._choice import Chooser, Possible
from snugfit._passes._chunking._halos import picture_bytes
from snugfit._passes._chunking._loops import Loop, build_loop
from snugfit._passes._chunking._regions import Region
from snugfit._passes._chunking._sizing import sizing_of
from snugfit._passes._chunking._streams import Streams

_MOST_REPEATS = 2


@dataclass(frozen=True)
class Chunking:
    machine: Machine
    room_bytes: int
    """What the temporaries of one chunk should fit in."""
    slowdown: float
    possible: Possible
    bands: bool
    """Whether the splits that have halos are used too."""
    finish: Callable[[Graph], Graph]
    """Plans the body of a loop, which may put further loops in it."""
    cotangents: Collection[int]
    """In a backward scan's body, the places of the outputs that are activations and not state."""

    def apply(self, graph: Graph, large_bytes: int, whole: Collection[Value]) -> Graph:
        """Streams the values above `large_bytes`, except those that are to stay `whole`.

        Where all of those together cannot be streamed, the larger ones among them may be.
        """
        repeats = 0
        while any(value.nbytes > large_bytes for op in graph.ops for value in op.outputs):
            regions, refused = self._regions(graph, large_bytes, whole)
            graph = self._looped(graph, regions)
            if any(region.stored for region in regions) and repeats < _MOST_REPEATS:
                repeats += 1  # What a loop needs whole can be written by another loop.
            elif refused:
                large_bytes = max(refused, 2 * large_bytes)
            else:
                break
        return self._looped(graph, self._lone_regions(graph)) if self.bands else graph

    def _regions(
        self, graph: Graph, large_bytes: int, whole: Collection[Value]
    ) -> tuple[list[Region], int]:
        """The loops, and the size of the smallest value that could not be streamed, if any."""
        streams = Streams(graph, large_bytes, whole, bands=self.bands, cotangents=self.cotangents)
        refused: list[int] = []
        chooser = Chooser(streams, self.machine, self.room_bytes, self.slowdown, self.possible)
        for sinks in streams.components():
            if _holds_memory(cone := streams.cone(sinks), streams):
                regions = chooser.cover(sinks, cone)
                chooser.regions += regions
                inner = (op for op in cone if not regions and op not in streams.bits)
                refused += (max(value.nbytes for value in op.outputs) for op in inner)
        if repeated := _repeated_pins(chooser.regions, streams):
            return self._regions(graph, large_bytes, {*whole, *repeated})
        return chooser.regions, min(refused, default=0)

    def _lone_regions(self, graph: Graph) -> list[Region]:
        """A convolution from one whole picture to another copies them, unless it runs in bands."""
        sinks = {op for op in graph.ops if 2 * picture_bytes(op) > self.room_bytes}
        streams = Streams(graph, sys.maxsize, bands=True, sinks=sinks)
        chooser = Chooser(streams, self.machine, self.room_bytes, self.slowdown, self.possible)
        for sink in streams.bits:
            chooser.regions += chooser.cover([sink], [sink])
        return chooser.regions

    def _looped(self, graph: Graph, regions: list[Region]) -> Graph:
        sizes = {each: sizing_of(each, self.machine, self.room_bytes).size() for each in regions}
        loops = {region: build_loop(region, size, self.finish) for region, size in sizes.items()}
        return _with_loops(graph, loops) if loops else graph


def _holds_memory(cone: list[Op], streams: Streams) -> bool:
    """False if XLA would fuse all of it, or if all that is streamed is views of whole values."""
    if all(op.name in _kinds.FUSIBLE | _kinds.UPDATES for op in cone):
        return False
    inner = [op for op in cone if op not in streams.bits]
    return any(op.name not in ("reshape", "squeeze", "stop_gradient", "transpose") for op in inner)


def _repeated_pins(regions: list[Region], streams: Streams) -> list[Value]:
    """The pinned values that would be computed in more than one place."""
    if not any(op.pinned for op in streams.graph.ops):
        return []
    counts = Counter(op for region in regions for op, _ in region.steps() if op.pinned)
    covered = {sink for region in regions for sink in region.sinks}
    outside = [sink for sink in streams.bits if sink not in covered]
    outside += [streams.producers[value] for region in regions for value in region.stored]
    counts.update(op for op in streams.cone(outside) if op in counts)
    repeated = (value for op, count in counts.items() if count > 1 for value in op.outputs)
    return [value for value in repeated if value in streams.streamed]


def _with_loops(graph: Graph, loops: dict[Region, Loop]) -> Graph:
    """Each loop stands where its first sink stood, after whatever else it needs."""
    names = {old: new for loop in loops.values() for old, new in loop.results.items()}
    instead = {sink: loop.ops for region, loop in loops.items() for sink in region.sinks}
    wanted = dict.fromkeys(step for op in graph.ops for step in instead.get(op, [op]))
    ops = [op.reading(names) for op in wanted]
    outputs = [names.get(value, value) for value in graph.outputs]
    producers = {value: op for op in ops for value in op.outputs}
    effects = [op for op in ops if op.effectful]
    previous_effect = dict(zip(effects[1:], effects, strict=False))
    placed: dict[Op, None] = {}
    entered: set[Op] = set()
    stack = [(op, False) for op in reversed(ops)]
    while stack:
        op, ready = stack.pop()
        if ready:
            placed[op] = None
        elif op not in entered:
            entered.add(op)
            first = [producers[value] for value in op.inputs if value in producers]
            first += [previous_effect[op]] if op in previous_effect else []
            stack += [(op, True), *((other, False) for other in reversed(first))]
    return prune(Graph(graph.inputs, list(placed), outputs))
