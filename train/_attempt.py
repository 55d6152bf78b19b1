"""All programs of a run under one layout: whether they can fit, and with which levers."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence

import jax

from train._computations import Computations
from train._config import Config
from train._executables import Executables
from train._sizes import MIB
from train.memory._analysis import Computation
from train.memory._cache import AnalysisCache
from train.memory._plan import Levers
from train.memory._planner import Planner, ProgramPlan
from train.memory._slots import device_bytes
from train.reports._report import Report

CHECKPOINT_BUFFER_BYTES = 8 * MIB
"""How much of a checkpoint is read or written at once, unless one array is larger."""


class Attempt:
    def __init__(
        self,
        config: Config,
        placed: Computations,
        programs: Sequence[Computation],
        limit_bytes: int,
        reader_bytes: int,
        show: Callable[[str], None],
    ) -> None:
        self.programs = {
            program.name: dataclasses.replace(program, matmul_precision=config.matmul_precision)
            for program in programs
        }
        self._placed, self._limit_bytes = placed, limit_bytes
        self._device, self._layout = placed.device, placed.placement.layout
        batch_bytes = max((program.batch_bytes for program in programs), default=0)
        self._input_bytes = self._device.input_bytes(batch_bytes, reader_bytes)
        cache = AnalysisCache(config, placed.task, self._device, self._layout)
        self.planner = Planner(self._device, limit_bytes, self._input_bytes, cache, show)

    def fits(self) -> bool:
        return self.least_bytes(self.programs) <= self._limit_bytes

    def least_bytes(self, names: Container[str]) -> int:
        """What these programs need. It starts with the largest, and stops at one too big."""
        # Sharding the optimiser adds no communication, so it comes before any lever that adds work.
        with_levers = self._layout.sharding != "data"
        programs = [program for name, program in self.programs.items() if name in names]
        programs.sort(key=lambda p: (p.trains, p.state_bytes, p.batch_bytes), reverse=True)
        most = self._checkpointing().peak_bytes
        for program in programs:
            if most > self._limit_bytes:
                break
            most = max(most, self.planner.least_bytes(program, with_levers=with_levers))
        return most

    def plan(
        self, earlier: Mapping[str, Levers], *, compile_all: bool
    ) -> tuple[Report, Executables | None]:
        planner, programs = self.planner, self.programs

        def report_of(plans: Sequence[ProgramPlan]) -> Report:
            return Report(
                device=self._device.name,
                limit_bytes=self._limit_bytes,
                programs=(*plans, self._checkpointing()),
                parameter_counts=self._placed.blueprint.parameter_counts(),
                planning_seconds=0.0,
                layout=self._layout,
                compiled_only=self._device.card is not None,
            )

        report = report_of([planner.choose(p, earlier.get(name)) for name, p in programs.items()])
        compiled = {}
        if compile_all and report.fits:
            found = {n: planner.choose_and_compile(p, earlier.get(n)) for n, p in programs.items()}
            report = report_of([plan for plan, _ in found.values()])
            compiled = {name: code for name, (_, code) in found.items() if code is not None}
        if not report.fits:
            needed = self._if_microbatched(report)
            return dataclasses.replace(report, microbatched_min_bytes=needed), None
        inputs = {name: program.inputs for name, program in programs.items()}
        return report, Executables(self._placed, compiled, inputs) if compile_all else None

    def _checkpointing(self) -> ProgramPlan:
        """Saving and restoring run no XLA program, so their peak is worked out from sizes."""
        slots, programs = self._placed.variable_slots(), self.programs.values()
        state_bytes = max([device_bytes(slots), *(program.state_bytes for program in programs)])
        largest = max(map(device_bytes, jax.tree.leaves(slots)))
        in_flight = max(min(CHECKPOINT_BUFFER_BYTES, state_bytes), largest)
        program = ProgramPlan(
            name="save and restore" if any(p.trains for p in programs) else "load weights",
            levers=Levers(),
            state_bytes=state_bytes,
            batch_bytes=self._input_bytes,
            temporary_bytes=2 * in_flight if self._device.platform == "cpu" else 0,
            allowance_bytes=self._device.allowance_bytes(),
            unplanned_peak_bytes=0,
        )
        return dataclasses.replace(program, unplanned_peak_bytes=program.peak_bytes)

    def _if_microbatched(self, report: Report) -> int | None:
        """For a run that does not fit, what it would need if its examples were independent."""
        peaks = {program.name: program.peak_bytes for program in report.programs}
        for name, program in self.programs.items():
            tied = program.trains and program.batch_size > 1 and not program.independent_examples
            if tied and peaks[name] > report.limit_bytes:
                declared = dataclasses.replace(program, independent_examples=True)
                peaks[name] = self.planner.choose(declared).peak_bytes
        return max(peaks.values()) if max(peaks.values()) < report.peak_bytes else None
