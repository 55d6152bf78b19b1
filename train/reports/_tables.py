"""The report's tables as text, for the terminal and the page. The first row holds the titles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from train.common._sizes import format_size
from train.reports._findings import Advice, Job, Peak, Saving

if TYPE_CHECKING:
    from train.reports._report import Report

Cells = list[list[str]]

_PARTS = ["state", "batches", "temporary", "allowance", "peak"]
FIGURES = {*_PARTS, "size", "of the limit", "time", "smallest limit", "saves", "estimated slowdown"}
"""The titles of the columns that hold numbers."""
_BAR_WIDTH = 32


def programs(report: Report) -> Cells:
    rows = [["program", *_PARTS]]
    for p in report.programs:
        parts = (p.state_bytes, p.batch_bytes, p.temporary_bytes, p.allowance_bytes, p.peak_bytes)
        rows.append([p.name, *map(format_size, parts)])
    return rows


def parts(peak: Peak) -> dict[str, int]:
    names = {"optimizer": "optimiser", "other": "copies and gaps"}
    return {names.get(part, part): size for part, size in peak.breakdown._asdict().items()}


def breakdown(report: Report) -> Cells:
    assert report.peak is not None
    rows = [["part", "size", "of the limit", ""]]
    for name, size in (parts(report.peak) | {"peak": report.peak_bytes}).items():
        bar = _bar(size / report.peak_bytes)
        rows.append([name, format_size(size), f"{size / report.limit_bytes:,.0%}", bar])
    return rows


def buffers(peak: Peak) -> Cells:
    return [
        ["size", "shape", "kind", "operation", "layer", "source"],
        *(
            [format_size(b.size_bytes), b.shape, b.kind, b.operation, b.layer, b.source]
            for b in peak.buffers
        ),
    ]


def trade_offs(report: Report, *, bars: bool = False) -> Cells:
    assert report.advice is not None
    plans = report.advice.trade_offs
    most = max(plan.peak_bytes for plan in plans)
    rows = [["time", "peak", *[""] * bars, "levers"]]
    for plan in plans:
        levers = plan.levers + " (chosen)" * plan.chosen
        bar = _bar(plan.peak_bytes / most / 2)
        time = f"{plan.relative_time:.2f} x"
        rows.append([time, format_size(plan.peak_bytes), *[bar] * bars, levers])
    return rows


def frontier(advice: Advice) -> Cells:
    keys = [key for key in (advice.size_key, "batch_size") if key]
    rows = [[*keys, "peak", "estimated slowdown"]]
    for job in advice.frontier:
        sizes = [_value(job, key) for key in keys]
        rows.append([*sizes, format_size(job.peak_bytes), f"{job.slowdown:.1f} x"])
    return rows


def savings(advice: Advice) -> Cells:
    rows = [["flag", "allows", "smallest limit", "saves"]]
    for saving in advice.savings:
        sizes = ["", ""]
        if saving.smallest_limit_bytes and saving.saved_bytes is not None:
            saved = format_size(saving.saved_bytes) if saving.saved_bytes > 0 else "nothing"
            sizes = [format_size(saving.smallest_limit_bytes), saved]
        rows.append([saving.flag, _allowed(saving, advice), *sizes])
    return rows


def _allowed(saving: Saving, advice: Advice) -> str:
    if not (key := saving.grown_key):
        return ""
    without = f", up from {before}" if (before := advice.largest.get(key)) else ""
    if job := saving.job:
        return f"{key} {_value(job, key)}{without}"
    more = f"{key} {saving.estimated}{without}" if saving.estimated else f"no larger {key}"
    return f"{more} (estimated)"


def _value(job: Job, key: str) -> str:
    value = job.batch_size if key == "batch_size" else job.size
    return f"{value} or more" if job.at_bound == key else str(value)


def _bar(share: float) -> str:
    return "#" * round(_BAR_WIDTH * share)
