"""The ranking. Trials that differ only in their seed are repeats of one setting."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from train.sweep._comparison import Meaning, Source, objections
from train.sweep._defaults import default_direction, default_metric, not_validated
from train.sweep._logs import EVALUATIONS, FACTS, first_names, is_metric, last_numbers
from train.sweep._trial import Trial


@dataclass(frozen=True)
class Row:
    trial: Trial
    rank: int | None
    """Its setting's, if its score counts."""
    metrics: dict[str, float | None]
    facts: dict[str, float | None]
    unranked: str | None
    """Why a finished trial's score does not count."""


@dataclass(frozen=True)
class Setting:
    rank: int | None
    rows: list[Row]
    """Its repeats, the best first."""
    scores: list[float]
    """Those of the repeats that count."""

    @property
    def values(self) -> dict[str, Any]:
        return self.rows[0].trial.setting

    @property
    def ranked(self) -> list[Row]:
        return self.rows[: len(self.scores)]

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.scores) if self.scores else None

    @property
    def std(self) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None


@dataclass(frozen=True)
class Results:
    metric: str
    direction: str
    settings: list[Setting]
    """The best first, and then those without a rank."""
    at_best: bool
    """Whether the scores are those of the best weights, because a callback stopped a trial."""

    @property
    def rows(self) -> list[Row]:
        rows = [row for setting in self.settings for row in setting.rows]
        return sorted(rows, key=lambda row: not row.rank)

    @property
    def keys(self) -> list[str]:
        return list(self.settings[0].rows[0].trial.values)

    @property
    def metrics(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row.metrics)
        return sorted(names, key=lambda name: name != self.metric)

    @property
    def ranked(self) -> list[Setting]:
        return [setting for setting in self.settings if setting.rank]

    @property
    def has_repeats(self) -> bool:
        return any(len(setting.rows) > 1 for setting in self.settings)


def rank(
    trials: Sequence[Trial], metric: str | None, direction: str | None, meaning: Meaning
) -> Results:
    """Ranks the settings by the mean score of their finished repeats."""
    # Early stopping ends a trial once it has got worse, so its last score would mislead.
    at_best = any(trial.stopped_early() for trial in trials)
    numbers = {trial: last_numbers(trial, at_best=at_best) for trial in trials}
    finished = [trial for trial in trials if numbers[trial]]
    reasons = {}
    if metric is None:
        reasons = {trial: reason for trial in finished if (reason := not_validated(trial))}
        metric = default_metric(finished)
    direction = direction or default_direction(metric)
    scores = {t: score for t in finished if (score := numbers[t].get(metric)) is not None}
    reasons = {t: f"It has no finite {metric}." for t in finished if t not in scores} | reasons
    rivals = [trial for trial in scores if trial not in reasons]
    reasons |= objections(rivals, metric, _source(metric, rivals), meaning)
    scores = {trial: score for trial, score in scores.items() if trial not in reasons}

    def order(repeats: Sequence[Trial]) -> tuple[bool, float]:
        counted = [scores[trial] for trial in repeats if trial in scores]
        mean = statistics.mean(counted or [0])
        return not counted, -mean if direction == "max" else mean

    def row(trial: Trial, place: int) -> Row:
        found = numbers[trial]
        facts = {key: found.get(key, getattr(trial.state, key, None)) for key in FACTS}
        metrics = {name: v for name, v in found.items() if name == metric or is_metric(name)}
        return Row(trial, place if trial in scores else None, metrics, facts, reasons.get(trial))

    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(repr(trial.setting), []).append(trial)
    settings = []
    for place, repeats in enumerate(sorted(groups.values(), key=order), start=1):
        repeats.sort(key=lambda trial: order([trial]))
        counted = [scores[trial] for trial in repeats if trial in scores]
        rows = [row(trial, place) for trial in repeats]
        settings.append(Setting(place if counted else None, rows, counted))
    return Results(metric, direction, settings, at_best)


def _source(metric: str, trials: Sequence[Trial]) -> Source:
    if not is_metric(metric):
        return "resources"
    evaluated = any(metric in first_names(trial, EVALUATIONS) for trial in trials)
    return "evaluation" if evaluated else "training"
