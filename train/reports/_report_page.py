"""`report --html`: the whole report as one file, which loads nothing."""

import itertools
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from train.common._sizes import GIB, MIB, format_size
from train.reports import _tables as tables
from train.reports import _words as words
from train.reports._findings import Advice, Peak
from train.reports._html import PLOT_STYLE, data_url, template
from train.reports._report import Report

_COLOURS = ["#2b5d9b", "#7fa8d9", "#d1603d", "#f0b35b", "#4c9a6a", "#8d7fb3", "#b8bcc4"]
_FAR = 3
"""A limit this many times the largest figure is left out of a plot, which it would flatten."""


def report_page(name: str, report: Report) -> str:
    peak, advice = report.peak, report.advice
    assert peak is not None
    assert advice is not None
    with matplotlib.rc_context(PLOT_STYLE):
        stack = data_url(_stack(report, peak))
        curve = data_url(_curve(report, advice)) if advice.trade_offs else None
    figures = {
        "limit": report.limit_bytes,
        "planned peak": report.peak_bytes,
        "unplanned": report.unplanned_peak_bytes,
        "smallest limit": advice.smallest_limit_bytes,
        "observed peak": report.observed_peak_bytes,
    }
    return template("report").render(
        name=Path(name).name,
        report=report,
        figures={title: format_size(size) for title, size in figures.items() if size},
        words=words,
        tables=tables,
        stack=stack,
        curve=curve,
    )


def _stack(report: Report, peak: Peak) -> Figure:
    figure, (unit, scale) = Figure(figsize=(10, 1.5)), _unit(report.peak_bytes)
    axes, parts = figure.add_subplot(xlabel=unit, yticks=[]), tables.parts(peak)
    starts = itertools.accumulate(parts.values(), initial=0)
    for (name, size), start, colour in zip(parts.items(), starts, _COLOURS, strict=False):
        axes.barh(0, size / scale, left=start / scale, color=colour, label=name)
    if report.limit_bytes < _FAR * report.peak_bytes:
        axes.axvline(report.limit_bytes / scale, color="k", linestyle="--", label="limit")
    axes.spines["left"].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(parts) + 1)
    return figure


def _curve(report: Report, advice: Advice) -> Figure:
    plans = advice.trade_offs
    sizes = [plan.peak_bytes for plan in plans]
    figure, (unit, scale) = Figure(figsize=(10, 3.2)), _unit(max(sizes))
    axes = figure.add_subplot(
        xlabel="estimated step time, over the unplanned step's", ylabel=f"compiled peak ({unit})"
    )
    times = [plan.relative_time for plan in plans]
    axes.plot(times, [size / scale for size in sizes], "o", color=_COLOURS[0], label="plans")
    for plan in (plan for plan in plans if plan.chosen):
        place = plan.relative_time, plan.peak_bytes / scale
        axes.plot(*place, "*", markersize=16, color=_COLOURS[2], label="chosen")
    if report.limit_bytes < _FAR * max(sizes):
        axes.axhline(report.limit_bytes / scale, color="k", linestyle="--", label="limit")
    if max(sizes) > 10 * min(sizes):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    figure.legend(loc="outside right upper")
    return figure


def _unit(size_bytes: int) -> tuple[str, int]:
    return ("MiB", MIB) if size_bytes < 10 * GIB else ("GiB", GIB)
