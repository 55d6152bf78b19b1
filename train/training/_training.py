"""A planned run in a workdir that it holds. If memory runs out, it goes on under a tighter plan."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from snugfit.machine import is_out_of_memory, release_memory
from train.common._console import say
from train.common._errors import OutOfMemoryError
from train.common._sizes import format_size
from train.planning._planning import Planning
from train.reports._report import Report, observations, observed
from train.reports._words import describe_observed, describe_plan
from train.runtime import _processes as processes
from train.step._executables import Executables
from train.task._task import Data, Vocabulary
from train.training._callbacks import Callbacks
from train.training._loop import Loop
from train.training._start import Start
from train.workdir._code import Code
from train.workdir._fingerprint import TrainedOn
from train.workdir._history import History
from train.workdir._origin import Origin
from train.workdir._workdir import Workdir


@dataclass(frozen=True)
class Training:
    planning: Planning
    data: Data
    vocabulary: Vocabulary
    origin: Origin
    code: Code
    trained_on: TrainedOn
    workdir: Workdir
    start_at: Callable[[int | None], Start]
    """How to get the state of a checkpoint or, for None, of a new run."""
    last_step: int
    callbacks: Callbacks

    def run(self, report: Report, executables: Executables) -> dict[str, Any]:
        while True:
            try:
                return self._run(report, executables)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # Out here, no traceback holds the state any longer.
            report, executables = self._tighter(report)

    def _run(self, report: Report, executables: Executables) -> dict[str, Any]:
        folder, devices = self.workdir, self.planning.devices
        with contextlib.ExitStack() as held:
            monitor = held.enter_context(contextlib.closing(devices.monitor()))
            loop = Loop(
                self.planning.config,
                self.data,
                folder,
                report,
                executables,
                monitor,
                self.start_at,
                self.callbacks,
            )
            say(f"Training in {folder.path} from step {loop.position.step} to {self.last_step}.")
            evaluated = folder.summary() is not None
            history = None
            if processes.is_leader():
                folder.begin(self.origin, self.code, report.plan, self.vocabulary, self.trained_on)
                history = held.enter_context(contextlib.closing(History(folder.path)))
            loop.run(self.last_step, history, evaluated=bool(processes.from_all(evaluated)[0]))
            stopped = self.callbacks.stopped
            if stopped is not None:
                say(f"Stopped at step {loop.position.step}: {stopped}")
            report = observed(report, monitor)
            say(describe_observed(report))
            if history:
                if skipped := history.steps.count_skipped():
                    say(f"Steps skipped because a value was not finite: {skipped}.")
                facts = {
                    "steps": loop.position.step,
                    "skipped_steps": skipped,
                    "examples": self.origin.examples,
                    "devices": devices.count,
                    "limit_bytes": report.limit_bytes,
                    "peak_bytes": report.peak_bytes,
                    "data_wait_fraction": loop.data_wait_fraction,
                    **({} if stopped is None else {"stopped": stopped}),
                }
                folder.finish(history.latest() | facts | observations(report))
        say(f"Curves and samples: {folder.path / 'index.html'}")
        processes.from_all(0)  # The others wait for the summary.
        return folder.summary() or {}

    def _tighter(self, failed: Report) -> tuple[Report, Executables]:
        release_memory()
        problem = f"The device ran out of memory under a plan of {format_size(failed.peak_bytes)}."
        remedy = f"Free some memory, and resume with --workdir={self.workdir.path}"
        if jax.process_count() > 1:  # The others are waiting inside a step, and cannot be told.
            raise OutOfMemoryError(f"{problem} {remedy}, or lower --memory_limit.")
        say(f"{problem} Looking for a tighter one.")
        report, executables = self.planning.tighter_than(failed)
        if executables is None:
            raise OutOfMemoryError(f"{problem} No plan is smaller. {remedy}")
        say(" ".join([f"Going on in {format_size(report.peak_bytes)}.", *describe_plan(report)]))
        return dataclasses.replace(report, limit_bytes=failed.limit_bytes), executables
