"""`eval` and `predict`: runs that load the weights alone, planned under a limit like any other."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from train._planning import Planning
from train._task import Program, Run
from train._trained import Trained, TrainedFile, TrainedFolder
from train._workdir import lasting_path
from train.memory._device import Device
from train.reports._console import format_metrics, print_tables, say, status
from train.reports._page import write_gallery_page
from train.reports._report import Report, observations, observed
from train.reports._words import describe_observed

T = TypeVar("T")


class TrainedRun:
    """Trained weights on their devices. `weights` is a file, in place of the `workdir`."""

    def __init__(
        self,
        workdir: Path | None,
        source: str | None,
        overrides: Mapping[str, Any],
        limit: str | None,
        *,
        weights: Path | None = None,
        newest: bool = False,
        devices: int | None = None,
    ) -> None:
        device = Device.default(devices, limit)
        self._trained: Trained
        if weights:
            self._trained = TrainedFile(weights, source, overrides)
        else:
            assert workdir is not None
            self._trained = TrainedFolder(workdir, source, overrides, newest=newest)
        self._planning = Planning(self._trained.config, limit, self._trained.vocabulary, device)
        self._task = self._planning.computations.task
        self._load = self._trained.loader(self._task, self._planning.computations.blueprint.shapes)

    def evaluate(self, source: str | None, *, skip_bad: bool) -> dict[str, Any]:
        """Scores the run's own validation data, or `source`, and writes a gallery."""
        data = self._task.data(source or self._trained.data, skip_bad=skip_bad)
        if source and data.unsplit is not None and lasting_path(source) != self._trained.data:
            data = dataclasses.replace(data, validation=data.unsplit)
        elif source and not len(data.validation):
            data = dataclasses.replace(data, validation=data.unsplit or data.train)
        folder = self._trained.gallery
        evaluation, report = self._run(
            self._task.evaluation_programs(),
            data.reader_bytes,
            data.notes,
            lambda run: self._task.evaluate(data, run, folder),
        )
        metrics = {name: float(value) for name, value in evaluation.metrics.items()}
        write_gallery_page(folder, self._trained.step, evaluation)
        print_tables(evaluation.tables)
        say(f"Step {self._trained.step}: {format_metrics(metrics)}")
        say(f"Samples: {folder / 'index.html'}")
        return {
            "format_version": 1,
            "step": self._trained.step,
            "examples": len(data.validation),
            "peak_bytes": report.peak_bytes,
            **observations(report),
            **metrics,
            **evaluation.details,
        }

    def predict(self, source: Path, output: Path, *, skip_bad: bool) -> None:
        job = self._task.prediction(source, output, skip_bad=skip_bad)
        count, _ = self._run(job.programs, job.reader_bytes, job.notes, job.write)
        say(f"Wrote {count} result{'s' * (count != 1)} to {output}.")

    def _run(
        self,
        programs: Sequence[Program],
        reader_bytes: int,
        notes: Sequence[str],
        work: Callable[[Run], T],
    ) -> tuple[T, Report]:
        for note in notes:
            say(note)
        report, executables = self._planning.inference(programs, reader_bytes)
        with contextlib.closing(self._planning.device.watch()) as watch, status("Running"):
            variables = self._load(executables.computations.variable_slots())
            result = work(executables.runner(variables, self._planning.config.seed))
            report = observed(report, watch)
        say(describe_observed(report))
        return result, report
