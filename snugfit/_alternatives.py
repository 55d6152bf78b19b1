"""Choosing among functions with the same results, of which as few as possible are traced."""

from collections.abc import Callable

from snugfit import _cache, _hosts
from snugfit._plan import Plan
from snugfit._planner import Planner
from snugfit._search._search import NEGLIGIBLE_BYTES, Effort

_ACCEPTED_SLOWDOWN = 1.5
"""The first alternative is taken unseen against the others, unless its levers cost this much."""


def choose(planner_of: Callable[[int], Planner], count: int, earlier: Plan | None) -> int:
    """The alternative that is replayed, or else the fastest found that fits, or else the smallest.

    `planner_of` traces an alternative when it is first asked for it.
    """
    first = planner_of(0)
    if count == 1 or (first.is_hopeless and first.effort < Effort.EVERYTHING):
        return 0
    placement = first.program.placement
    before = earlier.functions.get(first.name) if earlier else None
    if before and 0 <= before.alternative < count and planner_of(before.alternative).replayed():
        return before.alternative
    key = (first.outcome_key(), "alternative", count)
    # Hosts must walk through the same alternatives, whatever each one's cache holds.
    ((recalled,), *_) = _hosts.from_all(placement, [_cache.read_json(key) or 0])
    if recalled and planner_of(recalled).fits:
        return recalled
    index = _search(planner_of, count)
    if index and planner_of(index).fits:
        _cache.write_json(key, index)
    return index


def _search(planner_of: Callable[[int], Planner], count: int) -> int:
    first, last = planner_of(0), count - 1
    if first.fits and first.slowdown <= _ACCEPTED_SLOWDOWN:
        return 0
    if not first.fits and first.effort == Effort.NO_LEVERS:
        return 0
    if not first.fits and first.peak_bytes(first.recipe) - first.fixed_bytes < NEGLIGIBLE_BYTES:
        return 0
    if not first.fits and not planner_of(last).fits:
        return min((0, last), key=lambda i: planner_of(i).peak_bytes(planner_of(i).recipe))
    fitting = [0] * first.fits
    for index in range(1, count):
        if planner_of(index).fits:
            fitting.append(index)
            if planner_of(index).slowdown <= _ACCEPTED_SLOWDOWN:
                break
    return min(fitting, key=lambda index: planner_of(index).summary.seconds)
