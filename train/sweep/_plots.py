"""The plots of the sweep's page, as SVG."""

import functools
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from train.common._paths import without_paths
from train.common._sizes import MIB
from train.reports._html import PLOT_STYLE, data_url
from train.sweep._logs import EVALUATIONS, STEPS, logged
from train.sweep._results import Results, Setting
from train.sweep._trial import Trial, label

_COLUMNS = 3
_CURVES = 10
_POINTS = 100
_BARS = 40
_LABEL_LENGTH = 24
_LEGEND_WIDTH = 64


def plots(results: Results) -> dict[str, str]:
    """Data URLs, by title."""
    with matplotlib.rc_context(PLOT_STYLE):
        figures = {}
        if results.ranked:
            figures[
                "Curves" if len(results.ranked) <= _CURVES else f"Curves of the best {_CURVES}"
            ] = _curves(results)
        if results.ranked and results.ranked[0].values:
            figures[f"{results.metric} by key"] = _by_key(results)
        if any(row.facts["peak_bytes"] for row in results.rows):
            figures["Memory per device"] = _memory(results)
        return {title: data_url(figure) for title, figure in figures.items()}


def _by_key(results: Results) -> Figure:
    """Each setting's mean, with a line through its repeats. The colours are those of the curves."""
    # In the order of their ranks, settings that stand side by side would look like a trend.
    ranked = sorted(results.ranked, key=lambda setting: min(r.trial.name for r in setting.rows))
    best, keys = ranked.index(results.ranked[0]), list(ranked[0].values)
    columns, rows = min(len(keys), _COLUMNS), math.ceil(len(keys) / _COLUMNS)
    figure = Figure(figsize=(10, 2.8 * rows))
    colours, means = [_colour(setting) for setting in ranked], [s.mean for s in ranked]
    for index, key in enumerate(keys, start=1):
        axes: Any = figure.add_subplot(rows, columns, index, xlabel=key, ylabel=results.metric)
        places = _places(axes, [setting.values[key] for setting in ranked])
        if results.has_repeats:
            lowest, highest = ([end(s.scores) for s in ranked] for end in (min, max))
            axes.vlines(places, lowest, highest, colours, lw=1)
            seeds = [
                (x, y, c) for x, s, c in zip(places, ranked, colours, strict=True) for y in s.scores
            ]
            xs, ys, shades = zip(*seeds, strict=True)
            axes.scatter(xs, ys, 50, shades, marker="_", lw=1, label="one seed")
        axes.scatter(places, means, 36, colours, label="mean" * results.has_repeats)
        axes.scatter(places[best], means[best], 240, colours[best], marker="*", label="best")
    legend = figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    for handle in filter(None, legend.legend_handles):
        handle.set(color="0.3")
    return figure


def _colour(setting: Setting) -> str:
    return f"C{setting.rank - 1}" if setting.rank and setting.rank <= _CURVES else "0.7"


