"""The plots of the sweep's page, as SVG."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from train.common._paths import without_paths
from train.common._sizes import MIB
from train.reports._html import PLOT_STYLE, data_url
from train.sweep._results import Results, logged

_COLUMNS = 3
_CURVES = 10
_POINTS = 300
_BARS = 40
_LABEL_LENGTH = 24


def plots(results: Results) -> dict[str, str]:
    """Data URLs, by title."""
    with matplotlib.rc_context(PLOT_STYLE):
        figures = {}
        if results.ranked:
            figures[f"{results.metric} by key"] = _by_key(results)
            figures["Curves of the best trials"] = _curves(results)
        if any(row.facts["peak_bytes"] for row in results.rows):
            figures["Memory per device"] = _memory(results)
        return {title: data_url(figure) for title, figure in figures.items()}


def _by_key(results: Results) -> Figure:
    columns, rows = min(len(results.keys), _COLUMNS), math.ceil(len(results.keys) / _COLUMNS)
    figure = Figure(figsize=(10, 2.8 * rows))
    scores: Any = [row.metrics[results.metric] for row in results.ranked]
    for index, key in enumerate(results.keys, start=1):
        axes = figure.add_subplot(rows, columns, index)
        places = _places(axes, [row.trial.values[key] for row in results.ranked])
        axes.plot(places, scores, "o", alpha=0.6)
        axes.plot(places[0], scores[0], "*", markersize=14, label="best")
        axes.set(xlabel=key, ylabel=results.metric)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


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
    return [names.index(str(value)) for value in values]


def _by_digits(value: Any) -> tuple[int, str]:
    return len(str(value)), str(value)


def _curves(results: Results) -> Figure:
    figure = Figure(figsize=(10, 3.2))
    best = [row.trial for row in results.ranked[:_CURVES]]
    logs = {"loss": "metrics.jsonl"}
    if sum(results.metric in row for row in logged(best[0], "evaluations.jsonl")) > 1:
        logs[results.metric] = "evaluations.jsonl"
    for index, (name, log) in enumerate(logs.items(), start=1):
        axes = figure.add_subplot(1, len(logs), index, xlabel="step", ylabel=name)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        for trial in best:
            rows = ((row["step"], row[name]) for row in logged(trial, log) if name in row)
            points = np.fromiter(rows, np.dtype((float, 2)))
            parts = np.array_split(points, min(len(points), _POINTS)) if len(points) else []
            steps, means = np.reshape([part.mean(0) for part in parts], (-1, 2)).T
            axes.plot(steps, means, "-" if len(steps) > 30 else ".-", lw=1, label=trial.name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", title="trial")
    return figure


def _memory(results: Results) -> Figure:
    rows = [row for row in results.rows if row.facts["peak_bytes"]][:_BARS]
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
