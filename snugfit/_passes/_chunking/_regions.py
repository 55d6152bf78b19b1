"""A region is what one loop computes: some sinks, and a chunk of every value that they need.

It starts from one sink and one of its splits. The split says along which axis each operand is cut,
and that axis is followed back through the streamed values. Later sinks join if they use the same
chunks and need no total that the loop has yet to finish. So a loss and its gradient share a loop,
attention gets one in each direction, and a softmax along the axis that is cut gets several.

Once one of its splits has a halo, the chunks of a region are bands, which overlap.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._splits import Split, Step
from snugfit._passes._chunking._streams import Streams
from snugfit._passes._chunking._windows import Windows, find_windows

_USUAL_BANDS = 16
"""A halo's cost is weighed before the number of bands is known."""


@dataclass
class _Growth:
    """What a sink would add to a region."""

    steps: dict[Step, None] = field(default_factory=dict)
    chunks: set[tuple[Value, int]] = field(default_factory=set)
    shared: list[Value] = field(default_factory=list)
    stored: set[Value] = field(default_factory=set)
    needs: int = 0
    bridge_seconds: float = 0.0
    """The time of small operations that are repeated in the loop, between two of its sinks."""
    units: int = 0
    windows: Windows | None = None
    """This and `units` are of the whole region, once it has grown."""


