"""A report in words and tables."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from snugfit._report_figures import Figures
from snugfit._search._obstacles import Obstacle
from snugfit._sizes import format_size
from snugfit._xla._buffers import Buffer
from snugfit._xla._cards import caveat

_ROWS = 8
"""How many arguments, buffers or obstacles are listed."""
_LEVER_ROWS = 20
_NOTABLE_SHARE = 0.01
_Sized = TypeVar("_Sized", Buffer, Obstacle)


class Table(NamedTuple):
    title: str
    rows: Sequence[tuple[str, ...]]
    columns: tuple[str, ...] = ("size",)
    """Their titles, which only a page shows. Sizes are aligned on the right."""


def text(report: Figures) -> str:
    return "\n\n".join([verdict(report), *map(_format, _tables(report))])


def verdict(report: Figures) -> str:
    unplanned = f"Unplanned, it needs {format_size(report.unplanned_peak_bytes)}."
    if not report.fits:
        return f"{_needs(report)} {unplanned}{_caveat(report)}"
    sizes = f"{format_size(report.peak_bytes)} of {format_size(report.limit_bytes)}"
    return f"{report.name} fits: {sizes}{_where(report)}. {unplanned}{_caveat(report)}"


def _where(report: Figures) -> str:
    if report.devices > 1:
        return f" on each of {report.devices} x {report.device}"
    return "" if report.device == "cpu" else f" on {report.device}"


def _caveat(report: Figures) -> str:
    if report.compiled_only:
        return f"\n{caveat(report.peak_bytes)}"
    if report.device == "cpu":
        return "\nThese are a CPU's figures. A GPU's differ: add target=\"t4\" or another card."
    return ""


def _tables(report: Figures) -> list[Table]:
    buffers = [
        (format_size(buffer.size_bytes), buffer.shape, buffer.operation, buffer.source)
        for buffer in notable(report.buffers)[:_ROWS]
    ]
    levers = [(str(lever),) for lever in report.levers[:_LEVER_ROWS]]
    if (more := len(report.levers) - len(levers)) > 0:
        levers.append((f"and {more} more, in report.levers",))
    found = [
        _parts(report),
        arguments(report),
        Table("Largest temporaries at the peak", buffers),
        Table("Plan", levers or [("It runs as written.",)], columns=()),
        obstacles(report),
        _advice(report),
    ]
    return [table for table in found if table.rows]


def notable(values: Sequence[_Sized]) -> list[_Sized]:
    """Without those that are tiny beside the first, which is the largest."""
    return [each for each in values if each.size_bytes >= _NOTABLE_SHARE * values[0].size_bytes]


def refusal(report: Figures) -> str:
    """The message of a `DoesNotFitError`, which compiles nothing that the refusal did not."""
    if report.fixed_bytes > report.limit_bytes:
        opening = (
            f"{report.name} does not fit in {format_size(report.limit_bytes)}: its arguments, its "
            f"results and the memory set aside take {format_size(report.fixed_bytes)} before any "
            "temporary. The error's report.min_bytes is the smallest limit that fits."
        )
        found = [arguments(report), _advice(report)]
    else:
        opening = _needs(report)
        found = [_parts(report), obstacles(report), _advice(report)]
    return "\n\n".join([opening, *(_format(table) for table in found if table.rows)])


def _needs(report: Figures) -> str:
    limit, least = format_size(report.limit_bytes), format_size(report.peak_bytes)
    if limit == least:
        limit, least = f"{report.limit_bytes} bytes", f"{report.peak_bytes} bytes"
    opening = f"{report.name} does not fit in {limit}{_where(report)}."
    return f"{opening} The smallest limit that fits is {least}."


def _parts(report: Figures) -> Table:
    parts = report.parts | {"of the host's pinned memory, outside the limit": report.host_bytes}
    return Table("Peak", [(format_size(size), part) for part, size in parts.items() if size])


def arguments(report: Figures) -> Table:
    rows = []
    for argument in sorted(report.arguments, key=lambda each: -each.size_bytes)[:_ROWS]:
        reused = argument.overwritten_bytes
        share = "" if reused == argument.size_bytes else f"{format_size(reused)} "
        note = f"{share}overwritten by results" if reused else ""
        rows.append((format_size(argument.size_bytes), argument.name, note))
    return Table("Arguments", rows, ("size", "name", ""))


def obstacles(report: Figures) -> Table:
    rows = [
        (format_size(each.size_bytes), each.shape, each.source, each.reason)
        for each in notable(report.obstacles)[:_ROWS]
    ]
    return Table("What could not be split", rows, ("size", "shape", "source", "reason"))


def _advice(report: Figures) -> Table:
    return Table("What would help", [(str(each),) for each in report.advice], columns=())


def _format(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table.rows, strict=True)]
    lines = [table.title]
    for row in table.rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        if "size" in table.columns:
            cells[0] = row[0].rjust(max(widths[0], len("1000 MiB")))
        lines.append("  ".join(["", *cells]).rstrip())
    return "\n".join(lines)
