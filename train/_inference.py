"""`eval` and `predict`: runs that load the weights alone, planned under a limit like any other."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from train._config import default_values
from train._config_files import load_config
from train._errors import InputError
from train._planning import Planning
from train._step import State
from train._task import Program, Run
from train._workdir import Workdir, lasting_path
from train.memory._device import Device
from train.reports._console import format_metrics, print_tables, say, status
from train.reports._page import write_gallery_page
from train.reports._report import Report, observations, observed
from train.reports._words import describe_observed

T = TypeVar("T")


class TrainedRun:
    """The best or the newest checkpoint of a workdir, with the config that made it."""

    def __init__(
        self,
        workdir: Path,
        source: str | None,
        overrides: Mapping[str, Any],
        limit: str | None,
        *,
        newest: bool = False,
        devices: int | None = None,
    ) -> None:
        device = Device.default(devices, limit)
        self._workdir = Workdir(workdir)
        self._origin, self._step = self._workdir.trained()
        self._checkpoints = self._workdir.checkpoints
        if not newest and (best := self._workdir.best.latest_step()) not in (None, self._step):
            say(f"Using the best checkpoint, step {best}. --newest takes step {self._step}.")
            self._checkpoints, self._step = self._workdir.best, best
        source = source or self._origin.source
        if source is None:
            raise InputError(f"{workdir} was trained from Python. Name its --config=FILE.py.")
        config = load_config(source)
        values = default_values(config) | self._origin.config | dict(overrides)
        config = load_config(config, values)
        self._planning = Planning(config, limit, self._workdir.vocabulary(), device)
        self._task = self._planning.computations.task
        shapes = self._planning.computations.blueprint.shapes
        self._checkpoints.check(self._step, State(shapes, {}))

    def evaluate(self, source: str | None, *, skip_bad: bool) -> dict[str, Any]:
        """Scores the run's own validation data, or `source`, and writes a gallery."""
        data = self._task.data(source or self._origin.data, skip_bad=skip_bad)
        if source and data.unsplit is not None and lasting_path(source) != self._origin.data:
            data = dataclasses.replace(data, validation=data.unsplit)
        elif source and not len(data.validation):
            data = dataclasses.replace(data, validation=data.unsplit or data.train)
        folder = self._workdir.path / "eval"
        evaluation, report = self._run(
            self._task.evaluation_programs(),
            data.reader_bytes,
            data.notes,
            lambda run: self._task.evaluate(data, run, folder),
        )
        metrics = {name: float(value) for name, value in evaluation.metrics.items()}
        write_gallery_page(folder, self._step, evaluation)
        print_tables(evaluation.tables)
        say(f"Step {self._step}: {format_metrics(metrics)}")
        say(f"Samples: {folder / 'index.html'}")
        return {
            "format_version": 1,
            "step": self._step,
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
            slots = executables.computations.variable_slots()
            variables = self._checkpoints.restore_variables(self._step, slots)
            result = work(executables.runner(variables, self._planning.config.seed))
            report = observed(report, watch)
        say(describe_observed(report))
        return result, report
