"""How a sweep ranks when the user does not say."""

import re
from collections.abc import Sequence

from train.common._errors import InputError
from train.sweep._logs import EVALUATIONS, first_names
from train.sweep._trial import Trial

_HIGHER_IS_BETTER = re.compile(
    r"(^|[\W_])(acc|accuracy|auc|bleu|chrf|cider|f1|iou|map|meteor|precision|psnr|recall|reward"
    r"|rouge|score|ssim|top)([\W_\d]|$)",
    re.IGNORECASE,
)
_OTHER_SPLIT = re.compile(r"(train|training|test)[\W_]")


def default_metric(trials: Sequence[Trial]) -> str:
    """The first that the evaluation gives on validation data, or the loss."""
    names = [name for trial in trials for name in first_names(trial, EVALUATIONS)]
    return min(names, key=lambda name: bool(_OTHER_SPLIT.match(name)), default="loss")


def default_direction(metric: str) -> str:
    return "max" if _HIGHER_IS_BETTER.search(metric) else "min"


def refuse_unvalidated(trials: Sequence[Trial]) -> None:
    """For a sweep that names no metric."""
    for trial in trials:
        if reason := not_validated(trial):
            raise InputError(f"{trial} cannot be ranked. {reason}")


def not_validated(trial: Trial) -> str | None:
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
    names = first_names(trial, EVALUATIONS)
    if names and all(map(_OTHER_SPLIT.match, names)):
        return f"Its task scores no validation data, but only {', '.join(names)}. {outright}"
    return None
