"""`index.html`: a run's curves, samples, plan and config. It loads nothing from the network."""

import math
import os
import shutil
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.backends.backend_svg  # noqa: F401  Loaded before memory is watched.
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from train.common._files import file_digest, published, replacing, write_text
from train.common._paths import without_paths
from train.common._sizes import format_size
from train.reports._html import svg, template
from train.reports._report import Report
from train.reports._subject import shown_values
from train.reports._words import describe_plan
from train.task._config import Config
from train.task._task import Evaluation, Rows
from train.workdir._history import History
from train.workdir._log import Curves

_SYSTEM_DEPTH = 2
"""The root, and folders such as /home."""
_COLUMNS = 3
_CELL_WIDTH, _CELL_HEIGHT, _PIXELS_AN_INCH = 336, 216, 96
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
    panels = _panels(history.steps.curves() | history.evaluations.curves())
    if panels:
        write_text(folder / "curves.svg", _plot(panels))
    cells = {
        ", ".join(panel): (at % _COLUMNS * _CELL_WIDTH, at // _COLUMNS * _CELL_HEIGHT)
        for at, panel in enumerate(panels)
    }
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
        notes=[*map(without_paths, notes), *describe_plan(report)],
        curves=cells,
        cell_size=(_CELL_WIDTH, _CELL_HEIGHT),
        config=shown_values(config),
    )


def write_gallery_page(folder: Path, step: int, evaluation: Evaluation) -> None:
    _write(folder, f"step {step}", evaluation, memory={})


def write_gallery(folder: Path, subtitle: str, rows: Rows) -> None:
    """Writes `folder/index.html` with one table, such as a prediction's results."""
    _write(folder, subtitle, Evaluation(samples=rows), memory={})


def _write(folder: Path, subtitle: str, evaluation: Evaluation, **sections: Any) -> None:
    def cell(value: str | Path) -> dict[str, str]:
        if isinstance(value, Path):
            return {"image": _link(value, folder)}
        return {"text": value}

    page = _TEMPLATE.render(
        name=published(folder.resolve()).name,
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


def _link(picture: Path, folder: Path) -> str:
    """Relative to the page. A picture is copied if the way to it would spell out its whole path."""
    start, goal = (published(Path(os.path.abspath(path))) for path in (folder, picture))
    shared = Path(os.path.commonpath([start, goal]))
    if shared != start and len(shared.parts) <= _SYSTEM_DEPTH and picture.is_file():
        name = Path("samples", file_digest(picture)[:16] + picture.suffix)
        with replacing(folder / name) as partial:
            shutil.copyfile(picture, partial)
        goal = start / name
    return urllib.parse.quote(os.fsencode(os.path.relpath(goal, start)))


def _panels(curves: Curves) -> list[Curves]:
    """A metric shares a plot with its `val_` twin, and the groups' learning rates share one."""
    panels: dict[str, Curves] = {}
    for name, points in curves.items():
        twin = "learning_rate" if name.startswith("learning_rate/") else name.removeprefix("val_")
        panels.setdefault(twin if twin in curves else name, {})[name] = points
    return sorted(panels.values(), key=lambda panel: "loss" not in panel)


def _plot(panels: Sequence[Curves]) -> str:
    """A grid of equal cells. The page cuts them apart, so that they wrap to its width."""
    columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
    figure = Figure(
        figsize=(columns * _CELL_WIDTH / _PIXELS_AN_INCH, rows * _CELL_HEIGHT / _PIXELS_AN_INCH)
    )
    last_step = max(points[-1][0] for panel in panels for points in panel.values())
    for index, panel in enumerate(panels):
        row, column = divmod(index, _COLUMNS)
        # A layout engine would draw everything twice, at every evaluation.
        corner = (column + 0.17) / columns, (rows - row - 0.8) / rows
        axes = figure.add_axes((*corner, 0.77 / columns, 0.66 / rows), xlim=(0, 1.04 * last_step))
        for name, points in panel.items():
            marker = "." if len(points) < 30 else ""
            axes.plot(*zip(*points, strict=True), linewidth=1, marker=marker, label=name)
        if len(panel) > 1:
            for text in axes.legend(fontsize=8, frameon=False, loc="upper right").get_texts():
                text.set_parse_math(False)
        if (title := next(iter(panel))) == "learning_rate":
            axes.update_datalim([(0, 0)])
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_xlabel("step", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter("{x:.4g}")
        axes.locator_params("y", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    return svg(figure)
