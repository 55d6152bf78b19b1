"""A run's programs as `snugfit.plan` takes them, and its outcome in the trainer's words."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax

import snugfit
from snugfit.machine import Devices
from train.planning._host import HostShare
from train.reports._report import ProgramReport
from train.runtime._arrays import on_device, placed, share_bytes
from train.step._executables import Executables
from train.step._model import Variables
from train.step._programs import INITIALISE, BatchProgram, Programs, Split
from train.step._step import Clock
from train.task._task import Program


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What the library found for every program of a run, under one limit."""

    rounds: Sequence[Any]
    """The results of `snugfit.plan`."""
    programs: tuple[ProgramReport, ...]
    places: Mapping[str, Any]
    variable_places: Variables
    host_need_bytes: int

    @property
    def peak_bytes(self) -> int:
        return max(program.peak_bytes for program in self.programs)

    def executables(self, programs: Programs) -> Executables:
        compiled = {name: code for each in self.rounds for name, code in each.executables.items()}
        return Executables(programs, compiled, self.places, self.variable_places)


class Functions:
    """Each is traced once, when a plan first needs it, and then serves every limit."""

    def __init__(
        self,
        programs: Programs,
        devices: Devices,
        matmul_precision: str,
        reader_bytes: int,
        inference: Sequence[Program] | None = None,
    ) -> None:
        """Those of a training run or, with `inference`, of a run that only loads the weights."""
        self._programs, self._devices, self._precision = programs, devices, matmul_precision
        self._trains = inference is None
        with self._settings():
            if inference is None:
                found = programs.training(devices.count, devices.platform)
            else:
                found = [
                    programs.inference(each, devices.count, devices.platform) for each in inference
                ]
        self.batch_programs = {program.name: program for program in found}
        self._host = HostShare.of(devices, found if self._trains else (), reader_bytes)
        self.input_bytes = self._host.charged(self._host.reading_bytes)
        self._function = functools.cache(self._new_function)
        self._starts: dict[Any, dict[str, snugfit.Function]] = {}

    @property
    def largest(self) -> BatchProgram:
        return self._largest_first()[0]

    def plan(
        self,
        limit_bytes: int,
        earlier: snugfit.Plan | None = None,
        only: Collection[str] | None = None,
    ) -> Outcome:
        """The steps and evaluations choose the layout. The state is then created in that.

        Where one part of the run is above the limit, the later ones are made no smaller than it.
        """
        if only is None:
            limit_bytes = max(limit_bytes, self.least_saving_bytes())
        chosen = [p for p in self._largest_first() if only is None or p.name in only]
        offered = {p.name: [self._function(p, split) for split in p.splits] for p in chosen}
        rounds = [self._planned(offered, limit_bytes, earlier)] if offered else []
        reports, places = {}, {}
        for name, program in self.batch_programs.items():
            if name in offered:
                report = rounds[0].reports[name]
                reports[name] = self._report(program, report)
                places[name] = placed(program.arguments[:2], report.plan.shardings[:2])
        variables = self._variable_places(places)
        state_bytes = max([share_bytes(variables), *(p.state_bytes for p in reports.values())])
        saving_bytes = self._host.saving_bytes(
            max(map(share_bytes, variables.values())), state_bytes
        )
        everything = (*reports.values(), self._saving(state_bytes, saving_bytes))
        if self._trains and only is None:
            room_bytes = max(limit_bytes, *(program.peak_bytes for program in everything))
            rounds.append(self._planned(self._start_functions(places), room_bytes, earlier))
            everything = (*map(self._start_report, rounds[1].reports.values()), *everything)
        return Outcome(
            rounds, everything, places, variables, self._host_need(reports, saving_bytes)
        )

    def smallest_bytes(self) -> int:
        """The smallest limit that fits."""
        limit_bytes = 1
        while (peak_bytes := self.plan(limit_bytes).peak_bytes) > limit_bytes:
            limit_bytes = peak_bytes
        return limit_bytes

    def microbatched_bytes(self, name: str, limit_bytes: int) -> int:
        """What a step whose examples are tied would need if it could take them one by one."""
        program = self.batch_programs[name]
        function = self._function(program, Split(program.splits[-1].pieces, 1))
        return self._planned({name: function}, limit_bytes, None).peak_bytes

    def estimates(self) -> list[tuple[int, int]]:
        """The fixed bytes and the least temporaries of the largest step. It compiles nothing.

        There is a pair for the whole step, and one for its finest split.
        """
        step, found = self.largest, []
        for split in dict.fromkeys((step.splits[0], step.splits[-1])):
            planned = self._planned({step.name: self._function(step, split)}, 1, None)
            report = planned.reports[step.name]
            found.append((report.fixed_bytes, report.least_live_bytes))
        return found

    def least_saving_bytes(self) -> int:
        """What saving or loading would need if all the state were spread evenly."""
        if self._devices.platform != "cpu":  # The state may be offloaded, and the host does this.
            return 0
        shapes, count = self._programs.model.shapes, self._devices.count
        states = [shapes, *(program.state for program in self.batch_programs.values())]
        state_bytes = max(map(share_bytes, states)) // count
        largest_bytes = max(map(share_bytes, shapes.values())) // count
        return self._saving(
            state_bytes, self._host.saving_bytes(largest_bytes, state_bytes)
        ).peak_bytes

    def _largest_first(self) -> list[BatchProgram]:
        """So that a layout which cannot hold the run is given up soon."""

        def size(program: BatchProgram) -> tuple[int, ...]:
            return program.trains, share_bytes(program.state), share_bytes(program.batch)

        return sorted(self.batch_programs.values(), key=size)[::-1]

    @contextlib.contextmanager
    def _settings(self) -> Iterator[None]:
        with jax.default_matmul_precision(self._precision), self._devices.as_default():
            yield

    def _planned(self, offered: Any, limit_bytes: int, earlier: snugfit.Plan | None) -> Any:
        with self._settings():
            return snugfit.plan(
                offered,
                memory_limit=f"{limit_bytes} bytes",
                reserved_bytes=self.input_bytes,
                state=(),
                devices=self._devices.count,
                earlier=earlier,
                target=self._devices.target,
            )

    def _new_function(self, program: BatchProgram, split: Split) -> snugfit.Function:
        return snugfit.Function(
            program.build(split),
            program.arguments,
            state=program.state,
            reserved_bytes=sum(map(self._host.charged, self._held_bytes(program))),
            donate_argnums=(0,) * program.trains,
        )

    def _held_bytes(self, program: BatchProgram) -> tuple[int, int]:
        """On the host for this program alone: by its caller, and as batches on their way."""
        return program.caller_bytes, 0 if self._trains else self._host.batches_bytes(program)

    def _variable_places(self, places: Mapping[str, Any]) -> Variables:
        for name, (state, _) in places.items():
            return state.variables if self.batch_programs[name].trains else state
        return on_device(self._programs.model.shapes, self._devices.own[0])

    def _start_functions(self, places: Mapping[str, Any]) -> dict[str, snugfit.Function]:
        """Those that create the weights, and the optimiser state of each stage's new groups."""
        programs = self._programs
        names = (programs.step_name(s, programs.batch_shapes(s)[0]) for s in programs.stages)
        states = [places[name][0] for name in names]
        if (key := tuple(jax.tree.leaves(states))) in self._starts:
            return self._starts[key]

        def once(function: Any, argument: Any, results: Any, idle: Any = ()) -> snugfit.Function:
            shardings = jax.tree.map(lambda place: place.sharding, results)
            options = {"state": idle, "runs_once": True, "out_shardings": shardings}
            return snugfit.Function(function, (argument,), **options)

        found = {INITIALISE: once(programs.initialise, Clock.at(0), states[0].variables)}
        for stage, (variables, optimizers) in zip(programs.stages, states, strict=True):
            groups = programs.started_groups(stage)
            started = {group.name: optimizers[group.name] for group in groups}
            kept = [state for name, state in optimizers.items() if name not in started]
            if groups:
                start = once(programs.start(groups), variables, started, kept)
                found[programs.start_name(stage)] = start
        return self._starts.setdefault(key, found)

    def _report(self, program: BatchProgram, report: snugfit.Report) -> ProgramReport:
        state, batch, *_ = (*report.arguments, None)
        caller_bytes, batches_bytes = map(self._host.charged, self._held_bytes(program))
        input_bytes, parts = self.input_bytes + batches_bytes, report.parts
        idle_bytes = parts["reserved"] - input_bytes - caller_bytes
        return ProgramReport(
            name=program.name,
            peak_bytes=report.peak_bytes,
            state_bytes=state.size_bytes + idle_bytes,
            batch_bytes=batch.size_bytes + input_bytes,
            allowance_bytes=parts["allowance"] + caller_bytes,
            report=report,
            split=program.splits[report.plan.functions[program.name].alternative],
        )

    def _start_report(self, report: snugfit.Report) -> ProgramReport:
        parts = report.parts
        held_bytes = parts["arguments"] + parts["results"] + parts["reserved"]
        return ProgramReport(
            name=report.name,
            peak_bytes=report.peak_bytes,
            state_bytes=held_bytes - self.input_bytes,
            batch_bytes=self.input_bytes,
            allowance_bytes=parts["allowance"],
            report=report,
        )

    def _saving(self, state_bytes: int, saving_bytes: int) -> ProgramReport:
        """Saving and restoring run no XLA program, so their peak is worked out from sizes."""
        allowance_bytes = self._devices.allowance_bytes()
        fixed_bytes = state_bytes + self.input_bytes + allowance_bytes
        return ProgramReport(
            name="save and restore" if self._trains else "load weights",
            peak_bytes=fixed_bytes + self._host.charged(saving_bytes),
            state_bytes=state_bytes,
            batch_bytes=self.input_bytes,
            allowance_bytes=allowance_bytes,
        )

    def _host_need(self, reports: Mapping[str, ProgramReport], saving_bytes: int) -> int:
        """What each process needs beside its accelerators."""
        if self._devices.platform == "cpu":
            return 0
        pinned_bytes = max((report.host_bytes for report in reports.values()), default=0)
        caller_bytes = max(map(sum, map(self._held_bytes, self.batch_programs.values())), default=0)
        own_bytes = self._host.reading_bytes + saving_bytes + caller_bytes
        return own_bytes + self._devices.sharing * pinned_bytes
