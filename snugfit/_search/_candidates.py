"""The programs that one traced function can be rewritten into, each with its estimates."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from jax.extend import core
from jax.sharding import get_abstract_mesh

from snugfit._graph._costs import Machine
from snugfit._graph._evaluate import evaluate
from snugfit._graph._ir import Graph
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._liveness import live_bytes
from snugfit._graph._prune import prune
from snugfit._graph._state import overwritten
from snugfit._passes._band_forms import for_bands
from snugfit._passes._barriers import add_barriers
from snugfit._passes._chunking._choice import Possible
from snugfit._passes._chunking._halos import example_bytes
from snugfit._passes._common import merge_common
from snugfit._passes._contract import contract
from snugfit._passes._fences import add_fences
from snugfit._passes._kernels import use_cpu_kernels
from snugfit._passes._lever import Lever, levers_of
from snugfit._passes._matmuls import fold_transposes
from snugfit._passes._offload import movable_state, offload_state, offload_waiting
from snugfit._passes._one_hots import expand_one_hots
from snugfit._passes._order import reorder
from snugfit._passes._pipeline import Pipeline, as_written
from snugfit._passes._random import expand_random_bits
from snugfit._passes._recompute import recompute
from snugfit._passes._reversals import fold_reversals
from snugfit._passes._scatters import merge_scatters
from snugfit._passes._sharding._placed import UnsupportedError
from snugfit._passes._sharding._spread import Level, Request, Spread, Spreader, levels_of
from snugfit._passes._ties import protect_ties
from snugfit._passes._transposes import store_spread_transposes
from snugfit._passes._turning import turn_elementwise
from snugfit._passes._updates import place_updates
from snugfit._search._obstacles import Obstacle, obstacles
from snugfit._search._recipe import Offload, Recipe
from snugfit._time_limit import check_time


class Candidate:
    def __init__(self, recipe: Recipe, fused: Graph, jaxpr: Any, machine: Machine) -> None:
        self.recipe, self._fused, self._jaxpr, self._machine = recipe, fused, jaxpr, machine
        self.live_bytes = [int(level) for level in live_bytes(fused)]
        self.temporary_bytes = max(self.live_bytes, default=0)
        self.seconds: float = sum(op.params["seconds"] for op in fused.ops)

    @functools.cached_property
    def levers(self) -> tuple[Lever, ...]:
        return levers_of(self._fused)

    @property
    def levers_by_operation(self) -> list[list[Lever]]:
        """For each entry of `live_bytes`, the levers that the operation or its body uses."""
        inside = (self._fused.with_ops([op]).walk() for op in self._fused.ops)
        return [[op.lever for op in ops if op.lever is not None] for ops in inside]

    @functools.cached_property
    def size(self) -> int:
        """Its operations, which decide how long it takes to compile."""
        return sum(1 for _ in self._fused.walk())

    def obstacles(self, compiled_bytes: int) -> list[Obstacle]:
        return obstacles(self._fused, compiled_bytes)

    def run(self, *arrays: Any) -> list[Any]:
        recipe = self.recipe
        if not recipe.rewritten:
            return list(core.jaxpr_as_fun(self._jaxpr)(*arrays))
        written_bytes = max(recipe.budget_bytes, self.temporary_bytes) / 8
        # With room to spare, only a CPU's updates are held in place. A GPU may overlap them.
        held = recipe.planned or self._machine.platform == "cpu"
        graph = add_barriers(self._fused, written_bytes if held else math.inf, loops=recipe.planned)
        if self._machine.platform == "cpu":
            graph = use_cpu_kernels(graph)
            graph = add_fences(graph) if get_abstract_mesh().manual_axes else graph
        return evaluate(graph, arrays)


class Candidates:
    def __init__(
        self, jaxpr: Any, donated: Sequence[bool], platform: str, request: Request | None = None
    ) -> None:
        """`jaxpr` is closed, and its inputs are flat. Raises ValueError if it is too large.

        With a `request`, the candidates are the programs of one device among several.
        """
        self._jaxpr, self._donated, self.machine = jaxpr, donated, Machine.of(platform)
        self._request, self._traced = request, prune(graph_of(jaxpr))
        self._made: dict[Recipe, Candidate] = {}
        self._possible: Possible = {}
        self._looped: dict[Recipe, Graph] = {}
        self.spread = functools.cache(self._spread)
        self._planned_graph = functools.cache(self._graph_to_plan)
        self._banded_graph = functools.cache(for_bands)
        self.sizes = functools.cache(self._sizes)

    def get(self, recipe: Recipe) -> Candidate:
        recipe = dataclasses.replace(recipe, tuned=False)
        if recipe not in self._made:
            check_time()
            self._made[recipe] = Candidate(recipe, self._fused(recipe), self._jaxpr, self.machine)
        return self._made[recipe]

    @functools.cached_property
    def levels(self) -> list[Level]:
        """For each input, the level at which it is split if it is state."""
        return levels_of(self._contracted)

    @property
    def unsupported(self) -> str | None:
        """Why the function can only run as it was written, if that is so."""
        return str(self._spreader) if isinstance(self._spreader, UnsupportedError) else None

    def hosted(self, spread: int) -> dict[int, int]:
        """The optimiser's inputs that can lie on the host, each with its output."""
        graph, levels = self._planned_graph(spread), self.levels
        overwriting = (i for i, donated in enumerate(self._donated) if donated)
        pairs = {source: output for output, source in enumerate(overwriting)}
        return movable_state(graph, pairs, [i for i in pairs if levels[i] == Level.OPTIMIZER])

    def picture_bytes(self, spread: int) -> int:
        """Of the largest single example that a convolution or a pooling passes over."""
        return max(map(example_bytes, self._planned_graph(spread).walk()), default=0)

    def _spread(self, level: int) -> Spread | None:
        spreader = self._spreader
        return spreader.at(Level(level)) if isinstance(spreader, Spreader) else None

    def _sizes(self, spread: int) -> list[int]:
        """Those at which `large_bytes` makes a difference, in bytes."""
        ops = list(self._planned_graph(spread).walk())
        sizes = {value.nbytes for op in ops for value in op.outputs}
        scans = (op for op in ops if op.name == "scan")
        return sorted(sizes | {sum(value.nbytes for value in op.outputs) for op in scans})

    @functools.cached_property
    def _spreader(self) -> Spreader | UnsupportedError | None:
        if self._request is None:
            return None
        try:
            return Spreader(self._protected, self._request, self.machine, _prepared)
        except UnsupportedError as error:
            return error

    @functools.cached_property
    def _contracted(self) -> Graph:
        return _contracted(self._traced)

    @functools.cached_property
    def _protected(self) -> Graph:
        return _protected(self._contracted)

    def _graph_to_plan(self, level: int) -> Graph:
        return self._folded(spread.graph if (spread := self.spread(level)) else self._protected)

    def _folded(self, graph: Graph) -> Graph:
        graph = fold_reversals(graph)
        return store_spread_transposes(graph) if self.machine.platform == "cpu" else graph

    def _fused(self, recipe: Recipe) -> Graph:
        spread = self.spread(recipe.spread)
        if not recipe.rewritten:
            return as_written(spread.graph if spread else self._traced, self.machine)
        if not recipe.planned:
            graph = self._folded(spread.graph if spread else self._contracted)
            if self.machine.platform == "cpu":  # Only a CPU has a faster form for the random bits.
                graph = expand_random_bits(graph)
            if state := overwritten(graph, self._donated):
                # Loops are slow to compile, and beside the largest array these would save little.
                whole_bytes = max(value.nbytes for value in state.values()) // 8
                slice_bytes = self.machine.slice_bytes
                graph = place_updates(merge_scatters(graph), state, slice_bytes, whole_bytes)
            return as_written(graph, self.machine)
        key = dataclasses.replace(recipe, budget_bytes=0, offload=0)
        if key not in self._looped:
            pipeline = Pipeline(
                self.machine, recipe.room_bytes, recipe.slowdown, self._possible, recipe.bands
            )
            graph = self._planned_graph(recipe.spread)
            graph = self._banded_graph(graph, recipe.large_bytes) if recipe.bands else graph
            state = overwritten(graph, self._donated)
            graph = pipeline.with_loops(graph, recipe.large_bytes, recipe.kept_bytes, state)
            self._looped[key] = reorder(graph, overwritten(graph, self._donated))
        graph = recompute(self._looped[key], recipe.budget_bytes)
        if recipe.offload >= Offload.OPTIMIZER:
            graph = offload_state(graph, self.hosted(recipe.spread), self.machine)
        if recipe.offload >= Offload.TEMPORARIES:
            graph = offload_waiting(graph, recipe.budget_bytes, self.machine)
        return graph


def _contracted(graph: Graph) -> Graph:
    return merge_common(fold_transposes(turn_elementwise(expand_one_hots(contract(graph)))))


def _protected(graph: Graph) -> Graph:
    return protect_ties(expand_random_bits(graph))


def _prepared(graph: Graph) -> Graph:
    return _protected(_contracted(graph))
