"""How many chunks a loop takes, and what it then costs."""

import itertools
import math
from collections import Counter
from collections.abc import Callable

from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Value
from snugfit._passes._chunking._halos import WINDOWED
from snugfit._passes._chunking._regions import Region
from snugfit._passes._chunking._rows import Band
from snugfit._passes._chunking._splits import Step
from snugfit._passes._chunking._windows import Windows

_TOLERATED_OVERHEAD = 0.05
"""Chunks are made smaller than they need be, to suit the cache, while it costs less than this."""
_NESTING_COST = 1.1
_REPACKING_COST = 6
"""A convolution rearranges its kernel in every chunk, which costs so many plain reads."""
_SHORTEST_RUN = 256
"""Slices whose rows are shorter than so many bytes are slow to read and to compute on."""
_CONVOLUTION_COPIES = 3
"""Of a band, which is masked and rearranged for a convolution, and again after it."""


def sizing_of(region: Region, machine: Machine, room_bytes: int) -> "Sizing":
    if region.windows:
        return _BandSizing(region, region.windows, machine, room_bytes)
    return Sizing(region, machine, room_bytes)


class Sizing:
    def __init__(self, region: Region, machine: Machine, room_bytes: int) -> None:
        self._region, self._machine, self._room_bytes = region, machine, room_bytes
        self._steps = region.steps()
        totals = [
            op.outputs[0]
            for op, split in region.sinks.items()
            if split.axis is None and split.reduction != "scatter"
        ]
        self._partial_bytes = max((value.nbytes for value in totals), default=0)
        reread = [
            value
            for op, split in self._steps
            for value, axis in zip(op.inputs, split.operands, strict=True)
            if axis is None and op.name != "gather" and split.reduction != "scatter"
            for _ in range(_REPACKING_COST if op.name == "conv_general_dilated" else 1)
        ]
        self._seconds_a_chunk = machine.traffic_seconds(2 * reread + 4 * totals)
        self._seconds_a_chunk += machine.launch_seconds * (1 + len(self._steps) / 4)
        self._streamed_bytes = self._bytes_at_once()

    def size(self) -> int:
        """The units in one chunk."""
        region = self._region
        for_cache = region.largest_bytes / self._machine.cache_bytes
        affordable = _TOLERATED_OVERHEAD * region.seconds / self._seconds_a_chunk
        count = max(2, self._least_count(), min(for_cache, affordable))
        return rounded(region.units / count, region.units)

    def cost(self) -> float:
        """Its seconds, raised for the memory that no number of chunks would save."""
        region, size = self._region, self.size()
        count = math.ceil(region.units / size)
        seconds = self._work_seconds(count * size) + count * self._seconds_a_chunk
        seconds += self._short_rows_seconds(size)
        if self._nests():
            seconds *= _NESTING_COST
        stored_bytes = region.stored_bytes
        seconds *= 1 + 4 * stored_bytes / max(1, region.largest_bytes)
        return seconds * max(1, (self._partial_bytes + stored_bytes) / self._room_bytes)

    def _work_seconds(self, units: int) -> float:
        return self._region.seconds

    def _nests(self) -> bool:
        return self._least_count() > self._region.units

    def _least_count(self) -> float:
        room_bytes = max(self._room_bytes - self._partial_bytes, self._room_bytes / 4)
        return self._streamed_bytes / room_bytes

    def _short_rows_seconds(self, size: int) -> float:
        seconds = 0.0
        for op, split in self._steps:
            if split.axis is not None:
                result = op.outputs[0]
                row_bytes = result.nbytes / math.prod(result.shape[: split.axis])
                run = row_bytes * size / self._region.units
                seconds += self._machine.seconds(op) * min(2, _SHORTEST_RUN / run / 4)
        return seconds

    def _bytes_at_once(self) -> float:
        """Of the values that are cut, if there were one chunk."""
        levels = self._levels(lambda step, value: value.nbytes)
        return max(*levels, self._region.largest_bytes)

    def _levels(self, bytes_of: Callable[[Step, Value], float]) -> list[float]:
        """What the values that are cut hold at each step. Fused values are left out."""
        uses = Counter(value for op, _ in self._steps for value in set(op.inputs))
        stored = {x for op, _ in self._steps if op.name not in _kinds.FUSIBLE for x in op.inputs}
        holds: dict[Value, set[Value]] = {}  # The stored values that each value is made from.
        born: dict[Value, int] = {}
        last: dict[Value, int] = {}
        for place, (op, split) in enumerate(self._steps):
            read = set().union(*(holds.get(value, ()) for value in op.inputs))
            last |= dict.fromkeys(read, place)
            for value in op.outputs if split.axis is not None else ():
                alone = op.name in _kinds.FUSIBLE and uses[value] == 1 and value not in stored
                if op.name in _kinds.VIEWS or alone:
                    holds[value] = read
                else:
                    holds[value], born[value] = {value}, place
        change = [0.0] * (len(self._steps) + 1)
        for value, place in born.items():
            change[place] += (size := bytes_of(self._steps[place], value))
            change[last.get(value, place) + 1] -= size
        return list(itertools.accumulate(change[:-1]))


class _BandSizing(Sizing):
    """Every band pays for its halo, in time and in memory, however few rows of its own it has."""

    def __init__(self, region: Region, windows: Windows, machine: Machine, room_bytes: int) -> None:
        self._windows = windows
        super().__init__(region, machine, room_bytes)
        self._halo_bytes = self._band_bytes(0)
        self._seconds_a_chunk += windows.halo_seconds(machine)

    def size(self) -> int:
        """All bands have one size, so that one body serves. The last may reach beyond the end."""
        units = self._region.units
        return math.ceil(units / math.ceil(units / super().size()))

    def _work_seconds(self, units: int) -> float:
        return units * self._windows.unit_seconds(self._machine)

    def _nests(self) -> bool:
        return self._band_bytes(self.size()) > self._room_bytes

    def _least_count(self) -> float:
        """A band much narrower than its halo would take longer, and hold hardly less."""
        room_bytes = self._room_bytes - self._partial_bytes - self._halo_bytes
        return self._streamed_bytes / max(room_bytes, self._room_bytes / 4, self._halo_bytes / 2)

    def _bytes_at_once(self) -> float:
        return self._band_bytes(self._region.units)

    def _band_bytes(self, size: int) -> float:
        """For a band of so many units."""
        halos, windows = self._windows.halos, self._windows.computed

        def rows_bytes(step: Step, value: Value, band: Band | None) -> float:
            if band is None:
                return 0
            return value.nbytes / value.shape[band.axis] * windows[step].of(band, size).length

        def copies_bytes(step: Step) -> float:
            op, halo = step[0], halos[step]
            pairs = zip((*op.inputs, *op.outputs), (*halo.operands, halo.result), strict=False)
            return _CONVOLUTION_COPIES * max(rows_bytes(step, *pair) for pair in pairs)

        levels = self._levels(lambda step, value: rows_bytes(step, value, halos[step].result))
        return max(
            level + (copies_bytes(step) if step[0].name in WINDOWED else 0)
            for step, level in zip(self._steps, levels, strict=True)
        )


def rounded(most: float, units: int) -> int:
    """A chunk of at most so many units. One that divides them needs no second, shorter body."""
    most = max(1, int(most))
    divisor = next((n for n in range(most, most // 2, -1) if units % n == 0), None)
    return divisor or (most - most % 8 if most > 16 else most)
