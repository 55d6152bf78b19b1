"""The report's plots, as inline SVG. Places are percentages, so text keeps its size on a phone."""

import itertools
import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from snugfit._sizes import GIB, MIB, format_size

Point = tuple[float, float, str]
"""Its x, its y and its label."""

BLUE, ORANGE = "#0072b2", "#d55e00"
_PARTS = (BLUE, "#56b4e9", ORANGE, "#e69f00", "#009e73", "#cc79a7", "#a9aeb8")
_COLUMNS = 640
_WIDE_RANGE = 6
"""An axis whose values span more than this factor is logarithmic."""
_FAR = 3
"""A limit this many times the largest figure is left out of a plot, which it would flatten."""


class _Axis(NamedTuple):
    low: float
    high: float
    ticks: Mapping[float, str]
    logarithmic: bool = False

    def percent(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        return 100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def areas(curves: Sequence[tuple[str, Sequence[int], str]], room_bytes: int) -> str:
    """Each curve has a name, its sizes and a colour, and spans the whole width."""
    top_bytes = max(1024, *(max(sizes, default=0) for _, sizes, _ in curves))
    shows_room = 0 < room_bytes < _FAR * top_bytes
    y = _size_axis(max(top_bytes, room_bytes * shows_room))
    shapes = "".join(_area(_outline(sizes, y), colour) for _, sizes, colour in curves)
    keys = [
        _key(f"{name}: up to {format_size(max(sizes, default=0))}", colour)
        for name, sizes, colour in curves
    ]
    if shows_room:
        shapes += _across(100 - y.percent(room_bytes), "limit")
        keys.append(_key(f"room under the limit: {format_size(room_bytes)}"))
    return _legend(keys) + _frame(shapes, None, y, "The live temporaries at each operation")


def strip(label: str, places: Sequence[int], count: int) -> str:
    """A row under `areas`, with a mark at some of its `count` operations."""
    columns = sorted({round(100 * (place + 0.5) / count, 1) for place in places})
    marks = "".join(f'<line x1="{x}%" x2="{x}%" y1="0" y2="100%"/>' for x in columns)
    drawing = f'<svg height="9" stroke="{BLUE}" stroke-width="3" aria-hidden="true">{marks}</svg>'
    return f'<div class="strip">{escape(label)}{drawing}</div>'


def bar(parts: Mapping[str, int], limit_bytes: int) -> str:
    total_bytes = sum(parts.values())
    shows_limit = limit_bytes < _FAR * total_bytes
    whole = max(1, total_bytes, limit_bytes * shows_limit) / 100
    starts = itertools.accumulate(parts.values(), initial=0)
    shapes, keys = '<rect width="100%" y="15%" height="70%" fill="#8882"/>', []
    for (name, size), start, colour in zip(parts.items(), starts, itertools.cycle(_PARTS)):
        place = f'x="{start / whole:.2f}%" width="{size / whole:.2f}%" y="15%" height="70%"'
        shapes += f'<rect {place} fill="{colour}"/>'
        keys += [_key(f"{name}: {format_size(size)}", colour)] * (size > 0)
    if shows_limit:
        x = f"{limit_bytes / whole:.2f}%"
        shapes += f'<line class="limit" x1="{x}" x2="{x}" y1="0" y2="100%"/>'
        keys.append(_key(f"limit: {format_size(limit_bytes)}"))
    drawing = f'<svg height="48" role="img" aria-label="The parts of the peak">{shapes}</svg>'
    return drawing + _legend(keys)


def scatter(points: Sequence[Point], marked: Point, titles: tuple[str, str], filled: bool) -> str:
    """If `filled`, all that lies below and to the left of a point is shaded."""
    xs, ys, _ = zip(*points, marked, strict=True)
    x, y = _number_axis(xs), _number_axis(ys)
    shapes = ""
    if filled and points:
        outline, left = [(0.0, 0.0)], 0.0
        for right, height in sorted((x.percent(at), y.percent(up)) for at, up, _ in points):
            outline += [(left, height), (left := right, height)]
        shapes += _area([*outline, (left, 0)], BLUE)
    labelled: list[tuple[float, float]] = []
    for (at, up, label), colour in [*((point, BLUE) for point in points), (marked, ORANGE)]:
        left, top = x.percent(at), 100 - y.percent(up)
        shapes += f'<circle cx="{left:.1f}%" cy="{top:.1f}%" r="5" fill="{colour}"/>'
        crowded = any(abs(left - a) < 25 and abs(top - b) < 6 for a, b in labelled)
        if colour == BLUE and not crowded:
            labelled.append((left, top))
            anchor = "start" if left < 75 else "middle"
            place = f'x="{left:.1f}%" y="{top:.1f}%" dy="-9" text-anchor="{anchor}"'
            shapes += f"<text {place}>{escape(label)}</text>"
    across, upwards = map(escape, titles)
    keys = _legend([f"<span>{upwards}</span>", _key(marked[2], ORANGE)])
    plot = _frame(shapes, x, y, f"{upwards} against {across}")
    return f'{keys}{plot}<div class="across">{across}</div>'


def _frame(shapes: str, x: _Axis | None, y: _Axis, title: str) -> str:
    rules = ""
    for value, text in y.ticks.items():
        top = 100 - y.percent(value)
        rules += _across(top, "rule")
        rules += f'<text x="-6" y="{top:.1f}%" dy="4" text-anchor="end">{text}</text>'
    lefts = {f"{x.percent(value):.1f}%": text for value, text in x.ticks.items()} if x else {}
    for left, text in lefts.items():
        rules += f'<line class="rule" x1="{left}" x2="{left}" y1="0" y2="100%"/>'
        rules += f'<text x="{left}" y="100%" dy="17" text-anchor="middle">{text}</text>'
    size = 240 if x else 170
    drawing = f'<svg height="{size}" role="img" aria-label="{title}">{rules}{shapes}</svg>'
    return f'<div class="plot">{drawing}</div>'


def _across(top: float, kind: str) -> str:
    return f'<line class="{kind}" x1="0" x2="100%" y1="{top:.1f}%" y2="{top:.1f}%"/>'


def _area(outline: Sequence[tuple[float, float]], colour: str) -> str:
    points = " ".join(f"{x:.2f},{100 - y:.1f}" for x, y in outline)
    return (
        '<svg viewBox="0 0 100 100" preserveAspectRatio="none">'
        f'<polygon points="{points}" fill="{colour}" stroke="{colour}"/></svg>'
    )


def _outline(sizes: Sequence[int], y: _Axis) -> list[tuple[float, float]]:
    """Where operations share a column the largest is drawn, so that no peak is lost."""
    stride, outline = math.ceil(len(sizes) / _COLUMNS) or 1, [(0.0, 0.0)]
    for start in range(0, len(sizes), stride):
        height = y.percent(max(sizes[start : start + stride]))
        outline += [(min(100, 100 * at / len(sizes)), height) for at in (start, start + stride)]
    return [*outline, (100, 0)]


def _legend(keys: Sequence[str]) -> str:
    return f'<div class="keys">{"".join(keys)}</div>'


def _key(text: str, colour: str | None = None) -> str:
    """With no colour, it is that of the dashed line."""
    style = f"background: {colour}" if colour else "height: .35em; border-top: 2px dashed"
    return f'<span><i style="{style}"></i>{escape(text)}</span>'


def _size_axis(top_bytes: int) -> _Axis:
    units = (("GiB", GIB), ("MiB", MIB), ("KiB", 1024))
    name, unit = next(each for each in units if top_bytes >= 2 * each[1] or each[1] == 1024)
    ticks = {unit * tick: f"{tick:,g} {name}" for tick in _round_numbers(0, top_bytes / unit)}
    return _Axis(0, 1.04 * top_bytes, ticks)


def _number_axis(values: Sequence[float]) -> _Axis:
    """It leaves room around the outermost points for their labels."""
    low, high = min(values), max(values)
    if low > 0 and high > _WIDE_RANGE * low:
        margin = (high / low) ** 0.12
        low, high = low / margin, high * margin
        powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
        ticks = {2.0**n: f"{2**n:,}" for n in powers[:: math.ceil(len(powers) / 6)] if n >= 0}
        return _Axis(low, high, ticks, logarithmic=True)
    margin = 0.15 * (high - low) or 0.5 * high or 1
    low, high = low - margin, high + margin
    whole = all(isinstance(value, int) for value in values)
    kept = (tick for tick in _round_numbers(low, high) if not whole or tick == round(tick))
    return _Axis(low, high, {tick: f"{tick:,g}" for tick in kept})


def _round_numbers(low: float, high: float) -> list[float]:
    """Two to five of them, evenly spaced."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= (high - low) / 5)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
