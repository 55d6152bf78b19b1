"""`index.html`: a run's curves, samples, plan and config. It loads nothing from the network."""

import math
import os
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.backends.backend_svg  # noqa: F401  Loaded before memory is watched.
from matplotlib.figure import Figure

from train._config import Config, config_values
from train._files import write_text
from train._history import History
from train._sizes import format_size
from train._task import Evaluation, Rows
from train.reports._html import svg, template
from train.reports._report import Report
from train.reports._words import describe_plan

_POINTS = 400
_COLUMNS = 3
_TEMPLATE = template("run")  # Compiled before memory is watched.


def write_run_page(
    folder: Path,
    *,
    step: int,
    config: Config,
    report: Report,
    observed_peak_bytes: int,
    history: History,
    evaluation: Evaluation,
    notes: Sequence[str],
) -> None:
    curves = _curves(history.steps, math.ceil(step / _POINTS)) | _curves(history.evaluations, 1)
    if curves:
        write_text(folder / "curves.svg", _plot(curves))
    memory = {
        "limit": format_size(report.limit_bytes),
        "planned peak": format_size(report.peak_bytes),
        "observed peak": format_size(observed_peak_bytes),
    }
    _write(
        folder,
        f"step {step}",
        evaluation,
        memory=memory,
        notes=[*notes, *describe_plan(report)],
        curves=bool(curves),
        config=config_values(config),
    )


def write_gallery_page(folder: Path, step: int, evaluation: Evaluation) -> None:
    _write(folder, f"step {step}", evaluation, memory={})


def write_gallery(folder: Path, subtitle: str, rows: Rows) -> None:
    """Writes `folder/index.html` with one table, such as a prediction's results."""
    _write(folder, subtitle, Evaluation(samples=rows), memory={})


def _write(folder: Path, subtitle: str, evaluation: Evaluation, **sections: Any) -> None:
    def cell(value: str | Path) -> dict[str, str]:
        if isinstance(value, Path):
            return {"image": urllib.parse.quote(os.fsencode(os.path.relpath(value, folder)))}
        return {"text": value}

    page = _TEMPLATE.render(
        name=folder.resolve().name,
        subtitle=subtitle,
        metrics=evaluation.metrics,
        tables={
            heading: [{title: cell(value) for title, value in row.items()} for row in rows]
            for heading, rows in {"Samples": evaluation.samples, **evaluation.tables}.items()
            if rows
        },
        **sections,
    )
    write_text(folder / "index.html", page)


def _curves(
    rows: Iterable[Mapping[str, float]], width: int
) -> dict[str, list[tuple[float, float]]]:
    """Each metric's mean over every `width` steps, in memory that does not grow with the run."""
    bins: dict[str, dict[float, tuple[float, float, int]]] = {}
    for row in rows:
        step = row["step"]
        for name, value in row.items():
            if name != "step":
                curve, place = bins.setdefault(name, {}), (step - 1) // width
                steps, total, count = curve.get(place, (0, 0, 0))
                curve[place] = (steps + step, total + value, count + 1)
    return {
        name: [(steps / count, total / count) for steps, total, count in curve.values()]
        for name, curve in bins.items()
    }


def _plot(curves: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    rows = math.ceil(len(curves) / _COLUMNS)
    figure = Figure(figsize=(3.4 * _COLUMNS, 2.2 * rows))
    # A layout engine would draw everything twice, at every evaluation.
    figure.subplots_adjust(0.07, 0.2 / rows, 0.98, 1 - 0.13 / rows, wspace=0.3, hspace=0.55)
    for index, (name, points) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, index)
        axes.plot(*zip(*points, strict=True), linewidth=1, marker="." if len(points) < 30 else "")
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
    return svg(figure)
