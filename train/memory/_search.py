"""Finds the fastest rung of a ladder that fits, with few compilations."""

from collections.abc import Callable

from train.memory._costs import Rung
from train.memory._ladder import Ladder
from train.memory._plan import Levers

_GUESSES = 3
_SAME_SPEED = 1.03
"""Plans whose estimated times are within this ratio are not worth a compilation to tell apart."""
_CLIFF = 1.25
"""A rung that is this much slower than the one before is worth a compilation to avoid."""
_MARGIN = 0.6
"""A guess may hold as little as this share of what is affordable, since estimates err."""
_HOPE = 1.3
"""It may hold this many times what is affordable, if that avoids a cliff."""


def search(
    ladder: Ladder, peak_bytes: Callable[[Levers], int], fixed_bytes: int, limit_bytes: int
) -> Levers:
    """The fastest levers found that fit or, if none does, the smallest.

    `peak_bytes` compiles. Its answers calibrate the ladder's estimates, which then say where to
    look next. `fixed_bytes` is the part of the peak that no lever changes.
    """
    rungs = ladder.rungs
    if peak_bytes(rungs[0].levers) <= limit_bytes:
        return rungs[0].levers
    too_big, fitting = 0, None
    for _ in range(_GUESSES if fixed_bytes < limit_bytes else 0):
        # Interpolate towards the rung that is known to fit, or else towards holding nothing.
        floor_held, floor_peak = 0.0, fixed_bytes
        if fitting is not None:
            floor_held, floor_peak = rungs[fitting].held_bytes, peak_bytes(rungs[fitting].levers)
        share = (limit_bytes - floor_peak) / (peak_bytes(rungs[too_big].levers) - floor_peak)
        affordable = floor_held + share * (rungs[too_big].held_bytes - floor_held)
        between = range(too_big + 1, len(rungs) if fitting is None else fitting)
        guess = next((i for i in between if rungs[i].held_bytes <= affordable), None)
        if guess is None:
            break
        guess = _better_guess(rungs, between, guess, affordable)
        if fitting is not None and rungs[fitting].work <= _SAME_SPEED * rungs[guess].work:
            break
        if peak_bytes(rungs[guess].levers) <= limit_bytes:
            fitting = guess
            continue
        # XLA's memory does not always fall from rung to rung. Before a cliff, look one rung back.
        cliff = guess + 1 < len(rungs) and rungs[guess + 1].work > _CLIFF * rungs[guess].work
        if cliff and guess - 1 > too_big and peak_bytes(rungs[guess - 1].levers) <= limit_bytes:
            return rungs[guess - 1].levers
        too_big = guess
    if fitting is not None:
        return rungs[fitting].levers
    # These do not depend on the limit, so the smallest limit that they name will itself fit.
    last_resorts = [rungs[0].levers, *ladder.tightest]
    fits = (levers for levers in last_resorts if peak_bytes(levers) <= limit_bytes)
    return next(fits, None) or min(last_resorts, key=peak_bytes)


def _better_guess(rungs: list[Rung], between: range, guess: int, affordable: float) -> int:
    """A larger rung that is much faster, or else a smaller one that is about as fast."""
    work = rungs[guess].work
    hopeful = (i for i in between if rungs[i].held_bytes <= _HOPE * affordable)
    if faster := [i for i in hopeful if _CLIFF * rungs[i].work < work]:
        # Without microbatches, the estimate takes all gradients to exist at the peak. Few do.
        return max(faster, key=lambda i: (rungs[i].levers.microbatch_size is None, i))
    near = (i for i in between if rungs[i].held_bytes >= _MARGIN * affordable)
    return max([guess, *(i for i in near if rungs[i].work <= _SAME_SPEED * work)])
