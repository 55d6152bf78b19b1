"""`index.html`: a run's curves, samples, plan and config. It loads nothing from the network."""

import math
import os
import shutil
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.backends.backend_svg  # noqa: F401  Loaded before memory is watched.
from matplotlib.figure import Figure

from train.common._files import file_digest, published, replacing, write_text
from train.common._paths import is_absolute, without_paths
from train.common._sizes import format_size
from train.reports._html import svg, template
from train.reports._report import Report
from train.reports._words import describe_plan
from train.task._config import Config, config_values
from train.task._task import Evaluation, Rows
from train.workdir._history import History

_SYSTEM_DEPTH = 2
"""The root, and folders such as /home."""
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
    curves = history.steps.curves() | history.evaluations.curves()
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
        notes=[*map(without_paths, notes), *describe_plan(report)],
        curves=bool(curves),
        config={key: _shown(value) for key, value in config_values(config).items()},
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


def _shown(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_shown, value))
    if isinstance(value, dict):
        return {_shown(key): _shown(item) for key, item in value.items()}
    return without_paths(Path(value).name) if is_absolute(value) else value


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
