"""Writes the operations of one band, which are the body of a loop that has halos."""

from collections.abc import Mapping

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Op, Value, scalar
from snugfit._passes._chunking import _totals
from snugfit._passes._chunking._parts import Chunk, put, take_at
from snugfit._passes._chunking._rows import (
    Band,
    first_row,
    masked,
    narrowed,
    put_band,
    take_band,
)
from snugfit._passes._chunking._windows import Windows


def band_steps(
    builder: Builder, windows: Windows, chunk: Chunk, before: Mapping[Op, list[Value]]
) -> dict[Op, list[Value]]:
    """Each sink's carry after the band, from its carry `before`."""
    rows, after = _Rows(builder, chunk), {}
    for step, halo in windows.halos.items():
        (op, split), window = step, windows.computed[step]
        builder.at = op
        bands = (window.of(band, chunk.size) if band else None for band in halo.operands)
        operands = list(map(rows.read, op.inputs, bands))
        if split.reduction == "scatter":
            operands[0] = before[op][0]
        units = window.of(Band(0, 1), chunk.size)
        run = Chunk(first_row(builder, units, chunk.number), halo.units, 1, units.length)
        parts = halo.build(builder, operands, run)
        if halo.result is None:
            after[op] = _totals.take_in(builder, op, split, before[op], operands, parts, run)
            continue
        for value, part in zip(op.outputs, parts, strict=True):
            rows.made[value, halo.result.axis] = part, window.of(halo.result, chunk.size)
        if step in windows.owned:
            own = windows.owned[step].of(halo.result, chunk.size)
            after[op] = [
                rows.write(*pair, own) for pair in zip(op.outputs, before[op], strict=True)
            ]
    return after


class _Rows:
    """The bands at hand in one step of the loop."""

    def __init__(self, builder: Builder, chunk: Chunk) -> None:
        self._builder, self._chunk, self._count = builder, chunk, -(-chunk.units // chunk.size)
        self.made: dict[tuple[Value, int], tuple[Value, Band]] = {}
        self._known: dict[tuple[Value, Band], Value] = {}

    def read(self, value: Value, band: Band | None) -> Value:
        if band is not None and (value, band) not in self._known:
            self._known[value, band] = self._read(value, band)
        return value if band is None else self._known[value, band]

    def write(self, value: Value, whole: Value, band: Band) -> Value:
        rows = self.read(value, band)
        if not band.offset and band.is_even(value, self._count):
            chunk = Chunk(self._chunk.number, self._count, 1, 1)
            return put(self._builder, whole, rows, band.axis, chunk)
        return put_band(self._builder, whole, rows, band, self._chunk.number)

    def _read(self, value: Value, band: Band) -> Value:
        builder, number, inside = (
            self._builder,
            self._chunk.number,
            band.is_inside(value, self._count),
        )
        if band.fill is not None and not inside:
            rows, kept = self.read(value, band._replace(fill=None)), range(value.shape[band.axis])
            return masked(builder, rows, band, number, kept, scalar(band.fill, value.dtype))
        if made := self.made.get((value, band.axis)):
            return narrowed(builder, made[0], band.axis, band.offset - made[1].offset, band.length)
        if inside and not band.offset:
            return take_at(builder, value, number, band.axis, band.step, band.length)
        return take_band(builder, value, band, number)
