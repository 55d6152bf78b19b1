"""Orders a program's possible plans from the fastest to the smallest, by arithmetic alone."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from train.memory._analysis import Computation
from train.memory._chunks import EXAMPLES, near_divisor
from train.memory._costs import Rung, estimate, length_in_microbatch, over_examples
from train.memory._plan import Levers
from train.memory._survey import Site

_WORTHWHILE = 0.001
"""A lever that saves less than this share of the estimated peak is left alone."""
_SMALL_BYTES = 3 * 2**20
"""A chunk that holds less is not cut further: it is in the cache, and would only get slower."""
_SPACING = 1.02
"""Of plans whose sizes are within this ratio, only the fastest is varied further."""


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
    unplanned = estimate(computation, root, Levers())
    found = _with_loosened(computation, root, fastest, [r for climb in climbs for r in climb])
    rungs = [unplanned, *(rung for rung in found if rung.held_bytes < unplanned.held_bytes)]
    return Ladder(rungs, [climb[-1].levers for climb in climbs])


def _frontier(rungs: list[Rung]) -> list[Rung]:
    """Those that are smaller than every faster one."""
    kept: list[Rung] = []
    for rung in sorted(rungs, key=lambda r: (r.work, r.held_bytes)):
        if not kept or rung.held_bytes < kept[-1].held_bytes:
            kept.append(rung)
    return kept


def _with_loosened(
    computation: Computation, root: Site, fastest: Levers, rungs: list[Rung]
) -> list[Rung]:
    """The frontier, with plans that drop levers which later ones have made needless."""
    varied: set[str] = set()
    while True:
        rungs = _frontier(rungs)
        spaced = {int(math.log(max(r.held_bytes, 1), _SPACING)): r.levers for r in reversed(rungs)}
        if not (new := [levers for levers in spaced.values() if repr(levers) not in varied]):
            return rungs
        varied.update(map(repr, new))
        rungs += [estimate(computation, root, x) for old in new for x in _looser(old, fastest)]


def _looser(levers: Levers, fastest: Levers) -> Iterator[Levers]:
    """Every plan that lacks one of these levers, or all recomputation."""

    def without(names: tuple[str, ...], name: str) -> tuple[str, ...]:
        return tuple(other for other in names if other != name)

    yield dataclasses.replace(levers, recompute=(), offload=())
    for name in levers.recompute:
        recompute, offload = without(levers.recompute, name), without(levers.offload, name)
        yield dataclasses.replace(levers, recompute=recompute, offload=offload)
    for name in levers.early_updates:
        yield dataclasses.replace(levers, early_updates=without(levers.early_updates, name))
    for name in sorted(levers.chunks.keys() - fastest.chunks.keys()):
        chunks = {other: size for other, size in levers.chunks.items() if other != name}
        yield dataclasses.replace(levers, chunks=chunks)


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
    units = {s.name: _shares(computation) for s in root.walk() if over_examples(s, computation)}
    for site in root.walk():
        length = length_in_microbatch(site, computation, levers)
        share = min(length, levers.chunks.get(site.name, length)) / site.length
        small = max(_SMALL_BYTES, site.constant_bytes if site.kind == "stream" else 0)
        chunked = site.kind != "block" and site.name not in levers.early_updates
        if chunked and share * site.held_bytes / computation.mesh.size > small:
            lengths[site.name] = max(length, lengths.get(site.name, 0))
    for name, length in lengths.items():
        if size := _half(min(length, levers.chunks.get(name, length)), length, units.get(name, 1)):
            yield dataclasses.replace(levers, chunks={**levers.chunks, name: size})
    if computation.trains:
        blocks = {site.name for site in root.walk() if site.kind == "block" and not _heavy(site)}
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


def _heavy(block: Site) -> bool:
    """Whether recomputing it would add memory.

    That finishes its weights' gradient at once, and XLA may leave it waiting for the update.
    """
    return block.constant_bytes - block.input_bytes > max(_SMALL_BYTES, 2 * block.held_bytes)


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
