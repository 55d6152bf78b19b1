"""A trained model's programs under a limit. Its weights and plans are kept between calls."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from flax import nnx

from snugfit.machine import Devices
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


class _Planned(NamedTuple):
    report: Report
    executables: Executables
    host_bytes: int
    """What the plan has set aside for reading the inputs and for the program's caller."""


class Runner:
    def __init__(
        self, trained: Trained, config: Config, limit: str | int | None, devices: Devices
    ) -> None:
        self._planning = Planning(config, devices, limit, trained.weights.vocabulary())
        self.config, self.limit_bytes = config, self._planning.limit_bytes
        self.task, self._model = self._planning.programs.task, self._planning.programs.model
        self._load = trained.loader(self.task, self._model.shapes)
        self._variables: Variables | None = None
        self._planned: dict[Any, _Planned] = {}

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
        planned = {program.name: self._plan(program, reader_bytes) for program in programs}

        def run(name: str, batch: Any) -> Any:
            executables = planned[name].executables
            variables = self._placed(executables.variable_places)
            return executables.runner(variables, self.config.seed)(name, batch)

        return work(run)

    def run_observed(
        self, programs: Sequence[Program], reader_bytes: int, work: Callable[[Run], T]
    ) -> tuple[T, Report]:
        report, executables = self._planning.inference(programs, reader_bytes)
        with contextlib.closing(self._planning.devices.monitor()) as monitor, status("Running"):
            variables = self._placed(executables.variable_places)
            result = work(executables.runner(variables, self.config.seed))
            report = observed(report, monitor)
        say(describe_observed(report))
        return result, report

    def _plan(self, program: Program, reader_bytes: int) -> _Planned:
        leaves, structure = jax.tree.flatten(program.batch)
        key = (program.name, structure, *((leaf.shape, leaf.dtype) for leaf in leaves))
        host_bytes = max(reader_bytes, READER_BYTES) + program.caller_bytes
        kept = self._planned.get(key)
        if not kept or host_bytes - kept.host_bytes > self.limit_bytes - kept.report.peak_bytes:
            planned = self._planning.inference([program], reader_bytes)
            self._planned[key] = _Planned(*planned, host_bytes)
        return self._planned[key]

    def _placed(self, places: Mapping[str, Place]) -> Variables:
        """The weights are read once. If a later plan lays them out anew, they move one by one."""
        if self._variables is None:
            self._variables = self._load(places)
        for path, place in places.items():
            if self._variables[path].sharding != place.sharding:
                moved = jax.device_put(self._variables[path], place.sharding)
                self._variables[path] = moved.block_until_ready()
        return self._variables
