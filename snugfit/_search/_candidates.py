"""The programs that one traced function can be rewritten into, each with its estimates."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from jax.extend import core

from snugfit import _compat
from snugfit._graph._costs import Machine
from snugfit._graph._evaluate import evaluate
from snugfit._graph._ir import Graph
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._liveness import live_bytes
from snugfit._graph._prune import prune
from snugfit._graph._state import overwritten
from snugfit._passes._barriers import add_barriers
from snugfit._passes._chunking._choice import Possible
from snugfit._passes._common import merge_common
from snugfit._passes._contract import contract
from snugfit._passes._kernels import use_cpu_kernels
from snugfit._passes._lever import Lever, levers_of
from snugfit._passes._matmuls import fold_transposes
from snugfit._passes._order import reorder
from snugfit._passes._pipeline import Pipeline, as_written
from snugfit._passes._random import expand_random_bits
from snugfit._passes._recompute import recompute
from snugfit._passes._scatters import merge_scatters
from snugfit._passes._ties import protect_ties
from snugfit._search._obstacles import Obstacle, obstacles
from snugfit._search._recipe import Recipe


class Candidate:
    def __init__(self, recipe: Recipe, fused: Graph, jaxpr: Any, machine: Machine) -> None:
        self.recipe, self._fused, self._jaxpr, self._machine = recipe, fused, jaxpr, machine
        self.live_bytes = [int(level) for level in live_bytes(fused)]
        self.temporary_bytes = max(self.live_bytes, default=0)
        self.seconds: float = sum(op.params["seconds"] for op in fused.ops)

    @functools.cached_property
    def levers(self) -> tuple[Lever, ...]:
        return levers_of(self._fused)

    @functools.cached_property
    def size(self) -> int:
        """Its operations, which decide how long it takes to compile."""
        return sum(1 for _ in self._fused.walk())

    def obstacles(self) -> list[Obstacle]:
        return obstacles(self._fused)

    def run(self, *arrays: Any) -> list[Any]:
        recipe = self.recipe
        if not recipe.rewritten:
            return list(core.jaxpr_as_fun(self._jaxpr)(*arrays))
        written_bytes = max(recipe.budget_bytes, self.temporary_bytes) / 8
        graph = add_barriers(
            self._fused, written_bytes if recipe.planned else math.inf, loops=recipe.planned
        )
        graph = use_cpu_kernels(graph) if self._machine.platform == "cpu" else graph
        return [
            _compat.with_weak_type(array, aval.weak_type) if hasattr(aval, "weak_type") else array
            for array, aval in zip(evaluate(graph, arrays), self._jaxpr.out_avals, strict=True)
        ]


class Candidates:
    def __init__(self, jaxpr: Any, donated: Sequence[bool], platform: str) -> None:
        """`jaxpr` is closed, and its inputs are flat. Raises ValueError if it is too large."""
        self._jaxpr, self._donated, self._machine = jaxpr, donated, Machine.of(platform)
        self._traced = prune(graph_of(jaxpr))
        self._made: dict[Recipe, Candidate] = {}
        self._possible: Possible = {}
        self._looped: dict[tuple[int, ...], Graph] = {}

    def get(self, recipe: Recipe) -> Candidate:
        if recipe not in self._made:
            self._made[recipe] = Candidate(recipe, self._fused(recipe), self._jaxpr, self._machine)
        return self._made[recipe]

    @functools.cached_property
    def sizes(self) -> list[int]:
        """Those at which `large_bytes` makes a difference, in bytes."""
        sizes = {value.nbytes for op in self._protected.walk() for value in op.outputs}
        scans = (op for op in self._protected.walk() if op.name == "scan")
        return sorted(sizes | {sum(value.nbytes for value in op.outputs) for op in scans})

    @functools.cached_property
    def _contracted(self) -> Graph:
        return merge_common(fold_transposes(contract(self._traced)))

    @functools.cached_property
    def _protected(self) -> Graph:
        return protect_ties(expand_random_bits(self._contracted))

    def _fused(self, recipe: Recipe) -> Graph:
        if not recipe.rewritten:
            return as_written(self._traced, self._machine)
        if not recipe.planned:
            # Only a CPU has a faster form for the random bits.
            on_cpu = self._machine.platform == "cpu"
            graph = expand_random_bits(self._contracted) if on_cpu else self._contracted
            return as_written(merge_scatters(graph), self._machine)
        key = recipe.large_bytes, recipe.room_bytes, recipe.slowdown
        if key not in self._looped:
            pipeline = Pipeline(self._machine, recipe.room_bytes, recipe.slowdown, self._possible)
            graph = pipeline.with_loops(self._protected, recipe.large_bytes)
            self._looped[key] = reorder(graph, overwritten(graph, self._donated))
        return recompute(self._looped[key], recipe.budget_bytes)
