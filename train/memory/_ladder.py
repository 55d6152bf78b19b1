"""Orders a program's possible plans from the fastest to the smallest, by arithmetic alone."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from train.memory._analysis import Computation
from train.memory._plan import Levers
from train.memory._survey import FLOPS_PER_BYTE, Site

_LOOP_WORK = 2e6
"""What one more iteration of a loop costs, in floating-point operations."""
_WORTHWHILE = 0.001
"""A lever that saves less than this share of the estimated peak is left alone."""


class Rung(NamedTuple):
    levers: Levers
    held_bytes: float
    work: float


def ladder(computation: Computation, root: Site) -> list[Rung]:
    """Starts unplanned. Each rung adds the change that saves most memory for the time it costs."""
    rungs = [_estimate(computation, root, Levers())]
    while True:
        last = rungs[-1]
        enough = _WORTHWHILE * (computation.state_bytes + last.held_bytes)
        options = [
            rung
            for levers in _tighter(computation, root, last.levers)
            if last.held_bytes - (rung := _estimate(computation, root, levers)).held_bytes > enough
        ]
        if not options:
            return rungs
        rungs.append(
            min(options, key=lambda r: (r.work - last.work) / (last.held_bytes - r.held_bytes))
        )


def _tighter(computation: Computation, root: Site, levers: Levers) -> Iterator[Levers]:
    """Every plan that is one change tighter than `levers`."""
    lengths: dict[str, int] = {}
    for site in root.walk():
        if site.kind != "block":
            lengths[site.name] = max(site.length, lengths.get(site.name, 0))
    for name, length in lengths.items():
        if size := _smaller(levers.chunks.get(name, length), length):
            yield dataclasses.replace(levers, chunks={**levers.chunks, name: size})
    if computation.trains:
        blocks = {site.name for site in root.walk() if site.kind == "block"}
        for name in sorted(blocks - {*levers.recompute}):
            yield dataclasses.replace(levers, recompute=tuple(sorted([*levers.recompute, name])))
    examples = computation.batch_size
    if computation.independent_examples and (
        size := _smaller(levers.microbatch_size or examples, examples)
    ):
        yield dataclasses.replace(levers, microbatch_size=size)


def _smaller(size: int, length: int) -> int:
    """About half of `size`, or 0. A divisor of `length` is preferred: a rest is more code."""
    half = size // 2
    return next((n for n in range(half, half // 2, -1) if length % n == 0), half)


def _estimate(computation: Computation, root: Site, levers: Levers) -> Rung:
    held, extra_work = _site_estimate(root, levers, computation.trains)
    if levers.microbatch_size:
        share = levers.microbatch_size / computation.batch_size
        held *= share
        # Every microbatch reads the weights, and adds to a whole gradient.
        extra_work += (_LOOP_WORK + FLOPS_PER_BYTE * computation.state_bytes) / share
    return Rung(levers, held, (3 if computation.trains else 1) * root.work + extra_work)


def _site_estimate(site: Site, levers: Levers, trains: bool) -> tuple[float, float]:
    """The bytes that a site holds under `levers`, and the work that they add."""
    repeats = site.length if site.kind == "scan" else 1
    inner = [_site_estimate(child, levers, trains) for child in site.inner]
    own = max(0, site.held_bytes - repeats * sum(child.held_bytes for child in site.inner))
    held = own + repeats * sum(held for held, _ in inner)
    work = repeats * sum(work for _, work in inner)
    recompute_work = site.recompute_work if trains else 0
    if site.kind == "block":
        # A recomputed block's activations still exist while its own gradient is taken.
        return (held / 4, work + recompute_work) if site.name in levers.recompute else (held, work)
    chunks = site.length / levers.chunks.get(site.name, site.length)
    if chunks <= 1:
        return held, work
    work += recompute_work + chunks * (_LOOP_WORK + 3 * FLOPS_PER_BYTE * site.constant_bytes)
    return held / chunks + chunks * site.carry_bytes, work
