"""What would make a run fit. Every answer is compiled, and none is extrapolated."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax

from train._planning import Planning
from train.memory._slots import device_bytes
from train.reports._console import status
from train.reports._report import Report

MOST_DEVICES = 64
_TRIES = 4


def with_fewest_devices(planning: Planning, report: Report, reader_bytes: int) -> Report:
    """Only the programs that are too big now are compiled again, each with its smallest plan."""
    too_big = {p.name for p in report.programs if p.peak_bytes > report.limit_bytes}
    now = planning.device.count

    def peak_bytes(count: int) -> float:
        if (device := planning.device.with_count(count)) is None:
            return math.inf
        other = planning.on(device)
        *_, smallest = other.layouts()
        return other.attempt(smallest, reader_bytes, show).least_bytes(too_big)

    # Only weights stay on a device whatever the layout.
    weight_bytes = device_bytes(planning.computations.variable_slots())
    if jax.process_count() > 1 or weight_bytes / MOST_DEVICES > report.limit_bytes:
        return report
    with status("Trying more devices") as show:
        more = range(now + 1, MOST_DEVICES + 1)
        count = boundary(
            peak_bytes, {now: report.peak_bytes}, report.limit_bytes, more, lambda n: 1 / n
        )
    return dataclasses.replace(report, min_devices=count)


def boundary(
    peak_bytes: Callable[[int], float],
    known: dict[int, float],
    limit: int,
    choices: Sequence[int],
    load: Callable[[int], float],
) -> int | None:
    """The choice with the greatest `load` found that fits, where the peak is about linear in it."""
    peaks = {load(choice): peak for choice, peak in known.items()}
    best = None
    for _ in range(_TRIES):
        fitting = sorted(x for x, peak in peaks.items() if peak <= limit)
        missed = sorted(x for x, peak in peaks.items() if peak > limit)
        low, high = max(fitting, default=0.0), min(missed, default=math.inf)
        if not (left := [choice for choice in choices if low < load(choice) < high]):
            break
        # The line runs through the nearest two figures or, if there is only one, through zero.
        nearest = [low, high] if fitting and missed else fitting[-2:] + missed[:2]
        (x0, y0), (x1, y1) = [(0.0, 0.0), *((x, peaks[x]) for x in nearest)][-2:]
        level = high / 2 if missed else 2 * low
        guess = x0 + (limit - y0) * (x1 - x0) / (y1 - y0) if y0 < y1 < math.inf else level
        choice = max((c for c in left if load(c) <= guess), key=load, default=min(left, key=load))
        peaks[load(choice)] = peak_bytes(choice)
        best = choice if peaks[load(choice)] <= limit else best
    return best
