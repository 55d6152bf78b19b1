"""Finds the fastest recipe that fits. Estimates rank the recipes, and compiling decides."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Iterator

from snugfit._search._candidates import Candidate, Candidates
from snugfit._search._recipe import PLAIN, UNPLANNED, Recipe

_HOPE = 2.5
"""A program is not compiled if its temporaries are estimated at so many times the room."""
_MOST_TRIES = 4
_FIRST_MARGIN, _LATER_MARGIN = 0.92, 0.95
_STEPS_AN_OCTAVE = 8
_SMALLEST_BYTES = 256
_PATIENT_SLOWDOWN = 16


def search(
    candidates: Candidates, fixed_bytes: int, limit_bytes: int, measure: Callable[[Recipe], int]
) -> Recipe:
    """The fastest recipe found whose measured peak is within the limit.

    If there is none, it is the smallest of a few that do not depend on the limit. Those are always
    tried before giving up, so its peak is a limit that fits. `fixed_bytes` is the part of the peak
    that no recipe changes.
    """
    room_bytes = limit_bytes - fixed_bytes
    for recipe in _hopeful(candidates, room_bytes, lambda recipe: measure(recipe) - fixed_bytes):
        if measure(recipe) <= limit_bytes:
            return recipe
    peaks = {}
    for recipe in _tightest(candidates):
        peaks[recipe] = measure(recipe)
        if peaks[recipe] <= limit_bytes:
            break
    return min(peaks, key=peaks.__getitem__)


def _hopeful(
    candidates: Candidates, room_bytes: int, measured: Callable[[Recipe], int]
) -> Iterator[Recipe]:
    """Recipes that may fit, the fastest first. Each is asked for only if the last did not fit."""
    if room_bytes <= 0:
        return
    if candidates.get(UNPLANNED).temporary_bytes <= _HOPE * room_bytes:
        yield UNPLANNED
        if measured(UNPLANNED) <= 1.5 * room_bytes:  # Our kernels may hold more than XLA's.
            yield from [PLAIN] * (candidates.get(PLAIN).temporary_bytes <= _HOPE * room_bytes)
    families = _families(candidates, room_bytes)
    # How much more than its estimate each family has been seen to need.
    errors = dict.fromkeys(families, 1 / _FIRST_MARGIN)
    for _ in range(_MOST_TRIES):
        offers = {}
        for family, error in errors.items():
            budget_bytes = _on_grid(room_bytes / error)
            offer = candidates.get(dataclasses.replace(family, budget_bytes=budget_bytes))
            if offer.temporary_bytes <= budget_bytes:
                offers[family] = offer
        if not offers:
            return
        family = min(offers, key=lambda family: _rank(offers[family]))
        best = offers[family]
        yield best.recipe
        error = measured(best.recipe) / max(1, best.temporary_bytes) / _LATER_MARGIN
        for other, offer in offers.items():
            alike = (offer.temporary_bytes, offer.seconds) == (best.temporary_bytes, best.seconds)
            errors[other] = max(errors[other], error if alike else min(math.sqrt(error), 1.3))


def _families(candidates: Candidates, room_bytes: int) -> list[Recipe]:
    """Recipes that differ in their loops. Their sizes are powers of two, so limits share them."""
    top = 2 ** int(math.log2(room_bytes))
    thresholds = _distinct(candidates, [top >> shift for shift in range(9)])
    rooms = dict.fromkeys(max(top >> shift, _SMALLEST_BYTES) for shift in (0, 1, 3))
    return [Recipe(large_bytes=large, room_bytes=room) for large in thresholds for room in rooms]


def _tightest(candidates: Candidates) -> Iterator[Recipe]:
    """The recipes that are estimated to need least, and the function unplanned if that is near."""
    unplanned_bytes = candidates.get(UNPLANNED).temporary_bytes
    top = 2 ** int(math.log2(max(unplanned_bytes, 1)))
    offers = [
        candidates.get(Recipe(large_bytes=large, room_bytes=2 * large, slowdown=_PATIENT_SLOWDOWN))
        for large in _distinct(candidates, [top >> shift for shift in range(2, 13, 2)])
    ]
    least = min(offer.temporary_bytes for offer in offers)
    # A last few bytes are not worth a much slower step.
    near = [offer for offer in offers if offer.temporary_bytes <= 1.1 * least + top / 1000]
    fastest = min(near, key=_rank)
    if unplanned_bytes <= _HOPE * least:
        yield from (UNPLANNED, PLAIN)
    yield fastest.recipe
    others = [offer for offer in offers if offer.temporary_bytes != fastest.temporary_bytes]
    runner_up = min(others, key=lambda offer: offer.temporary_bytes, default=None)
    if runner_up and runner_up.temporary_bytes <= 1.5 * least:
        yield runner_up.recipe


def _distinct(candidates: Candidates, thresholds: list[int]) -> list[int]:
    """Those that differ in what they count as large."""
    classes: dict[int, int] = {}
    for threshold in (max(threshold, _SMALLEST_BYTES) for threshold in thresholds):
        classes.setdefault(bisect.bisect_right(candidates.sizes, threshold), threshold)
    return list(classes.values())


def _rank(candidate: Candidate) -> float:
    """Its time. Among near equals the shorter program wins, since it compiles sooner."""
    return candidate.seconds * candidate.size**0.05


def _on_grid(size_bytes: float) -> int:
    """Rounded down to one of a few sizes in each octave, so that near limits share a recipe."""
    steps = math.floor(_STEPS_AN_OCTAVE * math.log2(max(size_bytes, 1)))
    return int(2 ** (steps / _STEPS_AN_OCTAVE))
