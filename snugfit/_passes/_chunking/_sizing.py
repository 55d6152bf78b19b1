"""How many chunks a loop takes, and what it then costs."""

import math
from collections import Counter

from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Value
from snugfit._passes._chunking._regions import Region

_TOLERATED_OVERHEAD = 0.05
"""Chunks are made smaller than they need be, to suit the cache, while it costs less than this."""
_NESTING_COST = 1.3
_REPACKING_COST = 6
"""A convolution rearranges its kernel in every chunk, which costs so many plain reads."""
_SHORTEST_RUN = 256
"""Slices whose rows are shorter than so many bytes are slow to read and to compute on."""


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
        self._streamed_bytes = self._peak_bytes()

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
        seconds = region.seconds + math.ceil(region.units / size) * self._seconds_a_chunk
        seconds += self._short_rows_seconds(size)
        if self._least_count() > region.units:
            seconds *= _NESTING_COST
        stored_bytes = region.stored_bytes
        seconds *= 1 + 4 * stored_bytes / max(1, region.largest_bytes)
        return seconds * max(1, (self._partial_bytes + stored_bytes) / self._room_bytes)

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

    def _peak_bytes(self) -> int:
        """Of the values that are cut, if there were one chunk. Fused values are left out."""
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
        change = [0] * (len(self._steps) + 1)
        for value, place in born.items():
            change[place] += value.nbytes
            change[last.get(value, place) + 1] -= value.nbytes
        level = peak = 0
        for step in change:
            peak = max(peak, level := level + step)
        return max(peak, self._region.largest_bytes)


def rounded(most: float, units: int) -> int:
    """A chunk of at most so many units. One that divides them needs no second, shorter body."""
    most = max(1, int(most))
    divisor = next((n for n in range(most, most // 2, -1) if units % n == 0), None)
    return divisor or (most - most % 8 if most > 16 else most)
