"""Orders a program's possible plans from the fastest to the smallest, by arithmetic alone."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from train.memory._analysis import Computation
from train.memory._chunks import EXAMPLES, near_divisor
from train.memory._plan import Levers
from train.memory._survey import FLOPS_PER_BYTE, Site

_LOOP_WORK = 2e6
"""What one more iteration of a loop costs, in floating-point operations."""
_THINNER = 0.1
"""What halving the batch costs in efficiency, as a share of the forward pass."""
_WORTHWHILE = 0.001
"""A lever that saves less than this share of the estimated peak is left alone."""
_SMALL_BYTES = 3 * 2**20
"""A chunk that holds less is not cut further: it is in the cache, and would only get slower."""
_OFFLOAD_WORK = 1000
"""What an accelerator computes while one byte goes to the host and back."""


class Rung(NamedTuple):
    levers: Levers
    held_bytes: float
    work: float


class Ladder(NamedTuple):
    rungs: list[Rung]
    """The unplanned program, and then ever smaller and slower ones."""
    tightest: list[Levers]
    """The smallest plan without microbatches and, where they are allowed, with them."""


def ladder(computation: Computation, root: Site, fastest: Levers) -> Ladder:
    """Microbatches cost a whole gradient up front, so they are climbed apart and then merged."""
    climbs = [_climb(computation, root, fastest, microbatches=False)]
    if computation.independent_examples and computation.batch_size > _shares(computation):
        halved = _halve_microbatch(computation, root, fastest)
        climbs.append(_climb(computation, root, halved, microbatches=True))
    # The unplanned program is compiled in any case, so the search calibrates itself by it.
    rungs = [estimate(computation, root, Levers())]
    for rung in sorted((r for climb in climbs for r in climb), key=lambda r: r.work):
        if rung.held_bytes < rungs[-1].held_bytes:
            rungs.append(rung)
    return Ladder(rungs, [climb[-1].levers for climb in climbs])


def _climb(computation: Computation, root: Site, start: Levers, microbatches: bool) -> list[Rung]:
    """Each rung adds the change that saves most memory for the time it costs."""
    rungs = [estimate(computation, root, start)]
    while True:
        last = rungs[-1]
        enough = _WORTHWHILE * (computation.state_bytes + last.held_bytes)
        changes = list(_tighter(computation, root, last.levers))
        if microbatches and last.levers.microbatch_size != _shares(computation):
            changes.append(_halve_microbatch(computation, root, last.levers))
        options = [
            rung
            for levers in changes
            if last.held_bytes - (rung := estimate(computation, root, levers)).held_bytes > enough
        ]
        if not options:
            return rungs
        rungs.append(
            min(options, key=lambda r: (r.work - last.work) / (last.held_bytes - r.held_bytes))
        )


def _tighter(computation: Computation, root: Site, levers: Levers) -> Iterator[Levers]:
    """Every plan in which one site is tighter than in `levers`."""
    lengths: dict[str, int] = {}
    units = {s.name: _shares(computation) for s in root.walk() if _over_examples(s, computation)}
    for site in root.walk():
        length = _length(site, computation, levers)
        share = min(length, levers.chunks.get(site.name, length)) / site.length
        small = max(_SMALL_BYTES, site.constant_bytes if site.kind == "stream" else 0)
        chunked = site.kind != "block" and site.name not in levers.early_updates
        if chunked and share * site.held_bytes / computation.mesh.size > small:
            lengths[site.name] = max(length, lengths.get(site.name, 0))
    for name, length in lengths.items():
        if size := _half(min(length, levers.chunks.get(name, length)), length, units.get(name, 1)):
            yield dataclasses.replace(levers, chunks={**levers.chunks, name: size})
    if computation.trains:
        blocks = {site.name for site in root.walk() if site.kind == "block"}
        for name in sorted(blocks - {*levers.recompute}):
            yield dataclasses.replace(levers, recompute=tuple(sorted([*levers.recompute, name])))
    if levers.microbatch_size is None:
        for name in sorted({*computation.early_bytes()} - {*levers.early_updates}):
            yield dataclasses.replace(
                levers, early_updates=tuple(sorted([*levers.early_updates, name]))
            )
    if computation.may_offload:
        # A recurrence would stack their inputs on the host, where XLA fails to slice them.
        looped = {s.name for site in root.walk() if site.kind == "scan" for s in site.walk()}
        for name in sorted({*levers.recompute} - {*levers.offload} - looped):
            yield dataclasses.replace(levers, offload=tuple(sorted([*levers.offload, name])))


def _shares(computation: Computation) -> int:
    return int(computation.mesh.shape[EXAMPLES])


def _half(size: int, length: int, unit: int) -> int:
    """About half of `size`, in whole units, so that every device has its part; or else 0."""
    return unit * near_divisor(-(-size // unit) // 2, -(-length // unit))


def _halve_microbatch(computation: Computation, root: Site, levers: Levers) -> Levers:
    """Streams get longer chunks in return, since theirs were sized to fill the cache."""
    before = levers.microbatch_size or computation.batch_size
    size = _half(before, computation.batch_size, _shares(computation))
    longer = {
        site.name: near_divisor(levers.chunks[site.name] * before // size, site.length)
        for site in root.walk()
        if site.kind == "stream" and site.name in levers.chunks
    }
    return dataclasses.replace(levers, chunks={**levers.chunks, **longer}, microbatch_size=size)


def _over_examples(site: Site, computation: Computation) -> bool:
    """A split whose length is a multiple of the batch is taken to run over it."""
    return site.kind == "split" and site.length % computation.batch_size == 0


def _length(site: Site, computation: Computation, levers: Levers) -> int:
    """Within one microbatch."""
    if levers.microbatch_size and _over_examples(site, computation):
        return site.length // computation.batch_size * levers.microbatch_size
    return site.length


def estimate(computation: Computation, root: Site, levers: Levers) -> Rung:
    held, extra_work = _site_estimate(computation, root, levers)
    held /= computation.mesh.size
    if levers.microbatch_size:
        count = computation.batch_size / levers.microbatch_size
        held = held / count + computation.gradient_bytes
        state_bytes = computation.state_bytes * computation.mesh.size
        # Every microbatch reads the weights and adds to a whole gradient, and its matmuls are thin.
        extra_work += _THINNER * math.log2(count) * root.work
        extra_work += count * (_LOOP_WORK + FLOPS_PER_BYTE * state_bytes)
    else:
        stacks = computation.early_bytes()
        held += sum(size for name, size in stacks.items() if name not in levers.early_updates)
    return Rung(levers, held, (3 if computation.trains else 1) * root.work + extra_work)


def _site_estimate(computation: Computation, site: Site, levers: Levers) -> tuple[float, float]:
    """The bytes that a site holds under `levers` for the whole batch, and the work they add."""
    repeats = site.length if site.kind == "scan" else 1
    inner = [_site_estimate(computation, child, levers) for child in site.inner]
    own = max(0, site.held_bytes - repeats * sum(child.held_bytes for child in site.inner))
    held = own + repeats * sum(held for held, _ in inner)
    work = repeats * sum(work for _, work in inner)
    recompute_work = site.recompute_work if computation.trains else 0
    if site.kind == "block" and site.name in levers.offload:
        return held / 4 - site.input_bytes, work + recompute_work + _OFFLOAD_WORK * site.input_bytes
    if site.kind == "block":
        # A recomputed block's activations still exist while its own gradient is taken.
        return (held / 4, work + recompute_work) if site.name in levers.recompute else (held, work)
    length = _length(site, computation, levers)
    chunks = (
        length
        if site.name in levers.early_updates
        else length / levers.chunks.get(site.name, length)
    )
    if chunks <= 1:
        return held, work
    loops = chunks * computation.batch_size / (levers.microbatch_size or computation.batch_size)
    work += recompute_work + loops * (_LOOP_WORK + 3 * FLOPS_PER_BYTE * site.constant_bytes)
    return held / chunks + chunks * site.carry_bytes, work
