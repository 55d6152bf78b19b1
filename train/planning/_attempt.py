"""All programs of a run under one layout: whether they can fit, and with which levers."""

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence

import jax

from train.memory._analysis import Computation
from train.memory._cache import AnalysisCache
from train.memory._plan import Levers
from train.memory._planner import Planner, ProgramPlan
from train.memory._slots import device_bytes
from train.reports._report import Report
from train.step._computations import Computations
from train.step._executables import Executables
from train.task._config import Config
from train.workdir._checkpoints import CHECKPOINT_BUFFER_BYTES


class Attempt:
    def __init__(
        self,
        config: Config,
        placed: Computations,
        programs: Sequence[Computation],
        limit_bytes: int,
        reader_bytes: int,
        cache: AnalysisCache,
        show: Callable[[str], None],
    ) -> None:
        self.programs = {
            program.name: dataclasses.replace(program, matmul_precision=config.matmul_precision)
            for program in programs
        }
        self.placed, self._limit_bytes = placed, limit_bytes
        self._device, self._layout = placed.device, placed.placement.layout
        batch_bytes = max((program.batch_bytes for program in programs), default=0)
        self._feeding = batch_bytes, reader_bytes
        self.input_bytes = self._device.input_bytes(batch_bytes, reader_bytes)
        self.planner = Planner(self._device, limit_bytes, self.input_bytes, cache, show)

    def fits(self) -> bool:
        return self.least_bytes(self.programs) <= self._limit_bytes

    def least_bytes(self, names: Container[str]) -> int:
        """What these programs need. It starts with the largest, and stops at one too big."""
        # Sharding the optimiser adds no communication, so it comes before any lever that adds work.
        with_levers = self._layout.sharding != "data"
        most = self._checkpointing().peak_bytes
        for program in (program for program in self._largest_first() if program.name in names):
            if (most := max(most, self.fixed_bytes(program))) > self._limit_bytes:
                break
            least = self.planner.least_bytes(program, self._limit_bytes, with_levers=with_levers)
            most = max(most, least)
        return most

    def smallest_bytes(self) -> int:
        """The smallest limit that fits. No program is tightened below what another needs."""
        most = self._checkpointing().peak_bytes
        for program in self._largest_first():
            most = max(most, self.planner.least_bytes(program, most))
        return most

    def step_bytes(self) -> int:
        """What the largest step needs with every lever: a quick guide to whether the run fits."""
        if (fixed_bytes := self.fixed_bytes(self.largest_step)) > self._limit_bytes:
            return fixed_bytes
        return self.planner.tightest_bytes(self.largest_step)

    def fixed_bytes(self, program: Computation) -> int:
        """The part of its peak that no lever changes."""
        allowance_bytes = self._device.allowance_bytes(program.caller_bytes)
        return program.state_bytes + self.input_bytes + allowance_bytes

    @property
    def largest_step(self) -> Computation:
        return self._largest_first()[0]

    def _largest_first(self) -> list[Computation]:
        programs = self.programs.values()
        return sorted(programs, key=lambda p: (p.trains, p.state_bytes, p.batch_bytes))[::-1]

    def plan(
        self, earlier: Mapping[str, Levers], *, compile_all: bool
    ) -> tuple[Report, Executables | None]:
        planner, programs = self.planner, self.programs

        def report_of(plans: Sequence[ProgramPlan]) -> Report:
            return Report(
                device=self._device.name,
                limit_bytes=self._limit_bytes,
                programs=(*plans, self._checkpointing()),
                parameter_counts=self.placed.blueprint.parameter_counts(),
                planning_seconds=0.0,
                layout=self._layout,
                host_need_bytes=self._host_need_bytes(plans),
                compiled_only=self._device.card is not None,
                opt_ins=tuple(key for key, value in vars(self.placed.opt_ins).items() if value),
            )

        compiled = {}
        if compile_all:
            found = {n: planner.choose_and_compile(p, earlier.get(n)) for n, p in programs.items()}
            report = report_of([plan for plan, _ in found.values()])
            compiled = {name: code for name, (_, code) in found.items() if code is not None}
        else:
            report = report_of([planner.choose(p, earlier.get(n)) for n, p in programs.items()])
        if not report.fits:
            needed = self._if_microbatched(report)
            return dataclasses.replace(report, microbatched_min_bytes=needed), None
        inputs = {name: program.inputs for name, program in programs.items()}
        spare = report.limit_bytes - report.peak_bytes
        return report, Executables(self.placed, compiled, inputs, spare) if compile_all else None

    def _checkpointing(self) -> ProgramPlan:
        """Saving and restoring run no XLA program, so their peak is worked out from sizes."""
        programs = self.programs.values()
        program = ProgramPlan(
            name="save and restore" if any(p.trains for p in programs) else "load weights",
            levers=Levers(),
            state_bytes=self._state_bytes(),
            batch_bytes=self.input_bytes,
            temporary_bytes=self._saving_bytes() if self._device.platform == "cpu" else 0,
            allowance_bytes=self._device.allowance_bytes(),
            unplanned_peak_bytes=0,
        )
        return dataclasses.replace(program, unplanned_peak_bytes=program.peak_bytes)

    def _saving_bytes(self) -> int:
        """The two buffers on the host, for each device."""
        largest = max(map(device_bytes, jax.tree.leaves(self.placed.variable_slots())))
        return 2 * max(min(CHECKPOINT_BUFFER_BYTES, self._state_bytes()), largest)

    def _state_bytes(self) -> int:
        weights = device_bytes(self.placed.variable_slots())
        return max([weights, *(program.state_bytes for program in self.programs.values())])

    def _host_need_bytes(self, plans: Sequence[ProgramPlan]) -> int:
        if self._device.platform == "cpu":
            return 0
        pinned_bytes = max((plan.host_bytes for plan in plans), default=0)
        caller_bytes = max((p.caller_bytes for p in self.programs.values()), default=0)
        own_bytes = pinned_bytes + self._saving_bytes()
        return self._device.host_bytes(*self._feeding, own_bytes) + caller_bytes

    def _if_microbatched(self, report: Report) -> int | None:
        """For a run that does not fit, what it would need if its examples were independent."""
        peaks = {program.name: program.peak_bytes for program in report.programs}
        for name, program in self.programs.items():
            tied = program.trains and program.batch_size > 1 and not program.independent_examples
            if (
                tied
                and not self.placed.opt_ins.norm_batch_size
                and peaks[name] > report.limit_bytes
            ):
                declared = dataclasses.replace(program, independent_examples=True)
                peaks[name] = self.planner.choose(declared).peak_bytes
        return max(peaks.values()) if max(peaks.values()) < report.peak_bytes else None
