"""The training loop: steps, checkpoints and evaluations, until the last step or a signal."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

from train._checkpoints import Position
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


@dataclass
class Loop:
    config: Config
    data: Data
    workdir: Workdir
    report: Report
    executables: Executables
    watch: Watch
    history: History
    state: State
    position: Position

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
        config, task = self.config, self.executables.computations.task
        self.executables.enter(stage, self.state)
        with status("Preparing the data"):
            data = task.stage_data(
                stage, self.data, self._runner(stop), self.workdir.path / "cache"
            )
        stream = batches(data, config.batch_size, config.seed, self.position.examples_seen)
        bar = ProgressBar(self.position.step, last_step, self.report.limit_bytes)
        with contextlib.closing(stream), bar:
            while self.position.step < end:
                stop.raise_if_set()
                metrics = self._step(stage, next(stream))
                step = self.position.step
                self.history.add_step(step, metrics)
                bar.update(step, metrics["loss"], self.watch.peak_bytes())
                if config.checkpoint_every and step % config.checkpoint_every == 0:
                    self._save()
                if config.eval_every and step % config.eval_every == 0 and step < last_step:
                    self._evaluate(stop)

    def _step(self, stage: Stage, batch: Batch) -> dict[str, float]:
        done, seen = self.position.step, self.position.examples_seen
        clock = Clock.at(self.config.seed, done, seen / len(self.data.train))
        self.state, metrics = self.executables.step(stage, self.state, batch, clock)
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise DivergedError(done + 1, broken)
        self.position = Position(done + 1, seen + self.config.batch_size)
        return metrics

    def _save(self) -> None:
        checkpoints, config = self.workdir.checkpoints, self.config
        if checkpoints.latest_step() != self.position.step:
            checkpoints.save(self.state, self.position, config.seed, config.keep_checkpoints)

    def _keep_if_best(self, metric: str) -> None:
        scores = {row["step"]: row.get(metric, -math.inf) for row in self.history.evaluations}
        best = self.workdir.best
        if scores[self.position.step] > scores.get(best.latest_step(), -math.inf):
            self._save()  # So that a resume never cuts the best step's score from the log.
            best.save(State(self.state.variables, {}), self.position, self.config.seed, keep=1)

    def _runner(self, stop: StopRequest) -> Run:
        runner = self.executables.runner(self.state.variables, self.config.seed)

        def run(name: str, batch: Batch) -> Any:
            stop.raise_if_set()
            return runner(name, batch)

        return run

    def _evaluate(self, stop: StopRequest) -> None:
        task = self.executables.computations.task
        evaluation = task.evaluate(self.data, self._runner(stop), self.workdir.path / "samples")
        if metrics := {name: float(value) for name, value in evaluation.metrics.items()}:
            self.history.add_evaluation(self.position.step, metrics)
            say(f"Step {self.position.step}: {format_metrics(metrics)}")
        if evaluation.best_metric:
            self._keep_if_best(evaluation.best_metric)
        write_run_page(
            self.workdir.path,
            step=self.position.step,
            config=self.config,
            report=self.report,
            observed_peak_bytes=self.watch.peak_bytes(),
            history=self.history,
            evaluation=evaluation,
            notes=self.data.notes,
        )
        _host.trim()
