"""A trained model's programs under a limit. Its weights and plans are kept between calls."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from flax import nnx

from snugfit.machine import Devices, release_memory
from train.common._console import say, status
from train.planning._host import READER_BYTES
from train.planning._planning import Planning
from train.reports._report import Report, observed
from train.reports._words import describe_observed
from train.runtime._arrays import Place, on_device
from train.step._executables import Executables
from train.step._model import Variables
from train.task._config import Config
from train.task._task import Program, Run
from train.weights._trained import Trained

T = TypeVar("T")

MOST_PROGRAMS = 8
"""How many compiled programs are held at once. Each size of picture may be one, and takes MiBs."""


class _Group(NamedTuple):
    """Programs that were planned together."""

    report: Report
    executables: Executables
    host_bytes: Mapping[Hashable, int]
    """By program, the most that its caller and the reader may hold without passing the limit."""


class Runner:
    def __init__(
        self,
        trained: Trained,
        config: Config,
        limit: str | int | None,
        devices: Devices,
        *,
        alone: bool = False,
    ) -> None:
        """`alone`, it has the process to itself, and may clear JAX's caches."""
        self._alone = alone
        self._planning = Planning(config, devices, limit, trained.weights.vocabulary())
        self.config, self.limit_bytes = config, self._planning.limit_bytes
        self.task, self._model = self._planning.programs.task, self._planning.programs.model
        self._load = trained.loader(self.task, self._model.shapes)
        self._variables: Variables | None = None
        self._groups: list[_Group] = []
        """The most recently used comes last."""

    def load(self) -> None:
        """Reads the weights now. With several devices they wait on the host for the first plan."""
        if self._planning.devices.count == 1:
            self._placed(self._planning.inference([], 0)[1].variable_places)
        else:
            self._placed(on_device(self._model.shapes, jax.devices("cpu")[0]))

    def module(self) -> nnx.Module:
        assert self._variables is not None
        model = self._model.build(self._variables)
        model.eval()
        return model

    def run(self, programs: Sequence[Program], reader_bytes: int, work: Callable[[Run], T]) -> T:
        self._prepare(programs, reader_bytes, MOST_PROGRAMS)
        return work(self._runner(programs, reader_bytes))

    def run_observed(
        self,
        programs: Sequence[Program],
        reader_bytes: int,
        work: Callable[[Run], T],
        at_once: int = MOST_PROGRAMS,
    ) -> tuple[T, Report]:
        """For a command, which has not yet read the weights, and prints the peak that it saw."""
        report = self._prepare(programs, reader_bytes, at_once) or self._hold([], 0).report
        with contextlib.closing(self._planning.devices.monitor()) as monitor, status("Running"):
            self._placed(self._groups[-1].executables.variable_places)
            result = work(self._runner(programs, reader_bytes))
            report = observed(report, monitor)
        say(describe_observed(report))
        return result, report

    def _prepare(
        self, programs: Sequence[Program], reader_bytes: int, at_once: int
    ) -> Report | None:
        """Plans what is new, so that a refusal comes before any work. Gives the largest plan.

        Only the first programs are held. The others come back from the library's cache in turn.
        """
        new = [program for program in programs if not self._group_of(program, reader_bytes)]
        if not new:
            return None
        largest = self._hold(new[:at_once], reader_bytes).report
        for start in range(at_once, len(new), at_once):
            report = self._plan(new[start : start + at_once], reader_bytes).report
            largest = max(largest, report, key=lambda each: each.peak_bytes)
            self._free()
        return largest

    def _runner(self, programs: Sequence[Program], reader_bytes: int) -> Run:
        positions = {program.name: index for index, program in enumerate(programs)}
        used: set[str] = set()

        def run(name: str, batch: Any) -> Any:
            if not (group := self._group_of(programs[positions[name]], reader_bytes)):
                # Work that comes back to a program would load it again and again, so it gets all.
                next_ones = programs if name in used else programs[positions[name] :]
                new = [each for each in next_ones if not self._group_of(each, reader_bytes)]
                if name in used:
                    self._groups.append(group := self._plan(new, reader_bytes))
                else:
                    group = self._hold(new[:MOST_PROGRAMS], reader_bytes)
            used.add(name)
            variables = self._placed(group.executables.variable_places)
            return group.executables.runner(variables, self.config.seed)(name, batch)

        return run

    def _group_of(self, program: Program, reader_bytes: int) -> _Group | None:
        key, host_bytes = _key(program), _host_bytes(program, reader_bytes)
        for index, group in enumerate(self._groups):
            if host_bytes <= group.host_bytes.get(key, -1):
                self._groups.append(self._groups.pop(index))
                return group
        return None

    def _hold(self, programs: Sequence[Program], reader_bytes: int) -> _Group:
        """First drops the programs that have gone unused for longest."""
        groups = self._groups
        while groups and len(programs) + sum(len(g.host_bytes) for g in groups) > MOST_PROGRAMS:
            del groups[0]
            self._free()
        groups.append(self._plan(programs, reader_bytes))
        return groups[-1]

    def _plan(self, programs: Sequence[Program], reader_bytes: int) -> _Group:
        report, executables = self._planning.inference(programs, reader_bytes)
        room_bytes = min(self.limit_bytes, report.machine_bytes or self.limit_bytes)
        spare_bytes = room_bytes - report.peak_bytes
        allowed = {_key(each): _host_bytes(each, reader_bytes) + spare_bytes for each in programs}
        # The library's reports hold the executables, which must go when the group does.
        figures = tuple(dataclasses.replace(each, report=None) for each in report.programs)
        return _Group(dataclasses.replace(report, programs=figures), executables, allowed)

    def _free(self) -> None:
        """A plan's objects refer to each other, so its executables go only with a collection."""
        if self._alone:
            jax.clear_caches()  # They keep traces for each shape.
        release_memory()

    def _placed(self, places: Mapping[str, Place]) -> Variables:
        """The weights are read once. If a later plan lays them out anew, they move one by one."""
        if self._variables is None:
            self._variables = self._load(places)
        for path, place in places.items():
            if self._variables[path].sharding != place.sharding:
                moved = jax.device_put(self._variables[path], place.sharding)
                self._variables[path] = moved.block_until_ready()
        return self._variables


def _key(program: Program) -> Hashable:
    leaves, structure = jax.tree.flatten(program.batch)
    return program.name, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)


def _host_bytes(program: Program, reader_bytes: int) -> int:
    return max(reader_bytes, READER_BYTES) + program.caller_bytes
