"""What else would fit, and what would help. Every answer is compiled, and none is extrapolated."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from train.advice._boundary import boundary
from train.common._console import status
from train.common._errors import InputError
from train.planning._attempt import Attempt
from train.planning._planning import Planning
from train.planning._size_keys import POWERS, naming_sizes
from train.reports._findings import Advice, Saving
from train.reports._report import Report
from train.task._config import with_values

BRIEF_SECONDS = 30
"""How long a search takes by default."""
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
    planning: Planning, report: Report, reader_bytes: int, deadline: float | None = None
) -> Report:
    """Compiles only the programs that are too big now, and starts none after `deadline`."""
    too_big = {p.name for p in report.programs if p.peak_bytes > report.limit_bytes}
    now, fitting = planning.device.count, list[int]()

    def peak_bytes(count: int) -> float:
        show(str(count))
        if (device := planning.device.with_count(count)) is None:
            return math.inf
        needed = planning.on(device).tightest(reader_bytes, show).least_bytes(too_big)
        if needed <= report.limit_bytes:
            fitting.append(count)
        return needed

    hopeless = report.peak_bytes * now / _MOST_DEVICES > report.limit_bytes
    shared = report.kept_to_machine and planning.device.platform == "cpu"  # They share its memory.
    if hopeless or shared or jax.process_count() > 1:
        return report
    with _until(deadline or time.monotonic() + BRIEF_SECONDS, "Trying more devices") as show:
        known, more = {now: report.peak_bytes}, range(now + 1, _MOST_DEVICES + 1)
        boundary(peak_bytes, known, report.limit_bytes, more, lambda n: 1 / n, 0)
    return dataclasses.replace(report, min_devices=min(fitting, default=None))


def with_advice(
    planning: Planning, report: Report, reader_bytes: int, deadline: float, *, full: bool
) -> Report:
    """Starts no compilation after `deadline`. Unless `full`, it only looks for remedies."""
    advice = Advice()
    with _until(deadline, "Looking for what else fits") as show:
        for found in _Search(planning, report, reader_bytes, show).answers(full):
            advice = dataclasses.replace(advice, **found)
        advice = dataclasses.replace(advice, complete=True)
    return dataclasses.replace(report, advice=advice)


@dataclasses.dataclass(frozen=True)
class _Search:
    planning: Planning
    report: Report
    reader_bytes: int
    show: Callable[[str], None]

    def answers(self, full: bool) -> Iterator[dict[str, Any]]:
        """Fields of `Advice`, as they become known."""
        report, attempt = self.report, self.planning.tightest(self.reader_bytes, self.show)
        smallest = report.min_bytes or min(attempt.smallest_bytes(), report.peak_bytes)
        yield {"smallest_limit_bytes": smallest}
        if full:
            planned = self.planning.attempt(report.layout, self.reader_bytes, self.show)
            step = planned.largest_step
            plans = planned.planner.trade_offs(step, report.plan.programs[step.name])
            yield {"step": step.name, "trade_offs": plans}
        largest: dict[str, int | None] = {}
        for key in POWERS:
            if now := self._size(key):
                largest = largest | {key: self._largest(key, now, attempt)}
                yield {"largest": largest}
        savings: tuple[Saving, ...] = ()
        for key, value in self._opt_ins(attempt):
            if other := self._changed(key, value):
                needed = other.smallest_bytes()
                savings += (Saving(key, value, needed, smallest - needed),)
                yield {"savings": savings}

    def _changed(self, key: str, value: Any) -> Attempt | None:
        """None if the config refuses that value, or the model cannot be traced with it."""
        self.show(f"{key}={value}")
        try:
            planning = self.planning.with_values({key: value})
            with naming_sizes(planning.config):
                attempt = planning.tightest(self.reader_bytes, self.show)
                attempt.planner.ladder(attempt.largest_step)
        except (InputError, TypeError, ValueError):
            return None
        return attempt

    def _size(self, key: str) -> int | None:
        """Where `image_size` is not one number, the side of a square of the batch's area."""
        config, computations = self.planning.config, self.planning.computations
        if type(value := getattr(config, key, None)) is int:
            return value
        if key != "image_size" or not hasattr(config, key):
            return None
        images = [x for x in jax.tree.leaves(computations.task.batch_shapes()) if x.ndim == 4]
        return math.isqrt(min(x.shape[1] * x.shape[2] for x in images)) if images else None

    def _largest(self, key: str, now: int, attempt: Attempt) -> int | None:
        """The largest step alone points to a value. Only then are all programs compiled for it."""
        limit, step = self.report.limit_bytes, attempt.largest_step
        if key == "batch_size" and attempt.fixed_bytes(step) > limit + attempt.input_bytes:
            return None
        at = functools.cache(lambda value: self._changed(key, value))
        choices = [n for n in _ROUND_SIZES if n <= _MOST_GROWTH * now and self._allows(key, n)]
        search = functools.partial(
            boundary,
            limit_bytes=limit,
            load=lambda value: value ** POWERS[key],
            floor_bytes=attempt.fixed_bytes(step) - attempt.input_bytes,
        )

        def needed(of: Callable[[Attempt], int], value: int) -> float:
            with contextlib.suppress(InputError), naming_sizes(self.planning.config):
                return of(other) if (other := at(value)) else math.inf
            return math.inf

        step_bytes = functools.partial(needed, Attempt.step_bytes)
        run_bytes = functools.partial(needed, Attempt.smallest_bytes)
        whole = {now: self.report.peak_bytes}
        start = {now: min(attempt.step_bytes(), limit)} if self.report.fits else whole
        value = search(step_bytes, start, choices=choices)
        if value in (None, now) or needed(lambda a: a.least_bytes(a.programs), value) <= limit:
            return value
        return search(run_bytes, whole | {value: run_bytes(value)}, choices=choices)

    def _allows(self, key: str, value: int) -> bool:
        try:
            with_values(self.planning.config, {key: value})
        except InputError:
            return False
        return True

    def _opt_ins(self, attempt: Attempt) -> Iterator[tuple[str, Any]]:
        config, step = self.planning.config, attempt.largest_step
        for key in ("bfloat16_optimizer", "bfloat16_compute"):
            if not getattr(config, key):
                yield key, True
        if not step.independent_examples and step.batch_size > 1 and not config.norm_batch_size:
            # The statistics of one example are no use to a dense layer, so two are the least.
            yield "norm_batch_size", min(max(2, step.batch_size // 4), step.batch_size - 1)
