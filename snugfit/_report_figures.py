"""The figures of a report: what a function needs, and what the planner did about it."""

import dataclasses
import functools

from snugfit import _advice, _cache
from snugfit._passes._lever import Lever
from snugfit._passes._sharding._spread import Level
from snugfit._plan import FunctionPlan, Plan
from snugfit._planner import Planner
from snugfit._search._obstacles import Obstacle
from snugfit._search._recipe import PLAIN, UNPLANNED, Offload, Tier
from snugfit._search._search import Search
from snugfit._xla._buffers import Buffer


class Figures:
    """The part of a `Report` that is data. Each figure is worked out when it is first read."""

    def __init__(
        self,
        planner: Planner,
        alternative: int = 0,
        first: Planner | None = None,
        missed_bytes: int | None = None,
    ) -> None:
        """`first` plans the first alternative, which is the function as it was written.

        `missed_bytes` is the real limit, where another function has missed it and the planner was
        given that one's need instead.
        """
        self._missed_bytes = missed_bytes
        self._planner, self._alternative, self._first = planner, alternative, first or planner
        self.name = planner.name
        """The function's name."""
        placement = planner.program.placement
        self.devices = len(placement.devices)
        """Every size is that on one of so many devices."""
        self.device = placement.card.name if placement.card else placement.own[0].device_kind
        """The kind of device."""
        self.compiled_only = placement.card is not None
        """Whether the device is a target that is not here."""

    @property
    def limit_bytes(self) -> int:
        """The memory limit."""
        return self._missed_bytes or self._planner.limit.size_bytes

    @property
    def fixed_bytes(self) -> int:
        """The part of the peak that no lever changes: all but the temporaries and the code."""
        return self._planner.fixed_bytes

    @property
    def host_bytes(self) -> int:
        """The pinned memory of the host that offload takes, for each device."""
        return self._planner.compiler.footprint(self._planner.recipe).host_bytes

    @property
    def fits(self) -> bool:
        """Whether the peak is within the limit."""
        return self._planner.fits and self.peak_bytes <= self.limit_bytes

    @property
    def peak_bytes(self) -> int:
        """The compiled peak of the chosen plan or, if nothing fits, of the smallest."""
        return self._planner.peak_bytes(self._planner.recipe)

    @property
    def min_bytes(self) -> int | None:
        """The smallest limit that the function fits, or None if it fits this one."""
        return None if self.fits else self.peak_bytes

    @functools.cached_property
    def unplanned_peak_bytes(self) -> int:
        """The peak of the function as it was written, with snugfit's compiler options."""
        peak_bytes = self._first.peak_bytes(PLAIN)
        self._first.compiler.keep_only(self._planner.recipe)
        return peak_bytes

    @property
    def parts(self) -> dict[str, int]:
        """The bytes that add up to the peak.

        They are `arguments`, `results`, `temporaries`, `code`, `allowance` and `reserved`.
        """
        planner = self._planner
        footprint = planner.compiler.footprint(planner.recipe)
        return {
            "arguments": footprint.argument_bytes,
            "results": footprint.output_bytes - footprint.alias_bytes,
            "temporaries": footprint.temporary_bytes,
            "code": footprint.code_bytes,
            "allowance": planner.allowance_bytes(footprint.device_bytes, footprint.workspace_bytes),
            "reserved": planner.reserved_bytes,
        }

    @property
    def arguments(self) -> list[_advice.Argument]:
        """Each with its `name`, `size_bytes`, and the `overwritten_bytes` that results reuse."""
        return _advice.arguments(self._planner.program, self._planner.layout)

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        """The temporaries that are live at the peak of the compiled program, largest first.

        Each has `size_bytes`, `shape`, `operation`, `source`, `kind` and `layer`. The layer is the
        innermost `jax.named_scope("layer[NAME]")` around it.
        """
        return self._planner.compiler.buffers(self._planner.recipe)

    @property
    def levers(self) -> tuple[Lever, ...]:
        """What was rewritten. Each has its `kind`, `source` line, `shape`, `detail` and `count`."""
        return self._planner.summary.levers

    @property
    def estimated_seconds(self) -> float:
        """For one call, from its shapes and round figures for the device. It only ranks plans."""
        return self._planner.summary.seconds

    @property
    def slowdown(self) -> float:
        """An estimate of a call's time over that of the function with no lever that costs time."""
        if not self._alternative:
            return self._planner.slowdown
        unplanned = self._first.compiler.candidate(UNPLANNED.at(Tier(self._planner.recipe.spread)))
        return self.estimated_seconds / max(unplanned.seconds, 1e-9)

    @property
    def sharded(self) -> tuple[str, ...]:
        """What `devices` splits, of `"batch"`, `"optimizer"`, `"weights"` and `"layers"`."""
        planner = self._planner
        if self.devices == 1 or not planner.program.placement.chooses:
            return ()
        return tuple(level.name.lower() for level in Level if level <= planner.recipe.spread)

    @property
    def offloaded(self) -> tuple[str, ...]:
        """What may wait on the host, of `"temporaries"` and `"optimizer"`."""
        used = self._planner.recipe.offload
        return tuple(level.name.lower() for level in Offload if 0 < level <= used)

    @property
    def is_unplanned(self) -> bool:
        """Whether it fits with no lever that costs time."""
        return not (self._alternative or self._planner.recipe.planned)

    @property
    def plan(self) -> Plan:
        """What was chosen, in the form that `earlier` replays."""
        planner = self._planner
        graph, recipe = planner.compiler.graph_digest, dataclasses.asdict(planner.recipe)
        shardings = planner.compiler.layout(planner.recipe.tier).argument_shardings()
        chosen = FunctionPlan(graph, recipe, self._alternative, self.levers, shardings)
        return Plan({self.name: chosen})

    @functools.cached_property
    def obstacles(self) -> list[Obstacle]:
        """Where it does not fit, the largest values at the peak, with the `reason` for each."""
        if self.fits:
            return []
        if self.devices > 1 and not self._planner.compiler.is_partitioned:
            cause = self._planner.compiler.candidates.unsupported or "its shardings share no mesh"
            reason = f"No lever was used, since only XLA could partition the function: {cause}."
            return [Obstacle(self.parts["temporaries"], "", "", reason)]
        with self._planner.compiler.settings():
            candidate = self._planner.compiler.candidate(self._planner.recipe)
            return candidate.obstacles(self.parts["temporaries"])

    @property
    def advice(self) -> list[_advice.Advice]:
        """Changes to your code, each with its `change` and `saved_bytes`."""
        return _advice.advice(self._planner.program, self._planner.layout)

    @property
    def live_bytes(self) -> list[int]:
        """An estimate of the temporaries that are live at each planned operation."""
        return list(self._planner.compiler.candidate(self._planner.recipe).live_bytes)

    @property
    def _levers_by_operation(self) -> list[list[Lever]]:
        return self._planner.compiler.candidate(self._planner.recipe).levers_by_operation

    @property
    def unplanned_live_bytes(self) -> list[int]:
        """As `live_bytes`, for the function as it was written."""
        return list(self._first.compiler.candidate(PLAIN).live_bytes)

    @property
    def least_live_bytes(self) -> int:
        """An estimate of the temporaries with every lever but bands, which are slow to plan.

        Under a limit of one byte, reading this and `fixed_bytes` compiles nothing. That makes
        their sum a quick guess at `min_bytes`.
        """
        planner, compiler = self._planner, self._planner.compiler
        if (least_bytes := _cache.read_json(key := compiler.key("least", planner.tier))) is None:
            with compiler.settings():
                search = Search(compiler.candidates, 1, lambda tier: 0, planner.peak_bytes)
                least_bytes = search.least_bytes(planner.tier)
            _cache.write_json(key, least_bytes)
        return least_bytes