class Region:
    def __init__(self, streams: Streams, machine: Machine, others: Sequence["Region"]) -> None:
        self._streams, self._machine, self._others = streams, machine, others
        self.sinks: dict[Op, Split] = {}
        self._steps: dict[Step, None] = {}
        self._chunks: set[tuple[Value, int]] = set()
        self._cut: set[Value] = set()
        self.stored: set[Value] = set()
        """Streamed values that this loop needs whole after all."""
        self.units = 0
        self.windows: Windows | None = None
        """Where its bands lie, if it has halos."""
        self.seconds = 0.0
        self.largest_bytes = 0
        self.bits = 0
        self.needs = 0
        """The sinks that must finish before the loop starts."""
        self._later = 0
        """Its own sinks, and those of the other loops that must wait for it."""

    @property
    def stored_bytes(self) -> int:
        return sum(value.nbytes for value in self.stored)

    def steps(self) -> list[Step]:
        return sorted(self._steps, key=lambda step: self._streams.places[step[0]])

    def open(self, sink: Op, split: Split) -> None:
        growth = self._grow(sink, split)
        assert growth is not None
        self._divide(sink, split, growth)
        self._add(sink, split, growth)

    def extend(self, sinks: Sequence[Op]) -> None:
        """Takes in as many of `sinks` as it can."""
        streams, wanted = self._streams, set(sinks)
        blocked = sum(
            streams.bits[sink] for sink, split in self.sinks.items() if split.axis is None
        )
        for sink, bit in streams.bits.items():
            if not wanted:
                return
            if sink in self.sinks:
                continue
            waits_for = streams.waits_for(sink)
            if sink in wanted and not waits_for & (blocked | self._later & ~self.bits):
                self._join(sink)
            wanted.discard(sink)
            if self.sinks[sink].axis is None if sink in self.sinks else waits_for & self._later:
                blocked |= bit

    def _join(self, sink: Op) -> None:
        if self._waiting_for(self._streams.bits[sink]) & self.needs:
            return
        offers = []
        for split in self._streams.splits(sink):
            growth = self._grow(sink, split)
            if growth and growth.shared and self._pays(sink, split, growth):
                stored_bytes = sum(value.nbytes for value in growth.stored)
                offers.append(((stored_bytes, len(growth.steps)), split, growth))
        if offers:
            self._add(sink, *min(offers, key=lambda offer: offer[0])[1:])

    def _pays(self, sink: Op, split: Split, growth: _Growth) -> bool:
        if growth.needs & self._waiting_for(self._streams.bits[sink]):
            return False
        self._divide(sink, split, growth)
        if growth.units == 1 and not growth.windows:
            return False
        seconds = growth.bridge_seconds
        if growth.windows:
            halo_seconds = growth.windows.halo_seconds(self._machine)
            halo_seconds -= self.windows.halo_seconds(self._machine) if self.windows else 0
            seconds += _USUAL_BANDS * halo_seconds
        if seconds <= 0.02 * self.seconds:
            return True
        saved = self._streams.cone({self._streams.producers[value] for value in growth.shared})
        return seconds < sum(map(self._machine.seconds, saved))

    def _divide(self, sink: Op, split: Split, growth: _Growth) -> None:
        """Finds the units of the grown region. One unit and no windows mean that it has no loop."""
        streams = self._streams
        if not self.windows and not any(how.has_halo for _, how in growth.steps):
            growth.units = math.gcd(self.units, *(streams.units(*step) for step in growth.steps))
            return
        steps = sorted(self._steps | growth.steps, key=lambda step: streams.places[step[0]])
        halos = {step: halo for step in steps if (halo := streams.halo(*step))}
        if len(halos) == len(steps):
            growth.windows = find_windows(halos, [*self.sinks.items(), (sink, split)])
        growth.units = growth.windows.units if growth.windows else 1

    def _grow(self, sink: Op, split: Split) -> _Growth | None:
        streams, growth = self._streams, _Growth({(sink, split): None})
        queue = deque(zip(sink.inputs, split.operands, strict=True))
        while queue:
            value, axis = queue.popleft()
            if (value, axis) in growth.chunks:
                continue
            if (value, axis) in self._chunks:
                growth.shared += [value] if value not in streams.cheap else []
                continue
            streamed, needs = value in streams.streamed, streams.needs.get(value, 0)
            if streamed and value in self._cut and value not in streams.cheap:
                return None  # It is already cut along another axis.
            step = None
            if axis is not None and (streamed or needs & self._later):
                op = streams.producers[value]
                if streamed or not (op in streams.bits or op.pinned):
                    found = streams.split_along(op, axis)
                    step = (op, found) if found else None
            if step is not None and axis is not None:
                growth.steps[step] = None
                growth.chunks.update((output, axis) for output in step[0].outputs)
                growth.bridge_seconds += 0 if streamed else self._machine.seconds(step[0])
                queue += zip(step[0].inputs, step[1].operands, strict=True)
            elif needs & self._later:
                return None
            else:
                growth.needs |= needs
                if streamed and value not in self.stored and not self._is_view(value):
                    if self.sinks and 4 * value.nbytes > self.largest_bytes:
                        return None
                    growth.stored.add(value)
        return growth

    def _is_view(self, value: Value) -> bool:
        """Whether it is only another look at a value that is whole anyway."""
        op = self._streams.producers[value]
        if op.name not in _kinds.VIEWS or not op.inputs or op.inputs[0].size != value.size:
            return False
        return op.inputs[0] not in self._streams.streamed or self._is_view(op.inputs[0])

    def _add(self, sink: Op, split: Split, growth: _Growth) -> None:
        self.sinks[sink] = split
        self._steps |= growth.steps
        self._chunks |= growth.chunks
        if split.axis is not None:
            self._chunks.update((value, split.axis) for value in sink.outputs)
        self._cut.update(value for value, _ in growth.chunks)
        self.stored |= growth.stored
        self.units, self.windows = growth.units, growth.windows
        self.seconds += sum(self._machine.seconds(op) for op, _ in growth.steps)
        cut = [value for value, _ in growth.chunks]
        cut += (*sink.inputs, *sink.outputs) if split.has_halo else ()
        self.largest_bytes = max([self.largest_bytes, *(value.nbytes for value in cut)])
        self.bits |= self._streams.bits[sink]
        self.needs |= growth.needs
        self._later = self._waiting_for(self._streams.bits[sink])

    def _waiting_for(self, bit: int) -> int:
        """The sinks that would be made by this loop or after it, if that of `bit` joined."""
        later, before = self._later | bit, 0
        while later != before:
            before = later
            for other in self._others:
                later |= other.bits if other.needs & later else 0
        return later
