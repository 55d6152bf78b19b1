"""The cost model: what a program holds and computes under some levers, by arithmetic alone.

`scripts/time_plans.py` sets its estimates beside measured steps.
"""

import math
from typing import NamedTuple

from train.memory._analysis import Computation
from train.memory._plan import Levers
from train.memory._survey import FLOPS_PER_BYTE, Site

_THINNER = 0.2
"""What halving the batch costs in efficiency, as a share of the forward pass."""
_REREAD = 0.4
"""The share of what a recurrence's steps have in common that does not shrink with the batch."""
_ACCUMULATION_PASSES = 6
"""A microbatch reads the weights twice, writes their gradient, and adds that to the total."""
_OFFLOAD_WORK = 1000
"""What an accelerator computes while one byte goes to the host and back."""
_FAULT_WORK = 90
"""What a CPU computes while the system hands it one byte of fresh memory."""
_OVERLAP = 0.1
"""The share of a site's temporaries that XLA's schedule leaves alive during another site."""


class Rung(NamedTuple):
    levers: Levers
    held_bytes: float
    work: float


class _Cost(NamedTuple):
    kept_bytes: float
    """From the site's forward pass until its backward pass."""
    passing_bytes: float
    """On top of that, while it runs."""
    extra_work: float


def estimate(computation: Computation, root: Site, levers: Levers) -> Rung:
    kept, passing, work = _cost(computation, root, levers)
    held = (kept + passing) / computation.mesh.size
    if levers.microbatch_size:
        count = computation.batch_size / levers.microbatch_size
        # Beside the total, about half of a microbatch's own gradient exists at once.
        held = held / count + 1.5 * computation.gradient_bytes
        traffic = _ACCUMULATION_PASSES * computation.gradient_bytes * computation.mesh.size
        work += _THINNER * math.log2(count) * root.work
        work += count * (computation.loop_work + FLOPS_PER_BYTE * traffic)
        # Each microbatch takes every step of a recurrence again, and reads its weights for it.
        for scan in (site for site in root.walk() if site.kind == "scan"):
            reading = _REREAD * FLOPS_PER_BYTE * scan.constant_bytes
            work += (count - 1) * scan.length * (computation.loop_work + reading)
    else:
        stacks = computation.early_bytes()
        held += computation.clipped_bytes
        held += sum(size for name, size in stacks.items() if name not in levers.early_updates)
    if computation.faults_pages:
        work += _FAULT_WORK * held * computation.mesh.size
    return Rung(levers, held, (3 if computation.trains else 1) * root.work + work)


def over_examples(site: Site, computation: Computation) -> bool:
    """A split whose length is a multiple of the batch is taken to run over it."""
    return site.kind == "split" and site.length % computation.batch_size == 0


def length_in_microbatch(site: Site, computation: Computation, levers: Levers) -> int:
    if levers.microbatch_size and over_examples(site, computation):
        return site.length // computation.batch_size * levers.microbatch_size
    return site.length


def _cost(computation: Computation, site: Site, levers: Levers) -> _Cost:
    """For the whole batch."""
    kept, passing, work = plain = _plain_cost(computation, site, levers)
    again = site.recompute_work if computation.trains else 0
    if site.kind == "block":
        if site.name in levers.offload:
            moving = _OFFLOAD_WORK * site.input_bytes
            left = site.restart_bytes - site.input_bytes
            return _Cost(left, kept + passing + site.input_bytes, work + again + moving)
        if site.name in levers.recompute:
            return _Cost(site.restart_bytes, kept + passing, work + again)
        return plain
    length = length_in_microbatch(site, computation, levers)
    early = site.name in levers.early_updates
    chunks = length if early else length / levers.chunks.get(site.name, length)
    if chunks <= 1:
        return plain
    loops = chunks * computation.batch_size / (levers.microbatch_size or computation.batch_size)
    work += again + loops * (computation.loop_work + 3 * FLOPS_PER_BYTE * site.constant_bytes)
    if site.kind == "scan":
        # What passes is one step's. A chunk of several also sums its own gradient of what they
        # share. Early updates finish one beside the total.
        passing += site.constant_bytes if computation.trains and (early or chunks < length) else 0
        return _Cost(chunks * site.carry_bytes, kept / chunks + passing, work)
    return _Cost(0, (kept + passing) / chunks, work)


def _plain_cost(computation: Computation, site: Site, levers: Levers) -> _Cost:
    """With levers on the sites inside it, but none on itself."""
    repeats = site.length if site.kind == "scan" else 1
    own = max(0, site.held_bytes - repeats * sum(child.held_bytes for child in site.inner))
    later = highest = overlap = work = 0.0
    for child in reversed(site.inner):
        cost = _cost(computation, child, levers)
        # By the time of a site's backward pass, what the later ones kept is free again.
        highest = max(highest, cost.passing_bytes - later)
        later += cost.kept_bytes
        overlap += _OVERLAP * cost.passing_bytes
        work += cost.extra_work
    return _Cost(own + repeats * later, (1 - _OVERLAP) * highest + overlap, repeats * work)
