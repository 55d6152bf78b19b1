"""Finds the largest batch or size that fits. Estimates point to a value, and compiling decides."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from train.advice._largest import largest_that_fits
from train.advice._sizes import Size
from train.common._errors import InputError
from train.common._sizes import MIB
from train.planning._planning import Planning
from train.planning._size_keys import naming_sizes
from train.reports._findings import Job
from train.reports._report import ProgramReport, Report
from train.task._config import Config, with_values

Values = Mapping[str, Any]
"""Changes to the config."""

_MOST_GROWTH, _LEAST_BOUND = 64, 1024
"""A key is searched up to so many times the config's value, or to the bound if that is more."""
_ROUND_SIZES = sorted({digits << zeros for digits in range(1, 32) for zeros in range(24)})
_TOLERANCE = 0.1
"""A job is not compiled unless it would be this much larger than the last that fitted."""
_SPARE_TOLERANCE = 0.3
"""A job that is estimated not to fit is still compiled if the last one left this much room."""
_USUAL_ERROR = 1.2
"""XLA leaves gaps between buffers, so a tight plan takes about this many times its estimate."""


class Jobs:
    """`planning_with` gives the planning that the training command would do with other values."""

    def __init__(
        self,
        planning: Planning,
        report: Report,
        sizes: Sequence[Size],
        planning_with: Callable[[Values], Planning],
        show: Callable[[str], None],
    ) -> None:
        self._config, self._limit_bytes = planning.config, report.limit_bytes
        self._planning_with, self._show = planning_with, show
        self._size = sizes[0] if sizes else None
        self.batch = Size("batch_size", planning.config.batch_size, 1)
        self._keys = {size.key: size for size in (self.batch, *sizes)}
        self._multiples = dict.fromkeys(self._keys, 1)
        self._planning = functools.lru_cache(maxsize=1)(self._new_planning)
        self._estimates = functools.cache(self._new_estimates)
        self._allowed = functools.cache(self._allowed_values)
        step = next(p for p in report.programs if p.name == planning.functions.largest.name)
        self._floor_bytes = step.state_bytes + step.allowance_bytes
        self._error = _error_of(step, 1)
        self._last = self._job({}, report.peak_bytes, step)
        self.own = self._last if report.fits else None
        """The config as it is, if that fits."""

    def choices(self, key: str) -> list[int]:
        """The values that are tried."""
        return [value for value in self._allowed(key) if value % self._multiples[key] == 0]

    def estimated(self, key: str, values: Values, above: int = 0) -> int | None:
        """The largest value of `key` that is estimated to fit, if that is well `above` another."""

        def needed(value: int) -> float:
            if (found := self._estimates(tuple({**values, key: value}.items()))) is None:
                self._avoid(key, value)
                return math.inf
            saving_bytes, steps = found
            return max(saving_bytes, min(fixed + self._error * live for fixed, live in steps))

        while choices := self._choices_above(key, above):
            multiple, start = self._multiples[key], self._start(key, values, choices)
            value = self._search(needed, {start: needed(start)}, key, choices, tolerance=0)
            if self._multiples[key] == multiple:
                return value
        return None

    def grow(self, key: str, values: Values, above: int, note: Callable[[Job], None]) -> None:
        """Notes ever larger jobs with `key` `above` a known value, each at once: time may end."""
        found: list[int] = []

        def needed(value: int) -> float:
            if (job := self._compiled({**values, key: value}, key)) is None:
                return math.inf
            if job.peak_bytes <= self._limit_bytes:
                self._last = job
                found.append(value)
                note(job)
            return job.peak_bytes

        # Each compilation corrects the estimate, which may then promise more.
        peaks: dict[int, float] = {}
        while len(peaks) == len(found) and (
            value := self.estimated(key, values, max(found, default=above))
        ):
            peaks[value] = needed(value)
        if peaks:
            tolerance = _SPARE_TOLERANCE if len(peaks) == len(found) else _TOLERANCE
            self._search(needed, peaks, key, self._choices_above(key, above), tolerance)

    def larger(self, key: str, job: Job) -> Job | None:
        """`job` with the next value of `key`, whatever the estimates say, if that fits."""
        values = self._choices_above(key, job.overrides.get(key, self._keys[key].value))
        found = self._compiled({**job.overrides, key: values[0]}, key) if values else None
        return found if found and found.peak_bytes <= self._limit_bytes else None

    def planning(self, values: Values) -> Planning | None:
        """None if the config refuses these values, or the model cannot be traced with them."""
        return self._planning(tuple(values.items()))

    def _choices_above(self, key: str, known: int) -> list[int]:
        return [value for value in self.choices(key) if value > (1 + _TOLERANCE) * known]

    def _search(
        self,
        needed: Callable[[int], float],
        known: Mapping[int, float],
        key: str,
        choices: Sequence[int],
        tolerance: float,
    ) -> int | None:
        power = self._keys[key].power
        return largest_that_fits(
            needed,
            known,
            self._limit_bytes,
            choices,
            lambda n: n**power,
            self._floor_bytes,
            tolerance,
        )

    def _start(self, key: str, values: Values, choices: Sequence[int]) -> int:
        """The choice that makes about as much work as the last job that fitted."""

        def load(changes: Values) -> float:
            return math.prod(changes.get(k, own) ** power for k, own, power in self._keys.values())

        last = load(self._last.overrides)
        return min(choices, key=lambda n: abs(math.log(load({**values, key: n}) / last)))

    def _avoid(self, key: str, refused: int) -> None:
        """A network that halves its input takes only multiples of some power of two."""
        multiple = 2 * (refused & -refused)
        if self._keys[key].value % multiple == 0:
            self._multiples[key] = max(self._multiples[key], multiple)

    def _allowed_values(self, key: str) -> list[int]:
        most = max(_MOST_GROWTH * self._keys[key].value, _LEAST_BOUND)
        return [n for n in _ROUND_SIZES if n <= most and _allows(self._config, {key: n})]

    def _new_planning(self, items: tuple[tuple[str, Any], ...]) -> Planning | None:
        self._show(", ".join(f"{key}={value}" for key, value in items))
        try:
            planning = self._planning_with(dict(items))
            planning.functions  # noqa: B018 (This traces its forward passes.)
        except (InputError, TypeError, ValueError):
            return None
        obeyed = all(getattr(planning.config, key) == value for key, value in items)
        return planning if obeyed else None  # The data may overrule a key.

    def _new_estimates(
        self, items: tuple[tuple[str, Any], ...]
    ) -> tuple[int, list[tuple[int, int]]] | None:
        if (planning := self._planning(items)) is None:
            return None
        try:
            with naming_sizes(planning.config):
                return planning.functions.least_saving_bytes(), planning.functions.estimates()
        except InputError:
            return None

    def _compiled(self, values: Values, key: str) -> Job | None:
        """Where it does not fit, its peak is that of the smallest plan."""
        if (planning := self.planning(values)) is None:
            return None
        try:
            with naming_sizes(planning.config):
                outcome = planning.functions.plan(self._limit_bytes)
        except InputError:
            return None
        step = next(p for p in outcome.programs if p.name == planning.functions.largest.name)
        self._error = _error_of(step, min(1, self._error))
        last = values[key] == self.choices(key)[-1]
        at_bound = last and _allows(self._config, {key: 2 * values[key]})
        return self._job(values, outcome.peak_bytes, step, key if at_bound else None)

    def _job(
        self, values: Values, peak_bytes: int, step: ProgramReport, at_bound: str | None = None
    ) -> Job:
        assert step.report is not None
        size = self._size and values.get(self._size.key, self._size.value)
        batch_size = values.get("batch_size", self._config.batch_size)
        return Job(batch_size, size, dict(values), peak_bytes, step.report.slowdown, at_bound)


def _allows(config: Config, values: Values) -> bool:
    try:
        with_values(config, values)
    except InputError:
        return False
    return True


def _error_of(step: ProgramReport, least: float) -> float:
    """How many times their estimate the temporaries of the smallest plan can be expected to take.

    A step that does not fit shows that very plan. Any other counts as at `least` so much, because
    too much hope leads to a job that does not fit, which is the slowest kind to plan.
    """
    if step.report is None or not step.uses_levers:
        return _USUAL_ERROR
    compiled, estimated = step.report.parts["temporaries"], max(step.report.live_bytes, default=0)
    return max(least * step.report.fits, (compiled + MIB) / (estimated + MIB))
