"""From a config and a limit to a report and, if it fits, the executables."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from train._binding import bind
from train._computations import Computations
from train._config import Config
from train._config_files import load_config
from train._errors import DoesNotFitError
from train._executables import Executables
from train._measure import measure as measure_steps
from train._sizes import MIB
from train._task import Program, Task
from train.memory._analysis import Computation, size_bytes
from train.memory._cache import AnalysisCache, cache_executables
from train.memory._device import Device
from train.memory._plan import Levers, Plan
from train.memory._planner import Planner, ProgramPlan
from train.reports._console import status
from train.reports._report import Report

CHECKPOINT_BUFFER_BYTES = 8 * MIB
"""How much of a checkpoint is read or written at once, unless one array is larger."""


def plan(
    config: Config | str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    memory_limit: str | int | None = None,
    data: str | Path | None = None,
    measure: bool = False,
) -> Report:
    """Plans a whole training run without allocating the model. See `Report.fits`.

    `config` is a Config, a built-in name or a Python file, and `overrides` changes its keys.
    `data` is optional: it gives the sizes that a data set decides, and the room needed to read
    unusually large examples. With `measure`, a run that fits also takes a few steps on random
    batches.
    """
    config, task, reader_bytes = load_config(config, overrides), None, 0
    if data is not None:
        config, task, examples, _ = bind(config, data, {}, skip_bad=True)
        reader_bytes = examples.reader_bytes
    planning = Planning(config, memory_limit, task)
    report, executables = planning.training(reader_bytes, compile_all=measure)
    if executables is None:
        return report
    return measure_steps(report, executables, planning.device, planning.config.seed)


class Planning:
    """A config, its device and its limit. Building this compiles nothing."""

    def __init__(
        self, config: Config, memory_limit: str | int | None, task: Task | None = None
    ) -> None:
        self.config = config
        self.device = Device.default()
        self.limit_bytes = self.device.limit_bytes(memory_limit)
        cache_executables()
        self.computations = Computations(task or config.task())

    def training(
        self, reader_bytes: int, earlier: Plan | None = None, *, compile_all: bool = True
    ) -> tuple[Report, Executables | None]:
        with jax.default_matmul_precision(self.config.matmul_precision):
            return self._plan(self.computations.training(), reader_bytes, earlier, compile_all)

    def inference(
        self, programs: Sequence[Program], reader_bytes: int
    ) -> tuple[Report, Executables]:
        """Plans a run that loads the weights alone."""
        with jax.default_matmul_precision(self.config.matmul_precision):
            computations = self.computations.inference(programs)
            report, executables = self._plan(computations, reader_bytes, None, compile_all=True)
        if executables is None:
            raise DoesNotFitError(report)
        return report, executables

    def _plan(
        self,
        computations: Sequence[Computation],
        reader_bytes: int,
        earlier: Plan | None,
        compile_all: bool,
    ) -> tuple[Report, Executables | None]:
        started = time.perf_counter()
        batch_bytes = max((computation.batch_bytes for computation in computations), default=0)
        input_bytes = self.device.input_bytes(batch_bytes, reader_bytes)
        cache = AnalysisCache(self.config, self.computations.task, self.device)
        programs, compiled = [], {}
        with status("Planning") as show:
            planner = Planner(self.device, self.limit_bytes, input_bytes, cache, show)
            for computation in computations:
                levers = earlier.programs.get(computation.name) if earlier else None
                if compile_all:
                    program, executable = planner.choose_and_compile(computation, levers)
                    if executable is not None:
                        compiled[computation.name] = executable
                else:
                    program = planner.choose(computation, levers)
                programs.append(program)
            report = Report(
                device=self.device.name,
                limit_bytes=self.limit_bytes,
                programs=(*programs, self._checkpointing(computations, input_bytes)),
                parameter_counts=self.computations.blueprint.parameter_counts(),
                planning_seconds=0.0,
            )
            microbatched_bytes = _if_microbatched(planner, computations, report)
        report = dataclasses.replace(
            report,
            microbatched_min_bytes=microbatched_bytes,
            planning_seconds=time.perf_counter() - started,
        )
        ready = compile_all and report.fits
        return report, Executables(self.computations, compiled) if ready else None

    def _checkpointing(self, computations: Sequence[Computation], input_bytes: int) -> ProgramPlan:
        """Saving and restoring run no XLA program, so their peak is worked out from sizes."""
        shapes = self.computations.blueprint.shapes
        state_bytes = max([size_bytes(shapes), *(c.state_bytes for c in computations)])
        in_flight = max(
            min(CHECKPOINT_BUFFER_BYTES, state_bytes), *map(size_bytes, shapes.values())
        )
        program = ProgramPlan(
            name="save and restore" if any(c.trains for c in computations) else "load weights",
            levers=Levers(),
            state_bytes=state_bytes,
            batch_bytes=input_bytes,
            temporary_bytes=2 * in_flight if self.device.platform == "cpu" else 0,
            allowance_bytes=self.device.allowance_bytes(),
            unplanned_peak_bytes=0,
        )
        return dataclasses.replace(program, unplanned_peak_bytes=program.peak_bytes)


def _if_microbatched(
    planner: Planner, computations: Sequence[Computation], report: Report
) -> int | None:
    """For a run that does not fit, what it would need if its examples were independent."""
    if report.fits:
        return None
    peaks = {program.name: program.peak_bytes for program in report.programs}
    for computation in computations:
        tied = computation.batch_size > 1 and not computation.independent_examples
        if tied and peaks[computation.name] > report.limit_bytes:
            declared = dataclasses.replace(computation, independent_examples=True)
            peaks[computation.name] = planner.choose(declared).peak_bytes
    return max(peaks.values()) if max(peaks.values()) < report.peak_bytes else None
