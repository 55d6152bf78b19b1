"""What else would fit, and what would help. Every answer is compiled, and none is extrapolated."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from train.advice._largest import largest_that_fits
from train.common._console import status
from train.common._errors import InputError
from train.common._sizes import format_size
from train.planning._functions import Functions
from train.planning._planning import Planning
from train.planning._size_keys import POWERS, naming_sizes
from train.reports._findings import Advice, Saving, TradeOff
from train.reports._report import ProgramReport, Report
from train.reports._words import count_levers
from train.task._chunks import leading_size
from train.task._config import with_values

BRIEF_SECONDS = 30
"""How long a search takes by default."""
_OTHER_PLANS = 6
_MOST_DEVICES = 64
_MOST_GROWTH = 64
"""A size is searched up to this many times the config's."""
_ROUND_SIZES = sorted({digits << zeros for digits in range(1, 32) for zeros in range(24)})


class _OutOfTimeError(Exception):
    pass


@contextlib.contextmanager
def _until(deadline: float, activity: str) -> Iterator[Callable[[str], None]]:
    """As `status`, but naming a part after the deadline leaves the block."""

    def in_time(part: str) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTimeError
        show(part)

    with status(activity) as show, contextlib.suppress(_OutOfTimeError):
        yield in_time


def with_fewest_devices(
    planning: Planning, report: Report, deadline: float | None = None
) -> Report:
    """Compiles only the programs that are too big now, and starts none after `deadline`."""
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
    with _until(deadline or time.monotonic() + BRIEF_SECONDS, "Trying more devices") as show:
        known, more = {now: report.peak_bytes}, range(now + 1, _MOST_DEVICES + 1)
        largest_that_fits(peak_bytes, known, report.limit_bytes, more, lambda n: 1 / n, 0)
    return dataclasses.replace(report, min_devices=min(fitting, default=None))


def with_advice(planning: Planning, report: Report, deadline: float, *, full: bool) -> Report:
    """Starts no compilation after `deadline`. Unless `full`, it only looks for remedies."""
    advice = Advice()
    with _until(deadline, "Looking for what else fits") as show:
        for found in _Search(planning, report, show).answers(full):
            advice = dataclasses.replace(advice, **found)
        advice = dataclasses.replace(advice, complete=True)
    return dataclasses.replace(report, advice=advice)


@dataclasses.dataclass(frozen=True)
class _Search:
    planning: Planning
    report: Report
    show: Callable[[str], None]

    def answers(self, full: bool) -> Iterator[dict[str, Any]]:
        """Fields of `Advice`, as they become known."""
        report, planning = self.report, self.planning
        self.show("the smallest limit")
        smallest = report.min_bytes or min(planning.smallest_bytes(), report.peak_bytes)
        yield {"smallest_limit_bytes": smallest}
        if full:
            yield {"step": planning.functions.largest.name, "trade_offs": self._trade_offs()}
        largest: dict[str, int | None] = {}
        for key in POWERS:
            if now := self._size(key):
                largest = largest | {key: self._largest(key, now)}
                yield {"largest": largest}
        savings: tuple[Saving, ...] = ()
        for key, value in self._opt_ins():
            if other := self._changed(key, value):
                needed = other.smallest_bytes()
                savings += (Saving(key, value, needed, smallest - needed),)
                yield {"savings": savings}

    def _trade_offs(self) -> tuple[TradeOff, ...]:
        """The largest step's plan, and those for a few limits from the smallest to none."""
        functions = self.planning.functions
        name = functions.largest.name

        def under(limit_bytes: int) -> ProgramReport:
            self.show(format_size(limit_bytes))
            return functions.plan(limit_bytes, only=[name]).programs[0]

        chosen = next(program for program in self.report.programs if program.name == name)
        least, roomy = under(1), under(4 * chosen.unplanned_peak_bytes)
        limits = np.geomspace(least.peak_bytes, roomy.peak_bytes, _OTHER_PLANS)[1:-1]
        plans = {p.peak_bytes: p for p in (least, roomy, *(under(int(n)) for n in limits), chosen)}
        found = (
            TradeOff(count_levers(p), p.peak_bytes, _seconds(p) / _seconds(roomy), p is chosen)
            for p in plans.values()
        )
        return tuple(sorted(found, key=lambda each: -each.peak_bytes))

    def _changed(self, key: str, value: Any) -> Planning | None:
        """None if the config refuses that value, or the model cannot be traced with it."""
        self.show(f"{key}={value}")
        try:
            planning = self.planning.with_values({key: value})
            planning.functions  # noqa: B018 (This traces its forward passes.)
        except (InputError, TypeError, ValueError):
            return None
        return planning

    def _size(self, key: str) -> int | None:
        """Where `image_size` is not one number, the side of a square of the batch's area."""
        config, programs = self.planning.config, self.planning.programs
        if type(value := getattr(config, key, None)) is int:
            return value
        if key != "image_size" or not hasattr(config, key):
            return None
        images = [x for x in jax.tree.leaves(programs.task.batch_shapes()) if x.ndim == 4]
        return math.isqrt(min(x.shape[1] * x.shape[2] for x in images)) if images else None

    def _largest(self, key: str, now: int) -> int | None:
        """The largest step alone points to a value. Only then are all programs compiled for it."""
        limit, name = self.report.limit_bytes, self.planning.functions.largest.name
        step = next(program for program in self.report.programs if program.name == name)
        floor_bytes = step.state_bytes + step.allowance_bytes
        if key == "batch_size" and floor_bytes > limit:
            return None
        at = functools.cache(lambda value: self._changed(key, value))
        choices = [n for n in _ROUND_SIZES if n <= _MOST_GROWTH * now and self._allows(key, n)]
        search = functools.partial(
            largest_that_fits,
            limit_bytes=limit,
            load=lambda value: value ** POWERS[key],
            floor_bytes=floor_bytes,
        )

        def needed(of: Callable[[Functions], int], value: int) -> float:
            with contextlib.suppress(InputError), naming_sizes(self.planning.config):
                return of(other.functions) if (other := at(value)) else math.inf
            return math.inf

        def tightest_step(functions: Functions) -> int:
            return functions.plan(1, only=[functions.largest.name]).peak_bytes

        run_bytes = functools.partial(needed, Functions.smallest_bytes)
        start = whole = {now: self.report.peak_bytes}
        if self.report.fits:
            start = {now: min(tightest_step(self.planning.functions), limit)}
        value = search(functools.partial(needed, tightest_step), start, choices=choices)
        if value in (None, now) or needed(lambda f: f.plan(limit).peak_bytes, value) <= limit:
            return value
        return search(run_bytes, whole | {value: run_bytes(value)}, choices=choices)

    def _allows(self, key: str, value: int) -> bool:
        try:
            with_values(self.planning.config, {key: value})
        except InputError:
            return False
        return True

    def _opt_ins(self) -> Iterator[tuple[str, Any]]:
        config, step = self.planning.config, self.planning.functions.largest
        for key in ("bfloat16_optimizer", "bfloat16_compute"):
            if not getattr(config, key):
                yield key, True
        if step.ties_examples and not config.norm_batch_size:
            # The statistics of one example are no use to a dense layer, so two are the least.
            size = leading_size(step.batch)
            yield "norm_batch_size", min(max(2, size // 4), size - 1)


def _seconds(program: ProgramReport) -> float:
    assert program.report is not None
    return program.report.estimated_seconds
