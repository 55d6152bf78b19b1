"""Which of two sets of weights is the better, and how the contest in a workdir stands."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from train.task._task import Evaluation


@dataclass(frozen=True)
class Standing:
    """The content of `best.json`."""

    step: int
    scores: dict[str, float]
    judged_step: int
    """The last step that has competed."""


def scores_of(evaluation: Evaluation) -> dict[str, float]:
    return {name: float(value) for name, value in evaluation.metrics.items()}


def beats(newer: Evaluation, older: Mapping[str, float]) -> bool:
    """Whether the weights scored in `newer` take the place of those with the `older` scores.

    A metric such as BLEU is zero for good and bad models alike when sentences are short, so a
    zero decides nothing while there is a second metric. Weights that tie on both are preferred
    for having trained longer.
    """
    sign = -1 if newer.lower_is_better else 1

    def both(name: str | None) -> tuple[float, float]:
        values = (sign * float(each.get(name or "", math.nan)) for each in (newer.metrics, older))
        new, old = (-math.inf if math.isnan(value) else value for value in values)
        return new, old

    first, second = both(newer.best_metric), both(newer.second_metric)
    order = (second, first) if 0 in first and -math.inf not in first else (first, second)
    return next((new > old for new, old in order if new != old), True)
