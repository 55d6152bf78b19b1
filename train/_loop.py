"""The training loop: steps, checkpoints and evaluations, until the last step or a signal."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import jax

from train import _processes as processes
from train._checkpoints import Checkpoints, Position
from train._config import Config
from train._errors import DivergedError, InputError
from train._executables import Executables
from train._history import History
from train._signals import StopRequest, deferred_signals
from train._step import Clock, State
from train._task import Batch, Data, Run, Stage
from train._workdir import Workdir
from train.data._pipeline import batches
from train.memory import _host
from train.memory._device import Watch
from train.reports._console import format_metrics, say, status
from train.reports._page import write_run_page
from train.reports._progress import ProgressBar
from train.reports._report import Report

T = TypeVar("T")


@dataclass
class Loop:
    config: Config
    data: Data
    workdir: Workdir
    report: Report
    executables: Executables
    watch: Watch
    history: History | None
    """Only the leading process has one."""
    state: State
    position: Position
    saved_step: int | None

    def __post_init__(self) -> None:
        self._entered = self.executables.computations.stage_at(max(0, self.position.step - 1))
        self._waited_seconds = self._step_seconds = 0.0

    @property
    def data_wait_fraction(self) -> float:
        """Of the time spent on steps since this run started or resumed."""
        return self._waited_seconds / self._step_seconds if self._step_seconds else 0.0

    def run(self, last_step: int) -> None:
        with deferred_signals() as stop:
            try:
                self._train(last_step, stop)
                self._save()
                self._evaluate(stop)
            except (KeyboardInterrupt, SystemExit, InputError):
                # These arise between steps: a signal, or a file that went bad during the run.
                self._save()
                say(f"Saved step {self.position.step}. Resume with --workdir={self.workdir.path}")
                raise

    def _train(self, last_step: int, stop: StopRequest) -> None:
        computations = self.executables.computations
        while self.position.step < last_step:
            stage = computations.stage_at(self.position.step)
            later = [other.start for other in computations.stages if other.start > stage.start]
            self._train_stage(stage, min([last_step, *later]), last_step, stop)

    def _train_stage(self, stage: Stage, end: int, last_step: int, stop: StopRequest) -> None:
        config = self.config
        self.executables.enter(stage, self.state)
        self._entered = stage
        data = self._stage_data(stage, stop)
        # Where the examples decide the batch's shape, every process has to see them all.
        one_shape = len(self.executables.computations.batch_shapes(stage)) == 1
        shared = jax.process_count() > 1 and one_shape and data.collate is None
        rows = self.executables.own_rows(stage) if shared else None
        stream = batches(data, config.batch_size, config.seed, self.position.examples_seen, rows)

        def read() -> Batch:
            stop.raise_if_set()
            return next(stream)

        bar = ProgressBar(self.position.step, last_step, self.report.limit_bytes)
        with contextlib.closing(stream), bar:
            while self.position.step < end:
                started = time.perf_counter()
                batch = processes.together(read)
                self._waited_seconds += time.perf_counter() - started
                metrics = self._step(stage, batch, rows)
                self._step_seconds += time.perf_counter() - started
                step = self.position.step
                if self.history:
                    self.history.add_step(step, metrics)
                bar.update(step, metrics["loss"], self.watch.peak_bytes())
                if config.checkpoint_every and step % config.checkpoint_every == 0:
                    self._save()
                if config.eval_every and step % config.eval_every == 0 and step < last_step:
                    self._evaluate(stop)

    def _stage_data(self, stage: Stage, stop: StopRequest) -> Data:
        """The processes take turns, so that the first fills the cache for the others."""
        task, folder = self.executables.computations.task, self.workdir.path / "cache"
        with status("Preparing the data"):
            found = [
                self._led_by(
                    index, lambda run: task.stage_data(stage, self.data, run, folder), stop
                )
                for index in range(jax.process_count())
            ]
        return cast(Data, found[jax.process_index()])

    def _step(self, stage: Stage, batch: Batch, rows: range | None) -> dict[str, float]:
        done, seen = self.position.step, self.position.examples_seen
        clock = Clock.at(self.config.seed, done, seen / len(self.data.train))
        self.state, metrics = self.executables.step(stage, self.state, batch, clock, rows)
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise DivergedError(done + 1, broken)
        self.position = Position(done + 1, seen + self.config.batch_size)
        return metrics

    def _save(self) -> None:
        if self.saved_step != self.position.step:
            self._write(self.workdir.checkpoints, self.state, self.config.keep_checkpoints)
            self.saved_step = self.position.step

    def _write(self, checkpoints: Checkpoints, state: State, keep: int) -> None:
        variables, optimizers = self.executables.computations.state_slots(self._entered)
        slots = State(variables, {name: optimizers[name] for name in state.optimizers})
        checkpoints.save(state, slots, self.position, self.config.seed, keep)

    def _led_by(self, index: int, work: Callable[[Run], T], stop: StopRequest) -> T | None:
        def stoppable(run: Run) -> T:
            def checked(name: str, batch: Batch) -> Any:
                stop.raise_if_set()
                return run(name, batch)

            return work(checked)

        runner = self.executables.runner(self.state.variables, self.config.seed)
        programs = self.executables.computations.task.evaluation_programs()
        return processes.led_by(index, stoppable, runner, programs)

    def _evaluate(self, stop: StopRequest) -> None:
        if any(processes.from_all(bool(self._led_by(0, self._score, stop)))):
            self._save()  # So that a resume never cuts the best step's score from the log.
            self._write(self.workdir.best, State(self.state.variables, {}), keep=1)
        _host.trim()

    def _score(self, run: Run) -> bool:
        """Evaluates, logs and writes the page. Gives whether these are the best weights so far."""
        task, history, step = self.executables.computations.task, self.history, self.position.step
        assert history is not None
        evaluation = task.evaluate(self.data, run, self.workdir.path / "samples")
        if metrics := {name: float(value) for name, value in evaluation.metrics.items()}:
            history.add_evaluation(step, metrics)
            say(f"Step {step}: {format_metrics(metrics)}")
        write_run_page(
            self.workdir.path,
            step=step,
            config=self.config,
            report=self.report,
            observed_peak_bytes=self.watch.peak_bytes(),
            history=history,
            evaluation=evaluation,
            notes=self.data.notes,
        )
        if not (metric := evaluation.best_metric):
            return False
        scores = {row["step"]: row.get(metric, -math.inf) for row in history.evaluations}
        return bool(scores[step] > scores.get(self.workdir.best.latest_step(), -math.inf))
