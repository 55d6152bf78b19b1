"""From a config and a limit to a report and, if it fits, the executables."""

import copy
import dataclasses
import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import snugfit
from snugfit.machine import Devices, collecting_new_objects
from train.common._console import status
from train.common._errors import InputError, OutOfMemoryError
from train.common._sizes import MIB
from train.planning import _machine as machine
from train.planning._functions import Functions, Outcome
from train.planning._size_keys import naming_sizes, sizes_of
from train.reports._report import Report, refusal
from train.reports._words import describe_keys, host_shortage
from train.runtime._arrays import share_bytes
from train.step._executables import Executables
from train.step._opt_ins import OptIns
from train.step._programs import Programs
from train.task._binding import task_of
from train.task._config import Config, keys_of, with_values
from train.task._task import Program, Vocabulary

_LEAST_RETREAT_BYTES, _RETREAT_SHARE = 64 * MIB, 0.05


class Planning:
    """A config, its devices and its limit. Building this compiles nothing.

    `reader_bytes` is what reading the largest example of the training data takes.
    """

    def __init__(
        self,
        config: Config,
        devices: Devices,
        memory_limit: str | int | None = None,
        vocabulary: Vocabulary | None = None,
        reader_bytes: int = 0,
    ) -> None:
        self.config, self.devices = config, devices
        self._vocabulary, self._reader_bytes = vocabulary or {}, reader_bytes
        self.limit_bytes = devices.limit_bytes(memory_limit)
        for key in keys_of(config, "card_keys") if devices.target else ():
            if getattr(config, key):
                raise InputError(f"--target cannot compile {key}, which needs the card itself.")
        with naming_sizes(config):
            self.programs = Programs(task_of(config, self._vocabulary), OptIns.of(config))

    @functools.cached_property
    def functions(self) -> Functions:
        """Those of a training run."""
        return self._functions(self._reader_bytes)

    def with_values(self, values: Mapping[str, Any]) -> "Planning":
        config, limit = with_values(self.config, values), f"{self.limit_bytes} bytes"
        return Planning(config, self.devices, limit, self._vocabulary, self._reader_bytes)

    def on(self, devices: Devices) -> "Planning":
        other = copy.copy(self)
        other.devices = devices
        vars(other).pop("functions", None)
        return other

    @collecting_new_objects()
    def report(self, earlier: snugfit.Plan | None = None) -> Report:
        """Of a training run under the limit, whether or not this machine has that much."""
        room = machine.room(self.devices, self.limit_bytes, together=False)
        started = time.perf_counter()
        return room.added_to(self._plan(self.functions, self.limit_bytes, earlier, started)[0])

    @collecting_new_objects()
    def training(self, earlier: snugfit.Plan | None = None) -> tuple[Report, Executables | None]:
        """It is to run here, so it also keeps to what the machine has free."""
        started = time.perf_counter()
        return self._plan_to_run(self.functions, self.limit_bytes, earlier, started)

    @collecting_new_objects()
    def inference(
        self, programs: Sequence[Program], reader_bytes: int
    ) -> tuple[Report, Executables]:
        """Plans a run that loads the weights alone."""
        started = time.perf_counter()
        functions = self._functions(reader_bytes, programs)
        report, executables = self._plan_to_run(functions, self.limit_bytes, None, started)
        if executables is None:
            raise refusal(report)
        return report, executables

    def smallest_bytes(self) -> int:
        with naming_sizes(self.config):
            return self.functions.smallest_bytes()

    def tighter_than(self, failed: Report) -> tuple[Report, Executables | None]:
        """After the device ran out of memory.

        An accelerator has lacked workspace or a block in one piece, so it gets a plan a little
        lower. On CPU another program has taken the memory, so the plan is halfway to the smallest
        or, where that would save little, the smallest.
        """
        started = time.perf_counter()
        with status("Planning"):
            smallest = self.smallest_bytes()
        if (spare := failed.peak_bytes - smallest) <= 0:
            return failed, None
        limit_bytes = smallest + (spare // 2 if spare > smallest // 4 else 0)
        if self.devices.platform != "cpu":
            lower_bytes = max(_LEAST_RETREAT_BYTES, int(_RETREAT_SHARE * failed.peak_bytes))
            limit_bytes = max(smallest, failed.peak_bytes - lower_bytes)
        return self._plan_to_run(self.functions, limit_bytes, None, started)

    def _functions(
        self, reader_bytes: int, inference: Sequence[Program] | None = None
    ) -> Functions:
        precision = self.config.matmul_precision
        with naming_sizes(self.config):
            return Functions(self.programs, self.devices, precision, reader_bytes, inference)

    def _plan_to_run(
        self, functions: Functions, asked_bytes: int, earlier: snugfit.Plan | None, started: float
    ) -> tuple[Report, Executables | None]:
        """Compiling takes memory too, so the machine is looked at again once there is a plan."""
        room, limit_bytes = machine.room(self.devices, asked_bytes), asked_bytes
        while True:
            limit_bytes = max(1, min(limit_bytes, room.device_bytes))
            report, outcome = self._plan(functions, limit_bytes, earlier, started)
            report = dataclasses.replace(report, kept_to_machine=limit_bytes < asked_bytes)
            if not report.fits:
                return room.added_to(report), None
            with status("Planning"):
                executables = outcome.executables(self.programs)
            room = machine.room(self.devices, asked_bytes)
            if not (report := room.added_to(report)).above_machine:
                break
        if report.above_host:
            keys = describe_keys(report.sizes)
            raise OutOfMemoryError(f"{host_shortage(report)} Free some memory, or change {keys}.")
        seconds = time.perf_counter() - started
        report = dataclasses.replace(report, limit_bytes=asked_bytes, planning_seconds=seconds)
        return report, executables

    def _plan(
        self, functions: Functions, limit_bytes: int, earlier: snugfit.Plan | None, started: float
    ) -> tuple[Report, Outcome]:
        with status("Planning"), naming_sizes(self.config):
            outcome = functions.plan(limit_bytes, earlier)
            report = Report(
                device=self.devices.name,
                devices=self.devices.count,
                weight_bytes=share_bytes(outcome.variable_places),
                limit_bytes=limit_bytes,
                programs=outcome.programs,
                parameter_counts=self.programs.model.parameter_counts(),
                microbatched_min_bytes=self._if_microbatched(functions, outcome, limit_bytes),
                host_need_bytes=outcome.host_need_bytes,
                compiled_only=self.devices.target is not None,
                opt_ins=tuple(key for key, value in vars(self.programs.opt_ins).items() if value),
                sizes=sizes_of(self.config),
                planning_seconds=time.perf_counter() - started,
            )
        return report, outcome

    def _if_microbatched(self, functions: Functions, outcome: Outcome, limit: int) -> int | None:
        """For a run that does not fit, what it would need if its examples were independent."""
        peaks = {program.name: program.peak_bytes for program in outcome.programs}
        for name, program in functions.batch_programs.items():
            tied = program.ties_examples and not self.programs.opt_ins.norm_batch_size
            if tied and peaks[name] > limit:
                peaks[name] = min(peaks[name], functions.microbatched_bytes(name, limit))
        return max(peaks.values()) if max(peaks.values()) < outcome.peak_bytes else None