def _places(axes: Axes, values: Sequence[Any]) -> Sequence[float]:
    """Sets up the x axis: a tick for each of a few values or of any words, or else a scale."""
    numeric = all(type(value) in (int, float) for value in values)
    if numeric and len(set(values)) > 6:
        if min(values) > 0 and max(values) > 20 * min(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        return values
    names = list(dict.fromkeys(map(str, sorted(values, key=None if numeric else _by_digits))))
    axes.set_xticks(range(len(names)), [without_paths(name)[-_LABEL_LENGTH:] for name in names])
    axes.tick_params("x", labelrotation=30 if sum(map(len, names)) > 36 else 0)
    axes.set_xlim(-0.5, len(names) - 0.5)
    ticks = np.array([names.index(str(value)) for value in values], float)
    for shared in [
        ticks == tick for tick in range(len(names))
    ]:  # Side by side, so that none hides.
        count = shared.sum()
        ticks[shared] += (np.arange(count) - (count - 1) / 2) * min(0.08, 0.6 / count)
    return list(ticks)


def _by_digits(value: Any) -> tuple[int, str]:
    return len(str(value)), str(value)


def _curves(results: Results) -> Figure:
    """The ranked metric, unless it is one that has no history, and the training loss."""
    best = results.ranked[:_CURVES]
    logs = {"loss": STEPS}
    for log in (EVALUATIONS, STEPS):
        if any(results.metric in row for row in logged(best[0].rows[0].trial, log)):
            logs = {results.metric: log} | {k: v for k, v in logs.items() if k != results.metric}
            break
    labels = [_legend_label(setting) for setting in best]
    lines = sum(text.count("\n") + 1 for text in labels)
    figure = Figure(figsize=(10, 3.3 + 0.1 * lines))
    for index, (name, log) in enumerate(logs.items(), start=1):
        title = "training loss" if (name, log) == ("loss", STEPS) else name
        axes = figure.add_subplot(1, len(logs), index, xlabel="step", ylabel=title)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        for setting, text in zip(best, labels, strict=True):
            repeats = [_history(row.trial, name, log) for row in setting.ranked]
            style: Any = {"color": _colour(setting), "zorder": 2 + 1 / (setting.rank or 1)}
            for points in repeats if len(repeats) > 1 and index == 1 else ():
                _draw(axes, points, lw=0.6, alpha=0.35, markersize=3, **style)
            _draw(axes, _mean(repeats), lw=1.6, label=text, **style)
        if log == EVALUATIONS and len(_history(best[0].rows[0].trial, name, log)) == 1:
            axes.set_title("One evaluation so far. A lower eval_every gives curves.", fontsize=9)
    note = "Means over seeds. Thin lines are single seeds." if results.has_repeats else None
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, title=note
    )
    return figure


def _legend_label(setting: Setting) -> str:
    values = without_paths(label(setting.values)) or "all seeds"
    return textwrap.fill(f"{setting.rank}. {values}", _LEGEND_WIDTH, max_lines=3)


def _history(trial: Trial, name: str, log: str) -> np.ndarray:
    """Rows of a step and a value."""
    rows = ((row["step"], row[name]) for row in logged(trial, log) if name in row)
    return np.fromiter(rows, np.dtype((float, 2)))


def _mean(repeats: Sequence[np.ndarray]) -> np.ndarray:
    """At the steps that all have. Where one stopped early, a mean of the rest would jump."""
    steps = functools.reduce(np.intersect1d, (points[:, 0] for points in repeats))
    values = [points[np.searchsorted(points[:, 0], steps), 1] for points in repeats]
    return np.stack([steps, np.mean(values, 0)], axis=1)


def _draw(axes: Axes, points: np.ndarray, **style: Any) -> None:
    parts = np.array_split(points, min(len(points), _POINTS)) if len(points) else []
    steps, means = np.reshape([part.mean(0) for part in parts], (-1, 2)).T
    axes.plot(steps, means, "-" if len(steps) > 30 else ".-", **style)


def _memory(results: Results) -> Figure:
    """Of one repeat of each setting."""
    planned_rows = ([row for row in s.rows if row.facts["peak_bytes"]] for s in results.settings)
    rows = [repeats[0] for repeats in planned_rows if repeats][:_BARS]
    planned, observed, limits = (
        np.array([row.facts[key] for row in rows], float) / MIB
        for key in ("peak_bytes", "observed_peak_bytes", "limit_bytes")
    )
    figure = Figure(figsize=(10, 2.8))
    axes, places = figure.add_subplot(xlabel="trial", ylabel="MiB"), np.arange(len(rows))
    axes.bar(places - 0.2, planned, 0.4, label="planned peak")
    if np.isfinite(observed).any():
        axes.bar(places + 0.2, observed, 0.4, label="observed peak")
    # A limit far above every peak would flatten the bars.
    if (near := limits <= 3 * planned.max()).any():
        axes.hlines(limits[near], places[near] - 0.45, places[near] + 0.45, "k", label="limit")
    axes.set_xticks(places, [row.trial.name for row in rows], rotation=90 * (len(rows) > 20))
    figure.legend(loc="outside right upper")
    return figure
