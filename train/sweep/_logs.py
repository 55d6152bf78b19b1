"""The numbers that a trial has logged, and which of them are metrics."""

import contextlib
import json
import math
from collections.abc import Iterator

from train.sweep._trial import Trial
from train.workdir._workdir import Workdir

STEPS, EVALUATIONS = "metrics.jsonl", "evaluations.jsonl"
_PLANNED = ("parameters", "limit_bytes", "peak_bytes", "unplanned_peak_bytes", "min_bytes")
FACTS = ("steps", "seconds", *_PLANNED, "observed_peak_bytes")
"""The columns that every sweep has."""
OTHER_FACTS = ("examples", "devices", "data_wait_fraction")


def logged(trial: Trial, log: str) -> Iterator[dict[str, float]]:
    """The rows of one of a trial's logs. A crash can leave half a line, or one of zeros."""
    if (file := trial.workdir / log).exists():
        with file.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):
                    if line.endswith(b"\n") and "not_finite" not in (row := json.loads(line)):
                        yield row


def first_names(trial: Trial, log: str) -> list[str]:
    return [name for name in next(logged(trial, log), {}) if name != "step"]


def last_numbers(trial: Trial, *, at_best: bool = False) -> dict[str, float | None]:
    """A finished trial's summary and, `at_best`, the scores of its best weights if it kept any.

    JSON has no NaN, and a NaN has no rank.
    """
    summary = trial.summary() if trial.state.status == "finished" else None
    if summary is None:
        return {}
    folder = Workdir(trial.workdir)
    if at_best and (standing := folder.standing(folder.best.latest_step())):
        summary |= standing.scores
    return {
        name: value if math.isfinite(value) else None
        for name, value in {"seconds": trial.state.seconds, **summary}.items()
        if isinstance(value, int | float)
    }


def is_metric(name: str) -> bool:
    """Whether a number says how well a trial has learnt, and not what it used."""
    others = (*FACTS, *OTHER_FACTS, "format_version")
    return name not in others and not name.endswith("_bytes")
