"""Where the bands of a loop lie: which rows of each value it holds in each of its steps.

The loop moves through all its operations together, each at its own rate, since a stride halves the
rows and its transpose doubles them. An operation computes the rows that its readers need, so halos
add up from the sinks backwards. Rows in a halo are computed again by the next band.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from snugfit._graph._costs import Machine
from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._halos import Halo
from snugfit._passes._chunking._rows import Band
from snugfit._passes._chunking._splits import Step


class Window(NamedTuple):
    """For unit `i` of the loop, an operation's own units from `i * rate + offset` on."""

    rate: int
    offset: int
    overlap: int

    def of(self, band: Band, size: int) -> Band:
        """The rows for `size` units of the loop, where `band` is those for one of the operation."""
        offset, overlap = self.offset * band.step + band.offset, self.overlap * band.step
        step = size * self.rate * band.step
        return Band(band.axis, step, offset, overlap + band.overlap, band.fill)


class Windows(NamedTuple):
    units: int
    """Of the loop. A band is any number of them, and the last may reach beyond the end."""
    halos: Mapping[Step, Halo]
    computed: dict[Step, Window]
    """With the halo that later operations read."""
    owned: dict[Step, Window]
    """The units of each sink that a band writes or adds up. These do not overlap."""

    def unit_seconds(self, machine: Machine) -> float:
        return sum(seconds * window.rate for seconds, window in self._work(machine))

    def halo_seconds(self, machine: Machine) -> float:
        """What each band spends on rows that its neighbours compute too."""
        return sum(seconds * max(0, window.overlap) for seconds, window in self._work(machine))

    def _work(self, machine: Machine) -> Iterator[tuple[float, Window]]:
        for step, window in self.computed.items():
            seconds = max(0, machine.seconds(step[0]) - machine.launch_seconds)
            yield seconds / self.halos[step].units, window


_Links = dict[Step, list[tuple[Step, Band, int]]]
"""For each step, those that make its operands: what it reads of each, and their rows in a unit."""


def find_windows(halos: Mapping[Step, Halo], sinks: Collection[Step]) -> Windows | None:
    """`halos` are in the graph's order. None if a value would have to move at two rates."""
    links = _links(halos)
    if (motions := _motions(links, next(iter(sinks)))) is None:
        return None
    scale = math.lcm(*(rate.denominator for rate, _ in motions.values()))
    rates = {step: int(rate * scale) for step, (rate, _) in motions.items()}
    # The loop starts where the earliest sink has its first row.
    start = min(-motions[sink][1] / rates[sink] for sink in sinks)
    owned = {
        sink: Window(rates[sink], round(motions[sink][1] + start * rates[sink]), 0)
        for sink in sinks
    }
    units = max(-((own.offset - halos[sink].units) // own.rate) for sink, own in owned.items())
    computed = dict(owned)
    for step in reversed(links):
        for maker, band, rows in links[step]:
            needed = computed[step].of(band, 0)
            first, end = needed.offset // rows, -(-needed.end(0) // rows)
            if known := computed.get(maker):
                first, end = min(first, known.offset), max(end, known.offset + known.overlap)
            computed[maker] = Window(rates[maker], first, end - first)
    return Windows(units, halos, computed, owned)


def _links(halos: Mapping[Step, Halo]) -> _Links:
    makers: dict[tuple[Value, int], tuple[Step, int]] = {}
    links: _Links = {}
    for step, halo in halos.items():
        found = ((makers.get((value, band.axis)), band) for value, band in cut_by(step[0], halo))
        links[step] = [(maker[0], band, maker[1]) for maker, band in found if maker]
        if rows := halo.result:
            makers |= {(value, rows.axis): (step, rows.step) for value in step[0].outputs}
    return links


def cut_by(op: Op, halo: Halo) -> Iterator[tuple[Value, Band]]:
    return ((value, band) for value, band in zip(op.inputs, halo.operands, strict=True) if band)


def _motions(links: _Links, first: Step) -> dict[Step, tuple[Fraction, float]] | None:
    """Each step's units for one unit of `first`, and which of them lies level with its start."""
    neighbours: dict[Step, list[tuple[Step, int, int, float]]] = {step: [] for step in links}
    for step, found in links.items():
        for maker, band, rows in found:
            middle = band.offset + band.overlap / 2
            neighbours[step].append((maker, band.step, rows, middle))
            neighbours[maker].append((step, rows, band.step, -middle))
    motions, reached = {first: (Fraction(1), 0.0)}, [first]
    for step in reached:
        rate, level = motions[step]
        for other, own_rows, other_rows, shift in neighbours[step]:
            other_rate = rate if own_rows == other_rows else rate * own_rows / other_rows
            if other not in motions:
                motions[other] = other_rate, (level * own_rows + shift) / other_rows
                reached.append(other)
            elif motions[other][0] != other_rate:
                return None
    return motions if len(motions) == len(links) else None
