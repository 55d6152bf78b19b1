"""The training loop: steps, checkpoints and evaluations, until the last step or a signal."""

import contextlib
import dataclasses
import math
import tempfile
import time
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import jax

from snugfit.machine import PeakMonitor, is_out_of_memory, release_memory
from train.common._console import format_metrics, say, status
from train.common._errors import DivergedError, InputError
from train.common._outputs import OwnFolder
from train.common._signals import StopRequest, deferred_signals
from train.data._pipeline import batches
from train.reports._page import write_run_page
from train.reports._progress import ProgressBar
from train.reports._report import Report
from train.runtime import _processes as processes
from train.step._executables import Executables
from train.step._programs import groups_of
from train.step._rates import is_rate
from train.step._step import CHANGED, Clock, State
from train.task._config import Config
from train.task._task import Batch, Data, Run, Stage
from train.training._callbacks import Callbacks, Event
from train.training._skips import Skips
from train.training._start import Start
from train.workdir._best import Standing, beats, scores_of
from train.workdir._checkpoints import Checkpoints, Position, non_finite
from train.workdir._history import History
from train.workdir._workdir import Workdir

T = TypeVar("T")


class _SpoiledError(Exception):
    """A step had changed weights before one of its values turned out not to be finite."""


@dataclass
class Loop:
    """Building it loads the newest checkpoint, or the state of a new run."""

    config: Config
    data: Data
    workdir: Workdir
    report: Report
    executables: Executables
    monitor: PeakMonitor
    start_at: Callable[[int | None], Start]
    callbacks: Callbacks

    def __post_init__(self) -> None:
        self._waited_seconds = self._step_seconds = 0.0
        self._history: History | None = None
        self._saved_step = self.workdir.checkpoints.latest_step()
        self._replayed_until = 0
        self._evaluated_step: int | None = None
        self._load()

    @property
    def data_wait_fraction(self) -> float:
        """Of the time spent on steps since this run started or resumed."""
        return self._waited_seconds / self._step_seconds if self._step_seconds else 0.0

    def run(self, last_step: int, history: History | None, *, evaluated: bool) -> None:
        """Only the leader has a `history`. Unless `evaluated`, a due evaluation is made up for."""
        self._history, self._skips = history, Skips(last_step)
        if history:
            history.cut_after(self.position.step)
        with deferred_signals() as stop:
            try:
                self._rescore_best(stop)
                if not evaluated and self._evaluation_is_due(last_step):
                    self._evaluate(stop)
                self._train(last_step, stop)
                self._save()
                if self._evaluated_step != self.position.step:
                    self._evaluate(stop)
            except BaseException as error:
                # Most arise between steps: a signal, or a file that went bad during the run.
                stopped = isinstance(error, KeyboardInterrupt | SystemExit | InputError)
                alone = jax.process_count() == 1
                if (stopped or (alone and is_out_of_memory(error))) and self._state_is_whole():
                    self._save()
                    resume = f" Resume with --workdir={self.workdir.path}" if stopped else ""
                    say(f"Saved step {self.position.step}.{resume}")
                raise

    def _load(self) -> None:
        self.state = State({}, {})  # Freed first, to make room.
        self.state, self.position = self.start_at(self._saved_step)(self.executables)
        self._entered = self.executables.programs.stage_at(max(0, self.position.step - 1))

    def _state_is_whole(self) -> bool:
        groups = {group.name for group in groups_of(self._entered)}
        consumed = any(array.is_deleted() for array in jax.tree.leaves(self.state))
        return (
            bool(self.state.variables) and self.state.optimizers.keys() == groups and not consumed
        )

    def _train(self, last_step: int, stop: StopRequest) -> None:
        programs = self.executables.programs
        while self._goes_on_to(last_step):
            stage = programs.stage_at(self.position.step)
            later = [other.start for other in programs.stages if other.start > stage.start]
            try:
                self._train_stage(stage, min([last_step, *later]), last_step, stop)
            except _SpoiledError:
                self._rewind()

    def _goes_on_to(self, step: int) -> bool:
        return self.position.step < step and self.callbacks.stopped is None

    def _rewind(self) -> None:
        """Goes back to the last checkpoint. The replay is saved, so that it is not made twice."""
        spoiled = self.position.step + 1
        say(f"That step had already changed weights. Going back to step {self._saved_step or 0}.")
        self._load()
        if not all(map(self._skips.names, range(self.position.step + 1, spoiled))):
            self._replayed_until = spoiled
        if self._history:
            self._history.cut_after(self.position.step)

    def _train_stage(self, stage: Stage, end: int, last_step: int, stop: StopRequest) -> None:
        config = self.config
        self.executables.enter(stage, self.state)
        self._entered = stage
        data = self._stage_data(stage, stop)
        # Where the examples decide the batch's shape, every process has to see them all.
        one_shape = len(self.executables.programs.batch_shapes(stage)) == 1
        shared = jax.process_count() > 1 and one_shape and data.collate is None
        rows = self.executables.own_rows(stage) if shared else None
        stream = batches(data, config.batch_size, config.seed, self.position.examples_seen, rows)

        def read() -> Batch:
            stop.raise_if_set()
            batch = next(stream)
            self.executables.step_for(stage, batch, rows)  # All processes share a refusal here.
            return batch

        bar = ProgressBar(self.position.step, last_step, self.report.limit_bytes)
        with contextlib.closing(stream), bar:
            while self._goes_on_to(end):
                started = time.perf_counter()
                batch = processes.together(read)
                self._waited_seconds += time.perf_counter() - started
                metrics = self._step(stage, batch, rows)
                self._step_seconds += time.perf_counter() - started
                step = self.position.step
                if metrics:
                    bar.update(step, metrics["loss"], self.monitor.peak_bytes())
                    self._notify("on_step", metrics)
                due = config.checkpoint_every and step % config.checkpoint_every == 0
                if due or step == self._replayed_until:
                    self._save()
                if self._evaluation_is_due(last_step):
                    self._evaluate(stop)

    def _evaluation_is_due(self, last_step: int) -> bool:
        step, every = self.position.step, self.config.eval_every
        return bool(every) and step % every == 0 and 0 < step < last_step

    def _stage_data(self, stage: Stage, stop: StopRequest) -> Data:
        """The processes take turns, so that the first fills the cache for the others."""
        task, folder = self.executables.programs.task, self.workdir.path / "cache"
        with status("Preparing the data"):
            found = [
                self._led_by(
                    index, lambda run: task.stage_data(stage, self.data, run, folder), stop
                )
                for index in range(jax.process_count())
            ]
        return cast(Data, found[jax.process_index()])

    def _step(self, stage: Stage, batch: Batch, rows: range | None) -> dict[str, float]:
        """Takes and logs one step. A skipped one uses up its batch, and has no metrics."""
        step, seen = self.position.step + 1, self.position.examples_seen
        metrics: dict[str, float] = {}
        if not self._skips.names(step):
            clock = Clock.at(self.config.seed, step - 1, seen / len(self.data.train))
            self.state, metrics = self.executables.step(stage, self.state, batch, clock, rows)
            changed = metrics.pop(CHANGED)
            # A rate that is not finite shows in the weights, which are never saved then.
            metrics = {n: x for n, x in metrics.items() if math.isfinite(x) or not is_rate(n)}
            if names := [name for name, value in metrics.items() if not math.isfinite(value)]:
                self._skip(step, names, spoiled=bool(changed))
        self.position = Position(step, seen + self.config.batch_size)
        if names := list(self._skips.names(step)):
            if self._history:
                self._history.add_skipped(step, names)
            return {}
        if self._history:
            self._history.add_step(step, metrics)
        return metrics

    def _skip(self, step: int, names: list[str], *, spoiled: bool) -> None:
        if not spoiled and non_finite(self.state):  # The batch is not to blame.
            raise DivergedError(step, names)
        self._skips.add(step, names)
        say(f"Skipping step {step}: {', '.join(names)} not finite.")
        if spoiled:
            raise _SpoiledError

    def _save(self) -> None:
        if self._saved_step != self.position.step:
            if self._history:  # A power cut must not leave the log behind the checkpoint.
                self._history.steps.sync()
            self._write(self.workdir.checkpoints, self.state, self.config.keep_checkpoints)
            self._saved_step = self.position.step
            if self._history:
                self._history.save_totals()
            self._notify("on_save", {})

    def _notify(self, method: str, metrics: dict[str, float]) -> None:
        variables = types.MappingProxyType(self.state.variables)
        event = Event(self.position.step, metrics, self.workdir.path, variables, self._evaluations)
        try:
            self.callbacks.call(method, event)
        except BaseException:
            self._save()
            raise

    def _evaluations(self) -> list[dict[str, float]]:
        """Those that an unbroken run would have, and whose scores compare with today's."""
        origin, every = self.workdir.origin(), self.config.eval_every
        assert origin is not None
        assert self._history is not None
        rows = self._history.evaluations.rows() if every else []
        return [row for row in rows if row["step"] > origin.changed_at and row["step"] % every == 0]

    def _write(self, checkpoints: Checkpoints, state: State, keep: int) -> None:
        checkpoints.save(state, self.position, self.config.seed, keep)

    def _led_by(self, index: int, work: Callable[[Run], T], stop: StopRequest) -> T | None:
        def stoppable(run: Run) -> T:
            def checked(name: str, batch: Batch) -> Any:
                stop.raise_if_set()
                return run(name, batch)

            return work(checked)

        runner = self.executables.runner(self.state.variables, self.config.seed)
        programs = self.executables.programs.task.evaluation_programs()
        return processes.led_by(index, stoppable, runner, programs)

    def _evaluate(self, stop: StopRequest) -> None:
        release_memory()
        metrics, standing = self._led_by(0, self._score, stop) or ({}, None)
        if any(processes.from_all(standing is not None and standing.step == self.position.step)):
            self._save()  # So that a resume never goes on from before the best weights.
            self._write(self.workdir.best, State(self.state.variables, {}), keep=1)
        if standing:
            self.workdir.record(standing)
        release_memory()
        self._evaluated_step = self.position.step
        self._notify("on_evaluation", metrics)

    def _score(self, run: Run) -> tuple[dict[str, float], Standing | None]:
        """Evaluates, logs and writes the page. Gives the scores, and the best weights so far."""
        task, history, step = self.executables.programs.task, self._history, self.position.step
        assert history is not None
        with OwnFolder(self.workdir.path / "samples").staging() as folder:
            evaluation = task.evaluate(self.data, run, folder)
        if metrics := scores_of(evaluation):
            history.add_evaluation(step, metrics)
            say(f"Step {step}: {format_metrics(metrics)}")
        write_run_page(
            self.workdir.path,
            step=step,
            config=self.config,
            report=self.report,
            observed_peak_bytes=self.monitor.peak_bytes(),
            history=history,
            evaluation=evaluation,
            notes=self.data.notes,
        )
        if evaluation.best_metric not in metrics:
            return metrics, None
        best = self.workdir.standing(self.workdir.best.latest_step())
        if best is None or beats(evaluation, best.scores):
            return metrics, Standing(step, metrics, judged_step=step)
        return metrics, dataclasses.replace(best, judged_step=step)

    def _rescore_best(self, stop: StopRequest) -> None:
        """Scores the best weights anew where their score is not known for today's keys and code."""
        best, programs = self.workdir.best, self.executables.programs
        step = (best.latest_step() or 0) if self._history else 0
        if not (step := processes.from_all(0 if self.workdir.standing(step) else step)[0]):
            return

        def score(run: Run) -> None:
            with tempfile.TemporaryDirectory() as folder:
                scores = scores_of(programs.task.evaluate(self.data, run, Path(folder)))
            self.workdir.record(Standing(step, scores, judged_step=step))

        self.state = State({}, {})  # Freed first, to make room.
        self.state = State(best.restore_variables(step, self.executables.variable_places), {})
        try:
            with status(f"Scoring the best weights so far, of step {step}"):
                self._led_by(0, score, stop)
        finally:
            self.state = State({}, {})  # They must never be saved as this step's.
        self._load()
