"""Refuses a metric that no trial would have, before any is trained."""

from collections.abc import Sequence

from train.common._console import say
from train.common._errors import InputError
from train.sweep._logs import EVALUATIONS, FACTS, OTHER_FACTS, first_names, is_metric, last_numbers
from train.sweep._schedule import Schedule
from train.sweep._settings import RESOURCES, SEED
from train.sweep._trial import Trial
from train.task._config import suggest

_ALWAYS = ("loss", "grad_norm", "skipped_steps", *FACTS, *OTHER_FACTS)


def refuse_unknown_metric(metric: str, trials: Sequence[Trial], schedule: Schedule) -> None:
    """Only a task's code knows its metrics, so a job asks it for each kind of trial."""
    names = set(_ALWAYS)
    kinds: dict[str, list[Trial]] = {}
    for trial in trials:
        names.update(first_names(trial, EVALUATIONS), last_numbers(trial))
        kinds.setdefault(_kind(trial), []).append(trial)
    seen = False
    for kind in kinds.values():
        if metric in names:
            return
        seen = seen or any(trial.state.status == "finished" for trial in kind)
        if planned := _first_planned(kind, schedule):
            answer = schedule.ask(f"Looking for {metric}", planned, "metric_names", metric=metric)
            if "names" not in answer:
                say(f"It is not known yet whether the task has {metric!r}. {answer['error']}")
                return
            seen, names = True, names | set(answer["names"])
    if seen and metric not in names:
        hint = suggest(metric, (name for name in names if is_metric(name) or name in FACTS))
        raise InputError(
            f"The task has no metric {metric!r}. {hint} If it appears only later in training, "
            "run the sweep without --metric, and then repeat it with the flag."
        )


def _first_planned(trials: Sequence[Trial], schedule: Schedule) -> Trial | None:
    """The first usually fits, and then a typing mistake does not wait for the others' plans."""
    for some in (trials[:1], trials):
        schedule.plan(some)
        if planned := [trial for trial in some if trial.state.status == "planned"]:
            return planned[0]
    return None


def _kind(trial: Trial) -> str:
    """A switch, a name or a zero can add or drop a metric. Other numbers are taken not to."""
    values = (value for key, value in trial.values.items() if key not in (SEED, *RESOURCES))
    return repr([value > 0 if type(value) in (int, float) else value for value in values])
