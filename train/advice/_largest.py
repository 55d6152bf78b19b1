"""Finds where a growing run stops fitting, with few compilations."""

import math
from collections.abc import Callable, Mapping, Sequence

_TRIES = 6


def largest_that_fits(
    peak_bytes: Callable[[int], float],
    known: Mapping[int, float],
    limit_bytes: int,
    choices: Sequence[int],
    load: Callable[[int], float],
    floor_bytes: int,
    tolerance: float | None = None,
) -> int | None:
    """The choice with the greatest `load` that is known or found to fit.

    The peak is taken to be about linear in the load, and `floor_bytes` where that is zero. With
    a `tolerance`, the search ends once the line promises no more than that share of further load.
    """
    peaks = dict(known)
    for _ in range(_TRIES):
        points = sorted((load(choice), peak) for choice, peak in peaks.items())
        fitting = [point for point in points if point[1] <= limit_bytes]
        missed = [point for point in points if point[1] > limit_bytes]
        low, high = fitting[-1][0] if fitting else 0.0, missed[0][0] if missed else math.inf
        if not (left := [choice for choice in choices if low < load(choice) < high]):
            break
        nearest = [fitting[-1], missed[0]] if fitting and missed else fitting[-2:] + missed[:2]
        (x0, y0), (x1, y1) = [(0.0, floor_bytes), *nearest][-2:]
        if y0 < y1 < math.inf:
            guess = x0 + (limit_bytes - y0) * (x1 - x0) / (y1 - y0)
        else:
            guess = (low + high) / 2 if missed else 4 * low
        if (
            tolerance is not None
            and fitting
            and guess < max(min(map(load, left)), (1 + tolerance) * low)
        ):
            break
        choice = max((c for c in left if load(c) <= guess), key=load, default=min(left, key=load))
        peaks[choice] = peak_bytes(choice)
    return max((c for c, peak in peaks.items() if peak <= limit_bytes), key=load, default=None)
