"""A report as HTML, with a plot of the live memory before and after planning."""

import math
from html import escape

from snugfit._report_figures import Figures
from snugfit._report_text import Table, tables, verdict
from snugfit._sizes import format_size

_WIDTH, _HEIGHT, _MARGIN = 640, 200, 24
_BEFORE, _AFTER = "#d55e00", "#0072b2"


def page(report: Figures) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f"<title>{escape(report.name)}: memory</title></head>\n"
        '<body style="font-family: sans-serif; max-width: 60em; margin: 2em auto">\n'
        f"{fragment(report)}\n</body></html>\n"
    )


def fragment(report: Figures) -> str:
    plot = _plot(report.unplanned_live_bytes, report.live_bytes)
    heading = f"<p><strong>{escape(verdict(report))}</strong></p>"
    return "\n".join(["<div>", heading, plot, *map(_table, tables(report)), "</div>"])


def _table(table: Table) -> str:
    def cell(column: int, text: str) -> str:
        side = "right; white-space: nowrap" if table.sized and column == 0 else "left"
        return f'<td style="padding: 0 .6em; text-align: {side}">{escape(text)}</td>'

    rows = ("".join(cell(*each) for each in enumerate(row)) for row in table.rows)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<h4>{escape(table.title)}</h4><table>{body}</table>"


def _plot(before: list[int], after: list[int]) -> str:
    """Both curves span the whole step, though the planned one has other operations."""
    top_bytes = max([1, *before, *after])
    curves = [("as written", before, _BEFORE, 0), ("planned", after, _AFTER, _WIDTH // 2)]
    shapes = [
        f'<polygon points="{_outline(sizes, top_bytes)}" fill="{colour}" fill-opacity=".35" '
        f'stroke="{colour}"/><text x="{left}" y="14" fill="{colour}">'
        f"{label}: up to {format_size(max(sizes, default=0))}</text>"
        for label, sizes, colour, left in curves
    ]
    caption = "Estimated temporaries, from the first operation to the last"
    height = _HEIGHT + 2 * _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" font-size="13" style="max-width: 100%">{"".join(shapes)}'
        f'<text x="0" y="{height - 6}" fill="currentColor">{caption}</text></svg>'
    )


def _outline(sizes: list[int], top_bytes: int) -> str:
    """Where operations share a pixel the largest is drawn, so that no peak is lost."""
    stride = math.ceil(len(sizes) / _WIDTH) or 1
    columns = [max(sizes[i : i + stride]) for i in range(0, len(sizes), stride)]
    ground = _MARGIN + _HEIGHT
    points = [f"0,{ground}"]
    for i, size in enumerate(columns):
        y = ground - _HEIGHT * size / top_bytes
        points += [f"{_WIDTH * edge / len(columns):.1f},{y:.1f}" for edge in (i, i + 1)]
    return " ".join([*points, f"{_WIDTH},{ground}"])
