"""What else would fit, and what would help, as far as there is time to find out."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from snugfit.reports import time_limit
from train.advice._jobs import Jobs, Values
from train.advice._largest import largest_that_fits
from train.advice._sizes import Size, example_sizes
from train.common._console import status
from train.common._sizes import format_size
from train.planning._planning import Planning
from train.reports._findings import Advice, Job, Saving, TradeOff
from train.reports._report import ProgramReport, Report
from train.reports._words import count_levers
from train.task._chunks import leading_size

BRIEF_SECONDS = 30
"""How long a search takes by default."""
_OTHER_PLANS = 6
_OTHER_SIZES = 3
_MOST_DEVICES = 64


@contextlib.contextmanager
def _within(seconds: float, activity: str) -> Iterator[Callable[[str], None]]:
    """As `status`, but the block is left when its time is up."""

    def in_time(part: str) -> None:
        check_time()
        show(part)

    with status(activity) as show, time_limit(seconds) as check_time:
        yield in_time


def with_fewest_devices(
    planning: Planning, report: Report, seconds: float = BRIEF_SECONDS
) -> Report:
    """Compiles only the programs that are too big now."""
    too_big = {p.name for p in report.programs if p.peak_bytes > report.limit_bytes}
    too_big.add(planning.functions.largest.name)  # It decides the layout.
    now, fitting = planning.devices.count, list[int]()

    def peak_bytes(count: int) -> float:
        show(str(count))
        if (devices := planning.devices.with_count(count)) is None:
            return math.inf
        needed = planning.on(devices).functions.plan(report.limit_bytes, only=too_big).peak_bytes
        if needed <= report.limit_bytes:
            fitting.append(count)
        return needed

    hopeless = report.peak_bytes * now / _MOST_DEVICES > report.limit_bytes
    shared = report.kept_to_machine and planning.devices.platform == "cpu"  # They share its memory.
    if hopeless or shared or jax.process_count() > 1:
        return report
    with _within(seconds, "Trying more devices") as show:
        known, more = {now: report.peak_bytes}, range(now + 1, _MOST_DEVICES + 1)
        largest_that_fits(peak_bytes, known, report.limit_bytes, more, lambda n: 1 / n, 0)
    return dataclasses.replace(report, min_devices=min(fitting, default=None))


def with_advice(
    planning: Planning,
    report: Report,
    planning_with: Callable[[Values], Planning],
    seconds: float,
    *,
    full: bool,
) -> Report:
    """Unless `full`, it only looks for remedies."""
    search = _Search(planning, report, planning_with)
    with _within(seconds, "Looking for what else fits") as show:
        search.run(show, full)
    return dataclasses.replace(report, advice=search.advice)


class _Search:
    """It may be stopped at any time, so the answers that matter most are put in `advice` first."""

    def __init__(
        self, planning: Planning, report: Report, planning_with: Callable[[Values], Planning]
    ) -> None:
        self._planning, self._report, self._planning_with = planning, report, planning_with
        self.advice = Advice(planning.functions.largest.name, smallest_limit_bytes=report.min_bytes)

    def run(self, show: Callable[[str], None], full: bool) -> None:
        show("the config's sizes")
        self._show, self._sizes = show, example_sizes(self._planning)
        self._jobs = Jobs(self._planning, self._report, self._sizes, self._planning_with, show)
        if self._sizes:
            self._note(size_key=self._sizes[0].key, size=self._sizes[0].value)
        for size in (self._jobs.batch, *self._sizes[:1]):
            self._grow_alone(size)
        if full:
            for key, value in self._opt_ins():
                self._estimate_opt_in(key, value)
            for size in self._sizes[:1]:
                self._other_sizes(size)
            for saving in self.advice.savings:
                self._compile_opt_in(saving)
        for size in self._sizes[1:]:
            self._grow_alone(size)
        self._smallest_limits()
        if full:
            self._note(trade_offs=self._trade_offs())
            for size in self._sizes[:1]:
                self._pass_the_estimates(size)
        self._note(complete=True)

    def _note(self, **found: Any) -> None:
        self.advice = dataclasses.replace(self.advice, **found)

    def _note_job(self, job: Job) -> None:
        self._note(jobs=(*self.advice.jobs, job))

    def _note_largest(self, key: str, value: int | None) -> None:
        self._note(largest={**self.advice.largest, key: value})

    def _note_saving(self, key: str, value: Any, **found: Any) -> None:
        savings = {saving.key: saving for saving in self.advice.savings}
        savings[key] = dataclasses.replace(savings.get(key, Saving(key, value)), **found)
        self._note(savings=tuple(savings.values()))

    def _grow_alone(self, size: Size) -> None:
        def note(job: Job) -> None:
            self._note_largest(size.key, job.overrides.get(size.key, size.value))
            if size not in self._sizes[1:]:
                self._note_job(job)

        own = self._jobs.own
        self._jobs.grow(size.key, {}, size.value if own else 0, note)
        if size.key not in self.advice.largest:
            self._note_largest(size.key, None)
            if own:
                note(own)

    def _other_sizes(self, size: Size) -> None:
        """The largest size of all, and then the batch at some doubles and halves of the size."""
        known = self.advice.largest[size.key] or 0
        if (least := min(self._jobs.choices("batch_size"))) < self._jobs.batch.value:
            self._jobs.grow(size.key, {"batch_size": least}, known, self._note_job)
        top = max((job.size or 0 for job in self.advice.jobs), default=0)
        scaled = {int(size.value * 2.0**power) for power in range(-8, 8) if power}
        between = [n for n in self._jobs.choices(size.key) if n in scaled and n < top]
        between = [n for n in between if 2 * n >= min(size.value, top // 2)]
        for value in between[::-1][:: 1 + len(between) // (_OTHER_SIZES + 2)][:_OTHER_SIZES]:
            larger = [job.batch_size for job in self.advice.jobs if (job.size or 0) >= value]
            self._jobs.grow("batch_size", {size.key: value}, max(larger), self._note_job)

    def _pass_the_estimates(self, size: Size) -> None:
        """They leave out bands, which serve the largest size most and take long to plan."""
        job = max(self.advice.jobs, key=lambda job: job.size or 0, default=None)
        while job := job and self._jobs.larger(size.key, job):
            self._note_job(job)
            if job.batch_size == self._jobs.batch.value:
                self._note_largest(size.key, job.size)

    def _opt_ins(self) -> Iterator[tuple[str, Any]]:
        config, programs = self._planning.config, self._planning.programs
        for key in ("bfloat16_optimizer", "bfloat16_compute"):
            if not getattr(config, key):
                yield key, True
        step = self._planning.functions.largest
        size = leading_size(step.batch)
        would_tie = size == 1 and not all(stage.independent_examples for stage in programs.stages)
        if (step.ties_examples or would_tie) and not config.norm_batch_size:
            # The statistics of one example are no use to a dense layer, so two are the least.
            yield "norm_batch_size", max(1, min(max(2, size // 4), size - 1))

    def _estimate_opt_in(self, key: str, value: Any) -> None:
        unbounded = any(job.at_bound == "batch_size" for job in self.advice.jobs)
        grown = self._sizes[0].key if self._sizes and unbounded else "batch_size"
        estimated = self._jobs.estimated(grown, {key: value}, self.advice.largest[grown] or 0)
        self._note_saving(key, value, grown_key=grown, estimated=estimated or 0)

    def _compile_opt_in(self, saving: Saving) -> None:
        if not (saving.grown_key and saving.estimated):
            return
        note = functools.partial(self._note_saving, saving.key, saving.value)
        without, values = self.advice.largest[saving.grown_key] or 0, {saving.key: saving.value}
        self._jobs.grow(saving.grown_key, values, without, lambda job: note(job=job))
        if not any(each.job for each in self.advice.savings if each.key == saving.key):
            note(estimated=0)

    def _smallest_limits(self) -> None:
        self._show("the smallest limit")
        report = self._report
        smallest = report.min_bytes or min(self._planning.smallest_bytes(), report.peak_bytes)
        self._note(smallest_limit_bytes=smallest)
        for key, value in self._opt_ins():
            if other := self._jobs.planning({key: value}):
                needed = other.smallest_bytes()
                self._note_saving(
                    key, value, smallest_limit_bytes=needed, saved_bytes=smallest - needed
                )

    def _trade_offs(self) -> tuple[TradeOff, ...]:
        """The largest step's plan, and those for a few limits from the smallest to none."""
        functions = self._planning.functions
        name = functions.largest.name

        def under(limit_bytes: int) -> ProgramReport:
            self._show(format_size(limit_bytes))
            return functions.plan(limit_bytes, only=[name]).programs[0]

        chosen = next(program for program in self._report.programs if program.name == name)
        least, roomy = under(1), under(4 * chosen.unplanned_peak_bytes)
        limits = np.geomspace(least.peak_bytes, roomy.peak_bytes, _OTHER_PLANS)[1:-1]
        plans = {p.peak_bytes: p for p in (least, roomy, *(under(int(n)) for n in limits), chosen)}
        found = (
            TradeOff(count_levers(p), p.peak_bytes, _seconds(p) / _seconds(roomy), p is chosen)
            for p in plans.values()
        )
        return tuple(sorted(found, key=lambda each: -each.peak_bytes))


def _seconds(program: ProgramReport) -> float:
    assert program.report is not None
    return program.report.estimated_seconds
