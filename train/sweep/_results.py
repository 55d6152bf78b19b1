"""The ranking of the trials, and its two files: `results.json` and `results.csv`."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train._files import write_json, write_text
from train.sweep._trial import Trial
from train.sweep._worker import FORMAT_VERSION

_HIGHER_IS_BETTER = re.compile(
    r"(^|[\W_])(acc|accuracy|auc|bleu|chrf|cider|f1|iou|map|meteor|precision|psnr|recall|reward"
    r"|rouge|score|ssim|top)([\W_\d]|$)",
    re.IGNORECASE,
)
_PLANNED = ("parameters", "limit_bytes", "peak_bytes", "unplanned_peak_bytes", "min_bytes")
_FACTS = ("steps", "seconds", *_PLANNED, "observed_peak_bytes")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Row:
    rank: int | None
    trial: Trial
    metrics: dict[str, float | None]
    facts: dict[str, float | None]


@dataclass(frozen=True)
class Results:
    metric: str
    direction: str
    rows: list[Row]
    """The best first, and then those without a rank."""

    @property
    def keys(self) -> list[str]:
        return list(self.rows[0].trial.values)

    @property
    def metrics(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row.metrics)
        return sorted(names, key=lambda name: name != self.metric)

    @property
    def ranked(self) -> list[Row]:
        return [row for row in self.rows if row.rank]


def rank(trials: Sequence[Trial], metric: str | None, direction: str | None) -> Results:
    """Without a `metric`, the first that the task's evaluation gives, or else the loss."""
    numbers = {trial: _numbers(trial) for trial in trials}
    if metric is None:
        last = (row for t in trials if numbers[t] for row in logged(t, "evaluations.jsonl"))
        metric = next((name for row in last for name in row if name != "step"), "loss")
    direction = direction or ("max" if _HIGHER_IS_BETTER.search(metric) else "min")
    scores = {t: score for t in trials if (score := numbers[t].get(metric)) is not None}
    order = sorted(scores, key=scores.__getitem__, reverse=direction == "max")
    rows = []
    for place, trial in enumerate([*order, *(t for t in trials if t not in scores)], start=1):
        found = numbers[trial]
        facts = {key: found.get(key, getattr(trial.state, key, None)) for key in _FACTS}
        metrics = {name: v for name, v in found.items() if name == metric or _is_metric(name)}
        rows.append(Row(place if trial in scores else None, trial, metrics, facts))
    return Results(metric, direction, rows)


def logged(trial: Trial, name: str) -> Iterator[dict[str, float]]:
    """The rows of one of a finished trial's logs."""
    if (file := trial.workdir / name).exists():
        with file.open() as lines:
            yield from (json.loads(line) for line in lines if line.endswith("\n"))


def write_results(root: Path, results: Results) -> None:
    trials = [
        {**_head(row), "values": row.trial.values, "metrics": row.metrics, **_tail(row)}
        for row in results.rows
    ]
    ranking = {"metric": results.metric, "direction": results.direction, "trials": trials}
    write_json(root / "results.json", {"format_version": FORMAT_VERSION, **ranking})

    head, tail = _head(results.rows[0]), _tail(results.rows[0])
    metrics = [name for name in results.metrics if name not in head | tail]
    taken = {*head, *metrics, *tail}
    keys = [f"config.{key}" if key in taken else key for key in results.keys]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, [*head, *keys, *metrics, *tail]))
    for row in results.rows:
        middle = [*row.trial.values.values(), *map(row.metrics.get, metrics)]
        writer.writerow(map(_cell, [*_head(row).values(), *middle, *_tail(row).values()]))
    write_text(root / "results.csv", text.getvalue())


def _numbers(trial: Trial) -> dict[str, float | None]:
    """A finished trial's summary. JSON has no NaN, and a NaN has no rank."""
    summary = trial.summary() if trial.state.status == "finished" else None
    if summary is None:
        return {}
    return {
        name: value if math.isfinite(value) else None
        for name, value in {"seconds": trial.state.seconds, **summary}.items()
        if isinstance(value, int | float)
    }


def _is_metric(name: str) -> bool:
    others = (*_FACTS, "format_version", "examples", "devices", "data_wait_fraction")
    return name not in others and not name.endswith("_bytes")


def _head(row: Row) -> dict[str, Any]:
    return {"rank": row.rank, "trial": row.trial.name, "status": row.trial.state.status}


def _tail(row: Row) -> dict[str, Any]:
    trial = row.trial
    workdir = str(trial.workdir.relative_to(trial.root)) if trial.workdir.exists() else None
    return row.facts | {"workdir": workdir, "log": trial.state.log, "error": trial.state.error}


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless a quote comes first."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", value) else value
