"""Takes trials from pending to planned to finished, and stops them when the sweep is stopped."""

import contextlib
import functools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import filelock

from train.common._console import say, status
from train.common._errors import DiskFullError, InputError
from train.common._signals import StopRequest, deferred_signals
from train.sweep import _jobs, _worker
from train.sweep._experiment import Experiment, history_after_launch
from train.sweep._launcher import Job, Launcher
from train.sweep._terminal import describe
from train.sweep._trial import Trial

_POLL_SECONDS = 0.1
_RESEND_SECONDS = 0.5


class Schedule:
    def __init__(self, trials: Sequence[Trial], launcher: Launcher, experiment: Experiment) -> None:
        self._trials, self._launcher, self._experiment = trials, launcher, experiment
        self._running: dict[Trial, Job] = {}

    def recover(self) -> None:
        """Finds out what became of an earlier command's jobs."""
        for trial in self._trials:
            if trial.state.status == "running" and (job := _jobs.still_on_slurm(trial)):
                say(f"{trial} is still Slurm's job {job.job_id}.")
                self._running[trial] = job
                continue
            _wait_for_earlier_job(trial)
            if trial.state.status in ("running", "interrupted"):
                trial.note(**trial.outcome() or {"status": "interrupted"})

    def survey(self, trials: Sequence[Trial]) -> None:
        """One job finds out what the trials would record now. Their stored states stay."""
        if not trials:
            return
        job = self._wait("Reading the data", _worker.survey_trials, trials)
        for trial in trials:
            outcome = trial.outcome(job.paths.folder) or _jobs.post_mortem(job)
            if "survey" not in outcome:
                cause = outcome.get("error", "The job was stopped.")
                raise InputError(cause if outcome.get("bad_input") else f"{trial}: {cause}")
            trial.note(survey=outcome["survey"])

    def ask(self, activity: str, trial: Trial, question: str, **details: Any) -> dict[str, Any]:
        """One job's answer to one of the `_questions`, or its `error`. No state changes."""
        job = self._wait(activity, functools.partial(_worker.ask, question, details), [trial])
        answer = trial.outcome(job.paths.folder) or _jobs.post_mortem(job)
        if "status" not in answer:
            return answer
        return {"error": f"{answer.get('error', 'The job was stopped.')} Log: {job.paths.stdout}"}

    def plan(self, trials: Sequence[Trial]) -> None:
        """One job plans the trials that have the same `devices`. If it dies, another goes on."""
        while pending := _with(trials, "pending"):
            batch = [trial for trial in pending if trial.devices == pending[0].devices]
            job = self._wait("Planning", _worker.plan_trials, batch)
            for trial in batch:
                trial.note(**_jobs.handle(job, trial))
                # A job that never began blames its first trial, so that this loop ends.
                outcome = trial.outcome() or ({"status": "running"} if trial is batch[0] else {})
                died = outcome.get("status") == "running"
                trial.update(**_jobs.post_mortem(job) if died else outcome)
                _raise_if_disk_is_full(trial)
                if trial.state.status == "planned" and (reason := self._launcher.obstacle(trial)):
                    trial.update(status="does_not_fit", error=reason)

    def train(self, while_waiting: Callable[[], None]) -> None:
        """Runs every planned trial. A later one may go first if only it has room."""
        waiting, running = _with(self._trials, "planned"), self._running
        try:
            with _stopping(running.values()) as stop, status("Training") as show:
                while waiting or running:
                    for trial in list(waiting):
                        stop.raise_if_set()
                        if self._launcher.has_room(trial, running):
                            waiting.remove(trial)
                            self._launch(trial)
                    show(f"{len(running)} running, {len(waiting)} waiting")
                    while running and not any(map(_jobs.has_ended, running.values())):
                        while_waiting()
                        _pause(stop)
                    stop.raise_if_set()
                    for trial in [t for t, job in running.items() if _jobs.has_ended(job)]:
                        job = running.pop(trial)
                        self._settle(trial, trial.outcome() or _jobs.post_mortem(job))
                        _raise_if_disk_is_full(trial)
        finally:
            for trial in running:
                self._settle(trial, trial.outcome() or {"status": "interrupted"})

    def _wait(self, activity: str, work: _worker.Work, trials: Sequence[Trial]) -> Job:
        jobs = list(self._running.values())  # An earlier command's jobs stop with this one too.
        with _stopping(jobs) as stop, status(activity) as show:
            jobs.append(job := self._launcher.prepare(work, trials))
            while not _jobs.has_ended(job):
                show(f"{len(list(job.paths.folder.glob('*.json')))} of {len(trials)} trials")
                _pause(stop)
            stop.raise_if_set()
            jobs.clear()
        return job

    def _launch(self, trial: Trial) -> None:
        trial.update(history=history_after_launch(trial))
        if self._experiment.needs_new_score(trial):
            (trial.workdir / "summary.json").unlink(missing_ok=True)  # So `fit` evaluates again.
            trial.arguments["allow_changes"] = True
        try:
            job = self._launcher.train(trial, self._running)
        except InputError as error:
            self._settle(trial, {"status": "failed", "error": str(error), "bad_input": True})
            return
        self._running[trial] = job
        trial.update(status="running", **_jobs.handle(job, trial))
        say(f"{trial} started. Log: {job.paths.stdout}")

    def _settle(self, trial: Trial, outcome: dict[str, Any]) -> None:
        # The data may have changed while the sweep ran.
        trial.update(**outcome | {"differences": self._experiment.differences(trial)})
        if trial.state.status == "finished" and (
            not trial.is_complete() or self._experiment.needs_new_score(trial)
        ):
            trial.update(status="interrupted", error="An earlier command's job ended its own way.")
        if not trial.state.disk_full:
            say(f"{trial}: {describe(trial.state)}")


def _with(trials: Sequence[Trial], wanted: str) -> list[Trial]:
    return [trial for trial in trials if trial.state.status == wanted]


def _raise_if_disk_is_full(trial: Trial) -> None:
    """Every other trial would fail in the same way."""
    if trial.state.disk_full:
        raise DiskFullError(trial.state.error)


def _pause(stop: StopRequest) -> None:
    stop.raise_if_set()
    time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _stopping(jobs: Collection[Job]) -> Iterator[StopRequest]:
    """However the block is left, the jobs that are then in `jobs` are stopped."""
    try:
        with deferred_signals() as stop:
            yield stop
    finally:
        if left := [job for job in jobs if _jobs.ask_to_stop(job)]:
            say("Stopping. Trials save at the end of their step.")
        while left:  # A job that is only starting misses the signal.
            time.sleep(_RESEND_SECONDS)
            left = [job for job in left if _jobs.ask_to_stop(job)]


def _wait_for_earlier_job(trial: Trial) -> None:
    """A job whose sweep was killed holds its lock until it has saved."""
    if trial.jobs.exists():
        lock = filelock.FileLock(trial.jobs / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"{trial} is still in use by an earlier job. Waiting for it to end.")
            lock.acquire()
        lock.release()
