"""A benchmark's rows as JSON, and as a plot of memory against time."""

import json
import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

MIB = 2**20
_OURS, _THEIRS = "#1f6fb4", "#d9541e"
_MARKERS = "os^Dv"
_COLUMNS = 3


def save(rows: list[dict[str, Any]], file: Path | None, picture: Path | None) -> None:
    if file:
        file.write_text(json.dumps({"format_version": 2, "rows": rows}, indent=2))
    if picture:
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            _plot(rows).savefig(picture)


def _plot(rows: list[dict[str, Any]]) -> Figure:
    """A panel for each subject. snugfit's plans are joined by a line, from limit to limit."""
    subjects = list(dict.fromkeys(row["subject"] for row in rows))
    others = list(dict.fromkeys(row["contender"] for row in rows if "planned_bytes" not in row))
    lines = math.ceil(len(subjects) / _COLUMNS)
    figure, legend = Figure(figsize=(9, 0.8 + 2.3 * lines), layout="constrained"), {}
    for place, subject in enumerate(subjects, start=1):
        axes = figure.add_subplot(lines, _COLUMNS, place, title=subject)
        series: dict[str, list[tuple[float, float]]] = {}
        for row in (row for row in rows if row["subject"] == subject):
            name = row["contender"] if row["contender"] in others else "snugfit"
            series.setdefault(name, []).append((row["observed_bytes"] / MIB, 1000 * row["seconds"]))
        for name, points in series.items():
            style = (_THEIRS, _MARKERS[1 + others.index(name)]) if name in others else (_OURS, "o")
            sizes, times = zip(*sorted(points), strict=True)
            (legend[name],) = axes.plot(sizes, times, color=style[0], marker=style[1])
        axes.set_xlim(0, 1.1 * axes.get_xlim()[1])
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
    figure.supxlabel("observed peak, MiB")
    figure.supylabel("ms a step")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False)
    return figure
