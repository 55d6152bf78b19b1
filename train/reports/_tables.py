"""The report's tables as text, for the terminal and the page. The first row holds the titles."""

from train.common._sizes import format_size
from train.reports._findings import Advice, Peak
from train.reports._report import Report

Cells = list[list[str]]

_PARTS = ["state", "batches", "temporary", "allowance", "peak"]
FIGURES = {*_PARTS, "size", "of the limit", "time", "smallest limit", "saves"}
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


def breakdown(report: Report, *, bars: bool = False) -> Cells:
    assert report.peak is not None
    rows = [["part", "size", "of the limit", *[""] * bars]]
    for name, size in (parts(report.peak) | {"peak": report.peak_bytes}).items():
        bar = _bar(size / report.peak_bytes)
        rows.append([name, format_size(size), f"{size / report.limit_bytes:,.0%}", *[bar] * bars])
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


def savings(advice: Advice) -> Cells:
    rows = [["flag", "smallest limit", "saves"]]
    for saving in advice.savings:
        saved = format_size(saving.saved_bytes) if saving.saved_bytes > 0 else "nothing"
        rows.append([saving.flag, format_size(saving.smallest_limit_bytes), saved])
    return rows


def _bar(share: float) -> str:
    return "#" * round(_BAR_WIDTH * share)
