"""Jobs on this machine, side by side while their planned peaks fit."""

import functools
import os
import signal
from collections.abc import Collection, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import environment_variables

from snugfit.machine import host_total_and_free_bytes
from train.common._errors import InputError
from train.common._sizes import format_size, parse_size
from train.sweep import _worker
from train.sweep._launcher import Job, Launcher, new_folder, python_command, submit
from train.sweep._trial import Trial

_NO_TIMEOUT_MINUTES = 10**8
_VISIBLE = "CUDA_VISIBLE_DEVICES"


class Local(Launcher):
    """On GPUs, each trial has its cards to itself."""

    def __init__(self, parallel: int | None, total_memory: str | int | None) -> None:
        self._given_bytes = None
        if total_memory is not None:
            try:
                self._given_bytes = parse_size(total_memory, host_total_and_free_bytes()[0])
            except InputError as error:
                raise InputError(f"Bad --total_memory. {error}") from None
        self._parallel = parallel
        self._cards: dict[Trial, list[str]] = {}

    @functools.cached_property
    def _budget_bytes(self) -> int:
        """Read late, once the jobs of an earlier command and the first planning job have ended."""
        return self._given_bytes or host_total_and_free_bytes()[1]

    def obstacle(self, trial: Trial) -> str | None:
        if trial.state.platform == "gpu" and trial.devices > len(cards := self._free(trial, ())):
            return f"It needs {trial.devices} GPUs, and this machine shows {len(cards)}."
        if trial.host_bytes() > self._budget_bytes:
            return (
                f"With the runtime it needs {format_size(trial.host_bytes())} of main memory, and "
                f"the sweep has {format_size(self._budget_bytes)}. See --total_memory."
            )
        return None

    def has_room(self, trial: Trial, running: Collection[Trial]) -> bool:
        if sum(other.host_bytes() for other in (trial, *running)) > self._budget_bytes:
            return False
        if len(running) >= (self._parallel or _cores()):
            return False
        if trial.state.platform == "gpu":
            return trial.devices <= len(self._free(trial, running))
        return trial.state.platform == "cpu" or not running

    def prepare(self, work: _worker.Work, trials: Sequence[Trial]) -> Job:
        parent = trials[0].jobs.with_name("planning")
        return _start(parent, work, trials, os.environ.get(_VISIBLE))

    def train(self, trial: Trial, running: Collection[Trial]) -> Job:
        visible = os.environ.get(_VISIBLE)
        if trial.state.platform == "gpu":
            self._cards[trial] = self._free(trial, running)[: trial.devices]
            visible = ",".join(self._cards[trial])
        return _start(trial.jobs, _worker.train_trials, [trial], visible)

    def _free(self, trial: Trial, running: Collection[Trial]) -> list[str]:
        numbers = ",".join(map(str, range(trial.state.visible_devices)))
        taken = {card for other in running for card in self._cards.get(other, ())}
        return [c for c in os.environ.get(_VISIBLE, numbers).split(",") if c not in taken]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start(parent: Path, work: _worker.Work, trials: Sequence[Trial], visible: str | None) -> Job:
    # submitit would hide every GPU, and knows cards only by number.
    cards = ["-u", _VISIBLE] if visible is None else [f"{_VISIBLE}={visible}"]
    executor = submitit.LocalExecutor(new_folder(parent), python=python_command(*cards))
    executor.update_parameters(timeout_min=_NO_TIMEOUT_MINUTES, stderr_to_stdout=True)
    # The job inherits this mask. On Ctrl-C, submitit's controller would leave it only a second to
    # save, and on SIGHUP the controller would die, so that the sweep could not wait for the job.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGHUP])
    try:
        # The controller would otherwise import from the current folder, which may be the sweep's.
        with environment_variables(PYTHONSAFEPATH="1"):
            return submit(executor, work, trials, os.getpid())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
