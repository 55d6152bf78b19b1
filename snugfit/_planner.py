"""Choosing the recipe for one program under one limit: by replay, from the cache, or by search."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax

from snugfit import _cache, _hosts
from snugfit._compiler import Compiler, RewriteError
from snugfit._layout import Layout
from snugfit._limit import Limit
from snugfit._passes._lever import Lever
from snugfit._passes._sharding._spread import Level
from snugfit._plan import Plan, earlier_recipe
from snugfit._search._recipe import NOT_FOUND, PLAIN, UNPLANNED, Offload, Recipe, Tier
from snugfit._search._search import Effort, Search
from snugfit._sizes import GIB
from snugfit._xla._margin import is_failed_tuning, margin_bytes, widen_margin
from snugfit._xla._platform import allowance_bytes, scratch_bytes
from snugfit._xla._profile import profile_of

_SIMILAR_LIMIT = 1.25
"""A plan for the memory that was free is used again until that many times as much is free."""
_COMPILERS_BYTES = GIB
_NEVER_BYTES = 2**60


class Summary(NamedTuple):
    levers: tuple[Lever, ...]
    """With today's source lines."""
    seconds: float
    """An estimate for one call, as is the next."""
    unplanned_seconds: float


def tiers_of(compiler: Compiler) -> list[Tier]:
    """In the order in which they are tried."""
    placement, levels = compiler.program.placement, [Level.BATCH]
    if compiler.is_partitioned:
        levels = list(Level) if placement.chooses else [Level.BATCH, Level.LAYERS]
    tiers = [Tier(int(level)) for level in levels]
    if profile_of(placement.platform).host_bandwidth:
        tiers += [Tier(t.spread, int(offload)) for offload in list(Offload)[1:] for t in tiers[-2:]]
    return tiers


