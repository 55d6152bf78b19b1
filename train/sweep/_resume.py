"""Decides what a command makes of the trials that earlier ones left."""

from collections.abc import Callable, Sequence

from train.common._errors import InputError
from train.sweep._experiment import Experiment, recorded_digest
from train.sweep._folder import ADVICE
from train.sweep._state import State
from train.sweep._trial import Trial

_LISTED = 10


def survey_started(
    trials: Sequence[Trial], experiment: Experiment, survey: Callable[[Sequence[Trial]], None]
) -> None:
    """Brings the surveys of the started trials up to date, opening the data as seldom as it can.

    Of the trials that recorded the same data, code and weights, one is surveyed. If it still
    matches, the earlier surveys of the others hold.
    """
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        sources, earlier = recorded_digest(trial, with_keys=False), trial.survey
        same_keys = earlier is not None and earlier.overrides == trial.arguments["overrides"]
        if sources and same_keys and trial.step() and not experiment.differences(trial):
            groups.setdefault(sources, []).append(trial)
        elif sources or trial.state.status == "running":
            groups[trial.name] = [trial]
    survey([first for first, *_ in groups.values()])
    survey([t for first, *rest in groups.values() if experiment.differences(first) for t in rest])


def refuse_differences(trials: Sequence[Trial], experiment: Experiment) -> None:
    """Raises InputError if a trial has been trained from something else, or for longer.

    A finished trial whose differences were allowed before is not refused for them again.
    """
    lines = []
    for trial in trials:
        differences = experiment.differences(trial)
        if differences and not (trial.is_complete() and differences == trial.state.differences):
            lines.append(f"  {trial}: {'; '.join(differences)}")
    if lines:
        more = [f"  and {len(lines) - _LISTED} more trials"] * (len(lines) > _LISTED)
        heading = f"The sweep in {trials[0].root} differs:"
        raise InputError("\n".join([heading, *lines[:_LISTED], *more, ADVICE]))
    if ahead := [trial for trial in trials if trial.step() > (trial.last_step or trial.step())]:
        trial = max(ahead, key=Trial.step)
        raise InputError(
            f"{trial} is already at step {trial.step()}, and this command stops it at "
            f"{trial.last_step}. Trials are ranked at the step that the command names, so pass "
            f"--steps={trial.step()}, or use another --workdir."
        )


def keep_or_retry(trial: Trial, experiment: Experiment) -> None:
    """A complete trial is kept. Any other is planned again, and goes on from its checkpoint."""
    if trial.state.status == "running":  # Slurm still has its job.
        return
    differences = experiment.differences(trial)
    if trial.is_complete() and (differences or not experiment.needs_new_score(trial)):
        trial.update(status="finished", error=None, bad_input=False, differences=differences)
        if not differences:
            experiment.complete_record(trial)
    else:
        history = trial.state.history if trial.step() else []
        trial.state = State(differences=differences, history=history)
