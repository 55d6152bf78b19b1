"""Choosing the recipe for one program under one limit: by replay, from the cache, or by search."""

import dataclasses
import functools
import warnings
from typing import Any

import jax

from snugfit import _cache, _process
from snugfit._compiler import Compiler, RewriteError
from snugfit._limit import Limit
from snugfit._passes._lever import Lever
from snugfit._plan import Plan, earlier_recipe
from snugfit._program import Program
from snugfit._search._recipe import PLAIN, Recipe
from snugfit._search._search import search
from snugfit._xla._platform import allowance_bytes, scratch_bytes

_SIMILAR_LIMIT = 1.25
"""A plan for the memory that was free is used again until that many times as much is free."""


class Planner:
    """Nothing is compiled until an answer needs it."""

    def __init__(
        self,
        name: str,
        program: Program,
        limit: Limit,
        reserved_bytes: int = 0,
        earlier: Plan | None = None,
    ) -> None:
        self.name, self.program, self.limit = name, program, limit
        self.reserved_bytes, self._earlier = reserved_bytes, earlier
        self.compiler = Compiler(program)
        self._recipe: Recipe | None = None

    @property
    def fixed_bytes(self) -> int:
        """The part of the peak that no plan changes."""
        held_bytes = self.program.argument_bytes + self.program.result_bytes
        return held_bytes + self.allowance_bytes(held_bytes) + self.reserved_bytes

    @property
    def is_hopeless(self) -> bool:
        return self.fixed_bytes > self.limit.size_bytes

    @property
    def fits(self) -> bool:
        return not self.is_hopeless and self._fits(self.recipe)

    @property
    def recipe(self) -> Recipe:
        """The fastest one that fits or, if none does, the smallest."""
        if self._recipe is None:
            self._recipe = self.replayed() or self._recalled() or self._search()
            self.compiler.keep_only(self._recipe)
        return self._recipe

    def allowance_bytes(self, program_bytes: int, workspace_bytes: int = 0) -> int:
        platform = self.program.device.platform
        scratch = max(workspace_bytes, scratch_bytes(platform, program_bytes))
        return allowance_bytes(platform) + scratch

    def peak_bytes(self, recipe: Recipe) -> int:
        footprint = self.compiler.footprint(recipe)
        allowance = self.allowance_bytes(footprint.device_bytes, footprint.workspace_bytes)
        return footprint.device_bytes + allowance + self.reserved_bytes

    def executable(self) -> jax.stages.Compiled | None:
        """None if nothing fits."""
        while self.fits:
            compiled = self.compiler.executable(self.recipe)
            if self._fits(self.recipe):
                _process.release_freed_memory()
                return compiled
            self._recipe = None  # It had to be compiled again, and came out larger than before.
        return None

    def replayed(self) -> Recipe | None:
        """The earlier plan's recipe, if it is for this graph and still fits."""
        if self._earlier is None or self.is_hopeless:
            return None
        recipe = earlier_recipe(self._earlier, self.name, self.compiler.graph_digest)
        return recipe if recipe is not None and self._fits(recipe) else None

    @functools.cached_property
    def summary(self) -> tuple[tuple[Lever, ...], float]:
        """The chosen levers, with today's source lines, and the estimated seconds of a call."""
        key = self.compiler.key("summary", self.recipe, self.compiler.lines_digest)
        if stored := _cache.read_json(key):
            return tuple(Lever(**lever) for lever in stored["levers"]), stored["seconds"]
        candidate = self.compiler.candidate(self.recipe)
        levers = [dataclasses.asdict(lever) for lever in candidate.levers]
        _cache.write_json(key, {"levers": levers, "seconds": candidate.seconds})
        return candidate.levers, candidate.seconds

    def _fits(self, recipe: Recipe) -> bool:
        return self.peak_bytes(recipe) <= self.limit.size_bytes

    def _outcome_key(self) -> Any:
        room = "free" if self.limit.is_default else self.limit.size_bytes - self.reserved_bytes
        return self.compiler.key("outcome", room)

    def _recalled(self) -> Recipe | None:
        stored = _cache.read_json(self._outcome_key())
        if stored is None:
            return None
        recipe = Recipe(**stored["recipe"])
        if self.limit.is_default:
            similar = self.limit.size_bytes <= _SIMILAR_LIMIT * stored["limit_bytes"]
            return recipe if similar and stored["fits"] and self._fits(recipe) else None
        return recipe if self._fits(recipe) == stored["fits"] else None

    def _search(self) -> Recipe:
        compiler, limit_bytes = self.compiler, self.limit.size_bytes
        compiler.graph_digest  # noqa: B018 (What JAX cannot lower is the user's to mend.)
        try:
            with compiler.settings():
                recipe = search(compiler.candidates, self.fixed_bytes, limit_bytes, self.peak_bytes)
        except RewriteError as error:
            if not self._fits(PLAIN):
                raise
            warnings.warn(f"{error}\nIt fits as it was written, and runs so.", stacklevel=2)
            return PLAIN
        outcome = {"limit_bytes": limit_bytes, "fits": self._fits(recipe)}
        _cache.write_json(self._outcome_key(), outcome | {"recipe": dataclasses.asdict(recipe)})
        self._recipe = recipe
        self.summary  # noqa: B018 (It is stored while the candidate is at hand.)
        return recipe