class Planner:
    """Nothing is compiled until an answer needs it."""

    def __init__(
        self,
        name: str,
        compiler: Compiler,
        limit: Limit,
        earlier: Plan | None = None,
        reserved_bytes: Callable[[Tier], int] = lambda tier: 0,
        tiers: Sequence[Tier] | None = None,
        effort: Effort = Effort.EVERYTHING,
        runs_once: bool = False,
    ) -> None:
        self.effort, self._runs_once = effort, runs_once
        self.name, self.compiler, self.program, self.limit = name, compiler, compiler.program, limit
        self._placement, self._earlier = compiler.program.placement, earlier
        self._reserved_bytes, self._tiers = reserved_bytes, tiers or tiers_of(compiler)
        real = self._placement.is_real_accelerator
        self._margin_bytes = margin_bytes(self._placement.own[0]) if real else 0
        self._recipe: Recipe | None = None
        self._agreed_peaks: dict[Recipe, int] = {}
        self._impossible = {NOT_FOUND}

    @property
    def tier(self) -> Tier:
        """That of the recipe or, where none need be looked for, the one that holds least."""
        return min(self._tiers, key=self._fixed_bytes) if self.is_hopeless else self.recipe.tier

    @property
    def layout(self) -> Layout:
        return self.compiler.layout(self.tier)

    @property
    def reserved_bytes(self) -> int:
        return self._reserved_bytes(self.recipe.tier)

    @property
    def fixed_bytes(self) -> int:
        """The part of the peak that no lever changes."""
        return self._fixed_bytes(self.tier)

    @property
    def is_hopeless(self) -> bool:
        return all(self._fixed_bytes(tier) > self.limit.size_bytes for tier in self._tiers)

    @property
    def fits(self) -> bool:
        return not self.is_hopeless and self._fits(self.recipe)

    @property
    def recipe(self) -> Recipe:
        """The fastest one that fits or, if none does, the smallest."""
        if self._recipe is None:
            # A refusal's figures may be read by one process alone, so it waits for no other.
            shared = self._placement.spans_processes and not self.is_hopeless
            recipe = _hosts.agreed(self._placement, self._choose) if shared else self._choose()
            if shared:
                peaks = _hosts.from_all(self._placement, [self.peak_bytes(recipe)])
                self._agreed_peaks[recipe] = max(peaks)[0]
            self._recipe = recipe
            self.compiler.keep_only(recipe)
        return self._recipe

    @property
    def slowdown(self) -> float:
        """An estimate of what the levers cost, as a ratio of times."""
        if not self.recipe.planned:
            return 1.0
        return self.summary.seconds / max(self.summary.unplanned_seconds, 1e-9)

    def allowance_bytes(self, program_bytes: int, workspace_bytes: int = 0) -> int:
        placement = self._placement
        own = allowance_bytes(placement.platform, len(placement.devices), len(placement.own))
        scratch = max(workspace_bytes, scratch_bytes(placement.platform, program_bytes))
        return own + scratch + self._margin_bytes

    def peak_bytes(self, recipe: Recipe) -> int:
        if recipe in self._impossible:
            return _NEVER_BYTES
        try:
            footprint = self.compiler.footprint(recipe)
        except RewriteError as error:
            # XLA's offloader rejects some orders of copies. Another recipe will have another.
            if not (recipe.offload and "host memory space" in str(error)):
                raise
            self._impossible.add(recipe)
            return _NEVER_BYTES
        allowance = self.allowance_bytes(footprint.device_bytes, footprint.workspace_bytes)
        own = footprint.device_bytes + allowance + self._reserved_bytes(recipe.tier)
        return max(own, self._agreed_peaks.get(recipe, 0))

    def retreat(self) -> None:
        """The device ran out of memory although the recipe fitted, so the next must need less."""
        failed, limit = self.recipe, self.limit
        peak_bytes = self.peak_bytes(failed)
        self._margin_bytes += widen_margin(self._placement.own[0], peak_bytes)
        self.limit, self._recipe = limit._replace(size_bytes=peak_bytes), None
        self.compiler.keep_only(None)
        vars(self).pop("summary", None)
        # If no plan is that much lower, the smallest is still worth a try.
        if peak_bytes < (least := self.peak_bytes(self.recipe)) < self.peak_bytes(failed):
            self.limit = limit._replace(size_bytes=min(least, limit.size_bytes))

    def executable(self) -> jax.stages.Compiled | None:
        """None if nothing fits."""
        while self.fits:
            compiled = self.compiler.executable(self.recipe)
            if self._fits(self.recipe):
                self.compiler.forget_candidates()
                return compiled
            self._recipe = None  # It had to be compiled again, and came out larger than before.
        return None

    def start_compiling(self, workers: Executor) -> None:
        """Has the unplanned program compiled meanwhile, if that is likely to be the choice.

        Several compilers at once take more memory, so the limit must have room for them.
        """
        tier, compiler = self._tiers[0], self.compiler
        if self._placement.mesh or self._earlier or self._runs_once:
            return
        room_bytes, recipe = self.limit.size_bytes - self._fixed_bytes(tier), UNPLANNED.at(tier)
        if room_bytes < _COMPILERS_BYTES or _cache.read_json(self.outcome_key()):
            return
        if not compiler.roomy(tier) and compiler.candidate(recipe).temporary_bytes <= room_bytes:
            compiler.start_compiling(recipe, workers)

    def replayed(self) -> Recipe | None:
        """The earlier plan's recipe, if it is for this graph and still fits."""
        if self._earlier is None or self.is_hopeless:
            return None
        recipe = earlier_recipe(self._earlier, self.name, self.compiler.graph_digest)
        usable = recipe is not None and recipe.tier in self._tiers
        return recipe if recipe and usable and self._fits(recipe) else None

    @functools.cached_property
    def summary(self) -> Summary:
        key = self.compiler.key("summary", self.recipe, self.compiler.lines_digest)
        if (stored := _cache.read_json(key)) is None:
            chosen = unplanned = self.compiler.candidate(self.recipe)
            if self.recipe.planned:
                unplanned = self.compiler.candidate(UNPLANNED.at(Tier(self.recipe.spread)))
            stored = [[*map(dataclasses.asdict, chosen.levers)], chosen.seconds, unplanned.seconds]
            _cache.write_json(key, stored)
        levers, *seconds = stored
        return Summary(tuple(Lever(**lever) for lever in levers), *seconds)

    def _fits(self, recipe: Recipe) -> bool:
        return self.peak_bytes(recipe) <= self.limit.size_bytes

    def _fixed_bytes(self, tier: Tier) -> int:
        held_bytes = self.compiler.layout(tier).held_bytes
        return held_bytes + self.allowance_bytes(held_bytes) + self._reserved_bytes(tier)

    def _choose(self) -> Recipe:
        return self.replayed() or self._as_written() or self._recalled() or self._search()

    def _as_written(self) -> Recipe | None:
        plain = PLAIN.at(self._tiers[0])
        return plain if self._runs_once and not self.is_hopeless and self._fits(plain) else None

    def outcome_key(self) -> Any:
        beside_bytes = self._reserved_bytes(self._tiers[0]) + self._margin_bytes
        room = "free" if self.limit.is_default else self.limit.size_bytes - beside_bytes
        return self.compiler.key("outcome", room, self._tiers, self.effort)

    def _recalled(self) -> Recipe | None:
        if (roomy := self.compiler.roomy(self._tiers[0])) and self._fits(roomy):
            return roomy
        stored = _cache.read_json(self.outcome_key())
        if stored is None:
            return None
        recipe = Recipe(**stored["recipe"])
        if self.limit.is_default:
            similar = self.limit.size_bytes <= _SIMILAR_LIMIT * stored["limit_bytes"]
            return recipe if similar and stored["fits"] and self._fits(recipe) else None
        return recipe if self._fits(recipe) == stored["fits"] else None

    def _search(self) -> Recipe:
        compiler, limit_bytes, placement = self.compiler, self.limit.size_bytes, self._placement
        compiler.graph_digest  # noqa: B018 (What JAX cannot lower is the user's to mend.)
        recipe, several = PLAIN.at(self._tiers[0]), len(placement.devices) > 1
        if not several or compiler.is_partitioned:
            plain_first = several and not placement.chooses
            search = Search(
                compiler.candidates,
                limit_bytes,
                self._fixed_bytes,
                self.peak_bytes,
                plain_first,
                self.effort,
            )
            try:
                with compiler.settings():
                    recipe = search.best(self._tiers)
            except RewriteError as error:
                if not self._fits(recipe):
                    raise
                warnings.warn(f"{error}\nIt fits as it was written, and runs so.", stacklevel=2)
                return recipe
        if placement.platform == "gpu" and not placement.card and self._fits(recipe):
            recipe = self._tuned(recipe)
        outcome = {"limit_bytes": limit_bytes, "fits": self._fits(recipe)}
        _cache.write_json(self.outcome_key(), outcome | {"recipe": dataclasses.asdict(recipe)})
        is_first = dataclasses.replace(recipe, tuned=False) == UNPLANNED.at(self._tiers[0])
        if is_first and (placement.chooses or not several):
            _cache.write_json(compiler.key("roomy", self._tiers[0]), dataclasses.asdict(recipe))
        if recipe != NOT_FOUND:
            self._recipe = recipe
            self.summary  # noqa: B018 (It is stored while the candidate is at hand.)
        return recipe

    def _tuned(self, recipe: Recipe) -> Recipe:
        """With the fastest kernels, if there is room to time them and for their workspace."""
        tuned = dataclasses.replace(recipe, tuned=True)
        try:
            return tuned if self._fits(tuned) else recipe
        except Exception as error:
            if not is_failed_tuning(error):
                raise
            return recipe
