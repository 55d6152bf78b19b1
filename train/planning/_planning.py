"""From a config and a limit to a report and, if it fits, the executables."""

import copy
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from snugfit._cpu._host import collecting_new_objects
from snugfit._xla._margin import widen_margin
from train.common._console import status
from train.common._errors import DoesNotFitError, OutOfMemoryError
from train.memory._analysis import Computation
from train.memory._cache import AnalysisCache, cache_executables
from train.memory._device import Device
from train.memory._plan import Layout, Plan
from train.planning import _machine as machine
from train.planning._attempt import Attempt
from train.planning._size_keys import naming_sizes, sizes_of
from train.reports._report import Report
from train.reports._words import describe_keys, host_shortage
from train.step._computations import Computations
from train.step._executables import Executables
from train.step._opt_ins import OptIns
from train.task._binding import task_of
from train.task._config import Config, with_values
from train.task._task import Program, Vocabulary

Programs = Callable[[Computations], Sequence[Computation]]


class Planning:
    """A config, its devices and its limit. Building this compiles nothing."""

    def __init__(
        self,
        config: Config,
        memory_limit: str | int | None,
        vocabulary: Vocabulary | None = None,
        device: Device | None = None,
    ) -> None:
        self.config, self._vocabulary = config, vocabulary or {}
        self.device = device or Device.default(memory_limit=memory_limit)
        self.limit_bytes = self.device.limit_bytes(memory_limit)
        cache_executables()
        self._caches: dict[tuple[Programs, Layout], AnalysisCache] = {}
        with naming_sizes(config):
            task = task_of(config, self._vocabulary)
            self.computations = Computations(task, self.device, OptIns.of(config))

    def with_values(self, values: Mapping[str, Any]) -> "Planning":
        config = with_values(self.config, values)
        return Planning(config, f"{self.limit_bytes} bytes", self._vocabulary, self.device)

    def on(self, device: Device) -> "Planning":
        other = copy.copy(self)
        other.device = device
        return other

    def training(
        self, reader_bytes: int, earlier: Plan | None = None, *, compile_all: bool = True
    ) -> tuple[Report, Executables | None]:
        """With `compile_all` it is to run here, so it also keeps to what the machine has free."""
        if compile_all:
            return self._plan_to_run(Computations.training, reader_bytes, earlier)
        room = machine.room(self.device, self.limit_bytes, together=False)
        report, _ = self._plan(Computations.training, reader_bytes, earlier, compile_all=False)
        return room.added_to(report), None

    def tighter_than(self, failed: Report, reader_bytes: int) -> tuple[Report, Executables | None]:
        """After the device ran out of memory.

        An accelerator has lacked workspace or a block in one piece, so it gets a plan a little
        lower, and a wider margin in later runs. On CPU another program has taken the memory, so the
        plan is halfway to the smallest or, where that would save little, the smallest.
        """
        with status("Planning") as show:
            smallest = self.tightest(reader_bytes, show).smallest_bytes()
        if (spare := failed.peak_bytes - smallest) <= 0:
            return failed, None
        limit_bytes = smallest + (spare // 2 if spare > smallest // 4 else 0)
        if self.device.platform != "cpu":
            lower_bytes = widen_margin(self.device.own[0], failed.peak_bytes)
            limit_bytes = max(smallest, failed.peak_bytes - lower_bytes)
        return self.under(limit_bytes).training(reader_bytes)

    def inference(
        self, programs: Sequence[Program], reader_bytes: int
    ) -> tuple[Report, Executables]:
        """Plans a run that loads the weights alone."""
        report, executables = self._plan_to_run(lambda c: c.inference(programs), reader_bytes, None)
        if executables is None:
            raise DoesNotFitError(report)
        return report, executables

    def attempt(
        self,
        layout: Layout,
        reader_bytes: int,
        show: Callable[[str], None],
        programs: Programs = Computations.training,
    ) -> Attempt:
        placed = self.computations.under(self.device, layout)
        cache = self._caches.setdefault((programs, layout), AnalysisCache(self.device))
        return Attempt(
            self.config, placed, programs(placed), self.limit_bytes, reader_bytes, cache, show
        )

    def tightest(self, reader_bytes: int, show: Callable[[str], None]) -> Attempt:
        *_, layout = self.layouts()
        return self.attempt(layout, reader_bytes, show)

    def layouts(self) -> Iterator[Layout]:
        """From the least communication to the least memory."""
        layout = Layout(self.device.count)
        if self.device.count == 1:
            yield layout
        else:
            for sharding in ("data", "optimizer", "weights", "layers"):
                if sharding != "layers" or self.computations.streamed_weights:
                    yield (layout := Layout(self.device.count, sharding))
        if self.device.platform != "cpu":  # A CPU's host memory is its own.
            yield dataclasses.replace(layout, offload_optimizer=True)

    def under(self, limit_bytes: int) -> "Planning":
        other = copy.copy(self)
        other.limit_bytes = limit_bytes
        return other

    def _plan_to_run(
        self, programs: Programs, reader_bytes: int, earlier: Plan | None
    ) -> tuple[Report, Executables | None]:
        """Compiling takes memory too, so the machine is looked at again once there is a plan."""
        room, limit_bytes = machine.room(self.device, self.limit_bytes), self.limit_bytes
        while True:
            limit_bytes = max(1, min(limit_bytes, room.device_bytes))
            report, executables = self.under(limit_bytes)._plan(programs, reader_bytes, earlier)
            report = dataclasses.replace(report, kept_to_machine=limit_bytes < self.limit_bytes)
            if executables is None:
                return room.added_to(report), None
            room = machine.room(self.device, self.limit_bytes)
            if not (report := room.added_to(report)).above_machine:
                break
            del executables
        if report.above_host:
            keys = describe_keys(report.sizes)
            raise OutOfMemoryError(f"{host_shortage(report)} Free some memory, or change {keys}.")
        return dataclasses.replace(report, limit_bytes=self.limit_bytes), executables

    def _plan(
        self, programs: Programs, reader_bytes: int, earlier: Plan | None, compile_all: bool = True
    ) -> tuple[Report, Executables | None]:
        """Takes the `earlier` layout while it fits, or else the first that does, or the last."""
        started = time.perf_counter()
        with status("Planning") as show, collecting_new_objects(), naming_sizes(self.config):
            layouts = list(self.layouts())
            if earlier and earlier.layout in layouts[1:]:
                layouts.insert(0, earlier.layout)
            for index, layout in enumerate(layouts, start=1):
                attempt = self.attempt(layout, reader_bytes, show, programs)
                if index == len(layouts) or attempt.fits():
                    break
            levers = earlier.programs if earlier and earlier.layout == layout else {}
            report, executables = attempt.plan(levers, compile_all=compile_all)
        seconds = time.perf_counter() - started
        report = dataclasses.replace(report, planning_seconds=seconds, sizes=sizes_of(self.config))
        return report, executables
