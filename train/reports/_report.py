"""The result of planning, and its JSON form."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import snugfit
from snugfit import DoesNotFitError
from snugfit.machine import PeakMonitor
from train.common._sizes import format_size
from train.reports._findings import Advice, Peak
from train.reports._report_page import report_page
from train.reports._subject import Subject, shown_values
from train.step._programs import Split
from train.workdir._plan_file import plan_to_json

_FORMAT_VERSION = 2
_PARTS = ("state", "batch", "temporary", "allowance", "unplanned_peak", "host")


@dataclass(frozen=True, kw_only=True)
class ProgramReport:
    """One program of a run. Its state, batch, temporaries and allowance add up to its peak."""

    name: str
    peak_bytes: int
    state_bytes: int
    batch_bytes: int
    allowance_bytes: int
    report: snugfit.Report | None = None
    """The library's, with the levers and the buffers. Saving and loading have none."""
    split: Split = Split()  # noqa: RUF009 (It is a tuple.)

    @property
    def temporary_bytes(self) -> int:
        return self.peak_bytes - self.state_bytes - self.batch_bytes - self.allowance_bytes

    @property
    def uses_levers(self) -> bool:
        return self.report is not None and not self.report.is_unplanned

    @property
    def unplanned_peak_bytes(self) -> int:
        """For a program that uses levers, reading this compiles it once more without them."""
        planned = self.report if self.uses_levers else None
        return planned.unplanned_peak_bytes if planned else self.peak_bytes

    @property
    def host_bytes(self) -> int:
        """What each device has offloaded. It is no part of the peak."""
        return self.report.host_bytes if self.report else 0


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a run needs, from `train.plan`. A notebook shows it as a page.

    Sizes are those on one device. Where the run does not fit, the figures are those of the
    smallest plan.
    """

    device: str
    """The kind of device."""
    limit_bytes: int
    """The memory limit."""
    programs: tuple[ProgramReport, ...]
    """Each has its `name`, the parts of its `peak_bytes`, and the library's `report`."""
    parameter_counts: Mapping[str, int]
    """By network. Frozen parameters count, and running statistics do not."""
    planning_seconds: float
    """The time to plan, without the search for what else fits."""
    microbatched_min_bytes: int | None = None
    """What a run that does not fit would need with independent examples, if that is less."""
    observed_peak_bytes: int | None = None
    """The peak that `measure` saw."""
    runtime_bytes: int | None = None
    """What the imports and the compiler held besides, with `measure`."""
    process_peak_bytes: int | None = None
    """The peak of the whole process, with `measure`."""
    seconds_per_step: float | None = None
    """The median for the slowest kind of step, with `measure`."""
    devices: int = 1
    """How many devices there are."""
    weight_bytes: int = 0
    """The parameters and running statistics on each device."""
    compiled_only: bool = False
    """Whether the device is a `--target` that was compiled for, and is not there."""
    min_devices: int | None = None
    """The fewest devices found that fit, if these do not."""
    opt_ins: tuple[str, ...] = ()
    """The config's keys that save memory by changing the maths."""
    sizes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The config's keys that most decide the memory, with their values."""
    machine_bytes: int | None = None
    """What this machine has free for each device. None for a `--target`."""
    host_need_bytes: int = 0
    """What each process needs of the host, beside its accelerators."""
    host_free_bytes: int | None = None
    """What the host has free for each process."""
    kept_to_machine: bool = False
    """Whether it was planned for `machine_bytes`, because the limit that was named is more.

    If it then does not fit, `limit_bytes` is the machine's.
    """
    subject: Subject | None = None
    """The `config` that it is for. `subject.command(job.overrides)` trains a job."""
    peak: Peak | None = None
    """With `explain` or `full`, the `breakdown` of the peak and its largest `buffers`."""
    advice: Advice | None = None
    """With `full`, the `frontier` of the largest jobs, the opt-ins' `savings` and `trade_offs`."""

    @property
    def worst(self) -> ProgramReport:
        """The program that has the peak."""
        return max(self.programs, key=lambda program: program.peak_bytes)

    @property
    def peak_bytes(self) -> int:
        """The planned peak of the whole run."""
        return self.worst.peak_bytes

    @property
    def unplanned_peak_bytes(self) -> int:
        """The peak with no lever, though a stream still runs in chunks. Reading it may compile."""
        return max(program.unplanned_peak_bytes for program in self.programs)

    @property
    def fits(self) -> bool:
        """Whether the peak is within the limit."""
        return self.peak_bytes <= self.limit_bytes

    @property
    def above_machine(self) -> bool:
        """Whether the peak is more than this machine has free."""
        return self.machine_bytes is not None and self.peak_bytes > self.machine_bytes

    @property
    def above_host(self) -> bool:
        """Whether the host of the accelerators has too little free."""
        return self.host_free_bytes is not None and self.host_need_bytes > self.host_free_bytes

    @property
    def min_bytes(self) -> int | None:
        """The smallest limit found that fits, if this one does not."""
        return None if self.fits else self.peak_bytes

    @property
    def parameters(self) -> int:
        """How many there are in all."""
        return sum(self.parameter_counts.values())

    @property
    def plan(self) -> snugfit.Plan:
        """What was chosen for each program."""
        plans = (program.report.plan for program in self.programs if program.report)
        return snugfit.Plan({name: f for plan in plans for name, f in plan.functions.items()})

    @property
    def remedies(self) -> dict[str, str]:
        """If it does not fit: flags that were each compiled and fit, and a remark on each."""
        if self.fits:
            return {}

        def limit(size_bytes: int) -> str:
            return f"--memory_limit={format_size(size_bytes).replace(' ', '')}"

        found = {} if self.kept_to_machine else {limit(self.peak_bytes): ""}
        if self.min_devices is not None:
            flags = f"--devices={self.min_devices} {limit(self.limit_bytes)}"
            found[flags] = ", the fewest devices found that fit"
        for key, value in self.advice.largest.items() if self.advice else ():
            if value is not None:
                found[f"--config.{key}={value}"] = ", the largest found that fits"
        for saving in self.advice.savings if self.advice else ():
            if saving.smallest_limit_bytes and saving.smallest_limit_bytes <= self.limit_bytes:
                found[saving.flag] = ", which changes the maths"
        return found

    def to_html(self) -> str:
        """The page that `report --html` writes."""
        return report_page(self).to_html()

    def _repr_html_(self) -> str:
        return report_page(self)._repr_html_()

    def to_json(self) -> dict[str, Any]:
        """The values that `report --json` writes."""
        subject = self.subject
        programs = [
            {"name": p.name, "peak_bytes": p.peak_bytes}
            | {f"{part}_bytes": getattr(p, f"{part}_bytes") for part in _PARTS}
            for p in self.programs
        ]
        values = {
            "format_version": _FORMAT_VERSION,
            "config": subject and {"name": subject.name, "values": shown_values(subject.config)},
            "fits": self.fits,
            "device": self.device,
            "devices": self.devices,
            "compiled_only": self.compiled_only,
            "limit_bytes": self.limit_bytes,
            "machine_bytes": self.machine_bytes,
            "peak_bytes": self.peak_bytes,
            "unplanned_peak_bytes": self.unplanned_peak_bytes,
            "min_bytes": self.min_bytes,
            "min_devices": self.min_devices,
            "host_bytes": max(program.host_bytes for program in self.programs),
            "microbatched_min_bytes": self.microbatched_min_bytes,
            **observations(self),
            "seconds_per_step": self.seconds_per_step,
            "planning_seconds": self.planning_seconds,
            "parameters": self.parameters,
            "parameter_counts": dict(self.parameter_counts),
            "programs": programs,
            "plan": plan_to_json(self.plan),
            "remedies": list(self.remedies) or None,
            "size_keys": None if self.fits else list(self.sizes),
            **(self.peak.to_json() if self.peak else {}),
            **(self.advice.to_json(subject) if self.advice and subject else {}),
        }
        return {key: value for key, value in values.items() if value is not None}


def refusal(report: Report) -> DoesNotFitError:
    needs = f"The run needs {report.min_bytes} bytes, but the limit is {report.limit_bytes}."
    return DoesNotFitError(report, needs)


def observed(report: Report, monitor: PeakMonitor) -> Report:
    """`report` with what `monitor` has seen so far."""
    return dataclasses.replace(
        report,
        observed_peak_bytes=monitor.peak_bytes(),
        runtime_bytes=monitor.runtime_bytes,
        process_peak_bytes=monitor.process_peak_bytes(),
    )


def observations(report: Report) -> dict[str, int | None]:
    keys = ("observed_peak_bytes", "runtime_bytes", "process_peak_bytes")
    return {key: getattr(report, key) for key in keys}
