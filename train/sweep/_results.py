"""The ranking of the trials."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from train.common._errors import InputError
from train.sweep._comparison import Meaning, Source, objections
from train.sweep._trial import Trial
from train.task._config import suggest

_HIGHER_IS_BETTER = re.compile(
    r"(^|[\W_])(acc|accuracy|auc|bleu|chrf|cider|f1|iou|map|meteor|precision|psnr|recall|reward"
    r"|rouge|score|ssim|top)([\W_\d]|$)",
    re.IGNORECASE,
)
_OTHER_SPLIT = re.compile(r"(train|training|test)[\W_]")
_PLANNED = ("parameters", "limit_bytes", "peak_bytes", "unplanned_peak_bytes", "min_bytes")
_FACTS = ("steps", "seconds", *_PLANNED, "observed_peak_bytes")


@dataclass(frozen=True)
class Row:
    rank: int | None
    trial: Trial
    metrics: dict[str, float | None]
    facts: dict[str, float | None]
    unranked: str | None
    """Why a finished trial's score does not compare with the others."""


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


def rank(
    trials: Sequence[Trial], metric: str | None, direction: str | None, meaning: Meaning
) -> Results:
    """Without a `metric`, the first that the evaluation gives on validation data, or the loss."""
    numbers = {trial: _numbers(trial) for trial in trials}
    reasons = {}
    if metric is None:
        reasons = {t: reason for t in trials if numbers[t] and (reason := _not_validated(t))}
        names = [name for t in trials if numbers[t] for name in _first_row(t, "evaluations.jsonl")]
        metric = min(names, key=lambda name: bool(_OTHER_SPLIT.match(name)), default="loss")
    direction = direction or ("max" if _HIGHER_IS_BETTER.search(metric) else "min")
    scores = {t: score for t in trials if (score := numbers[t].get(metric)) is not None}
    rivals = [trial for trial in scores if trial not in reasons]
    reasons |= objections(rivals, metric, _source(metric, rivals), meaning)
    scores = {trial: score for trial, score in scores.items() if trial not in reasons}
    order = sorted(scores, key=scores.__getitem__, reverse=direction == "max")
    rows = []
    for place, trial in enumerate([*order, *(t for t in trials if t not in scores)], start=1):
        found = numbers[trial]
        facts = {key: found.get(key, getattr(trial.state, key, None)) for key in _FACTS}
        metrics = {name: v for name, v in found.items() if name == metric or _is_metric(name)}
        rows.append(
            Row(place if trial in scores else None, trial, metrics, facts, reasons.get(trial))
        )
    return Results(metric, direction, rows)


def logged(trial: Trial, name: str) -> Iterator[dict[str, float]]:
    """The rows of one of a trial's logs. A crash can leave half a line, or one of zeros."""
    if (file := trial.workdir / name).exists():
        with file.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    if line.endswith(b"\n") and "not_finite" not in (row := json.loads(line)):
                        yield row


def check_metric(trials: Sequence[Trial], metric: str | None) -> bool:
    """Raises InputError once it is clear that the trials cannot be ranked. True if they can."""
    if metric is not None and (not _is_metric(metric) or metric == "skipped_steps"):
        return True
    evaluated = [trial for trial in trials if _first_row(trial, "evaluations.jsonl")]
    if metric is None:
        for trial in trials:
            if reason := _not_validated(trial):
                raise InputError(f"{trial} cannot be ranked. {reason}")
        return bool(evaluated)
    names: set[str] = set()
    for trial in evaluated:
        names.update(_first_row(trial, "evaluations.jsonl"), _first_row(trial, "metrics.jsonl"))
        names.update(_numbers(trial))
    if metric in names or not evaluated:
        return metric in names
    # A switch, a name or a zero can add or drop a term of the loss. Other numbers cannot.
    kinds = {_kind(trial) for trial in trials if trial.state.status in ("planned", "running")}
    if kinds <= set(map(_kind, evaluated)):
        raise InputError(
            f"No trial has the metric {metric!r}. {suggest(metric, filter(_is_metric, names))} "
            "Repeat the command with another --metric, or with none; what was trained is kept."
        )
    return False


def _not_validated(trial: Trial) -> str | None:
    """Why its scores choose nothing unless the user names one."""
    scored_on = trial.survey.scored_on if trial.survey else "validation"
    outright = "To rank by such a score all the same, name it with --metric."
    if scored_on == "test":
        return (
            "Its validate_on_test makes it score the test split, which must decide nothing. Start "
            f"a sweep with --config.validate_on_test=false, to hold out training data. {outright}"
        )
    if scored_on == "train":
        keys = trial.survey.recipe.config if trial.survey else {}
        counts = (key for key in keys if key.startswith("validation_") and keys[key] == 0)
        remedy = next((f"set --config.{key} above 0" for key in counts), "add training examples")
        return (
            "It has no validation examples, and a training score rewards memorising. Give the "
            f"data a validation split, or {remedy} so that some are held out. {outright}"
        )
    names = _first_row(trial, "evaluations.jsonl")
    if names and all(map(_OTHER_SPLIT.match, names)):
        return f"Its task scores no validation data, but only {', '.join(names)}. {outright}"
    return None


def _kind(trial: Trial) -> str:
    values = trial.values.values()
    return repr([value > 0 if type(value) in (int, float) else value for value in values])


def _first_row(trial: Trial, log: str) -> list[str]:
    return [name for name in next(logged(trial, log), {}) if name != "step"]


def _source(metric: str, trials: Sequence[Trial]) -> Source:
    if not _is_metric(metric):
        return "resources"
    evaluated = any(metric in _first_row(trial, "evaluations.jsonl") for trial in trials)
    return "evaluation" if evaluated else "training"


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
