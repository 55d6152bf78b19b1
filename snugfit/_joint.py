"""Planning functions that share their state, which must lie in one way for them all."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from snugfit._alternatives import choose
from snugfit._function import Traced, by_identity
from snugfit._layout import share_bytes
from snugfit._limit import Limit, Size, resolve_limit
from snugfit._passes._sharding._spread import Level
from snugfit._plan import Plan
from snugfit._planner import Planner, tiers_of
from snugfit._report import Report
from snugfit._search._recipe import Offload, Tier
from snugfit._search._search import Effort


class _Shared:
    """The memory that functions share. Their planners keep it, so it holds no alternative."""

    def __init__(self, firsts: list[Traced], state: Any, reserved_bytes: int) -> None:
        self._firsts, self._reserved_bytes = firsts, reserved_bytes
        self._common = by_identity([one.lasting() for one in firsts] if state is None else state)
        own = {key: x for one in firsts for key, x in (one.state or {}).items()}
        self.lasting = self._common | own

    def beside_bytes(self, one: Traced, tier: Tier) -> int:
        """What is reserved while this function runs, and the state that it does not take."""
        state, lasting = self._common if one.state is None else one.state, self.lasting
        idle = state.keys() - set(map(id, one.arrays))
        sizes = {k: share_bytes(lasting[k], getattr(lasting[k], "sharding", None)) for k in idle}
        for each in self._firsts:
            held = zip(each.arrays, each.compiler.layout(tier).input_bytes, strict=True)
            sizes |= {id(x): size for x, size in held if id(x) in idle}
        return self._reserved_bytes + one.reserved_bytes + sum(sizes.values())


class Joint:
    """A group is the tiers that lay the state out alike. Each is tried for all the functions."""

    def __init__(
        self,
        offered: Mapping[str, Sequence[Callable[[], Traced]]],
        memory_limit: Size | None,
        reserved_bytes: int,
        state: Any,
        earlier: Plan | None,
        workers: Executor,
    ) -> None:
        """Each alternative in `offered` is traced by calling it. Only the first ones are so far."""
        self._offered, self._earlier, self._workers = offered, earlier, workers
        self._firsts = firsts = list[Traced]()
        for trace, *_ in offered.values():
            firsts.append(trace())
            if len(firsts) < len(offered):
                firsts[-1].compiler.start_loading(workers)
        self._placement = placement = firsts[0].compiler.program.placement
        self._shared = shared = _Shared(firsts, state, reserved_bytes)
        arrays = [*shared.lasting.values(), *(array for one in firsts for array in one.arrays)]
        self._limit = resolve_limit(memory_limit, placement, arrays)
        self._levels = _levels(firsts, shared.lasting) if placement.chooses else {}

    def reports(self) -> dict[str, Report]:
        """Of the first group in which all fit, or else of the one with the lowest peak."""
        offered, several = self._offered, len(self._offered) > 1
        tiers = max((tiers_of(self._traced(name, 0).compiler) for name in offered), key=len)
        groups = _by_layout(tiers, self._earlier, offered) if several else [tiers]
        groups = [group for group in groups if _agree_on_host(self._firsts, group[0])]
        for name in offered if several else ():
            planner = self._planner(name, groups[0], _effort(groups[0], tiers), self._limit, 0)
            planner.start_compiling(self._workers)
        tried = []
        # A layout whose state alone is too large is looked at last, for its smallest limit.
        for group in _hopeless_last(groups, self._is_hopeless):
            if reports := self._reports_in(group, _effort(group, tiers)):
                if len(groups) == 1 or all(report.fits for report in reports.values()):
                    return reports
                tried.append(reports)
        return min(tried, key=lambda reports: max(each.peak_bytes for each in reports.values()))

    def _reports_in(self, group: list[Tier], effort: Effort) -> dict[str, Report] | None:
        """None if a function does not fit, and the group is not worth its smallest plans."""
        room_bytes, reports = self._limit.size_bytes, {}
        for name in self._offered:
            reports[name] = report = self._report(name, group, effort, room_bytes)
            if len(self._offered) > 1 and not report.fits:
                if effort < Effort.EVERYTHING:
                    return None
                # The others need not be made any smaller than this one can be.
                room_bytes = max(room_bytes, report.peak_bytes)
        return reports

    def _report(self, name: str, group: list[Tier], effort: Effort, room_bytes: int) -> Report:
        limit = self._limit
        room = limit if room_bytes == limit.size_bytes else Limit(room_bytes, False)
        planner = functools.cache(functools.partial(self._planner, name, group, effort, room))
        index = choose(planner, len(self._offered[name]), self._earlier)
        asked_bytes = limit.size_bytes if room != limit else None
        return Report(planner(index), index, planner(0), asked_bytes)

    def _planner(
        self, name: str, group: list[Tier], effort: Effort, room: Limit, index: int
    ) -> Planner:
        one, earlier = self._traced(name, index), self._earlier
        beside = functools.cache(functools.partial(self._shared.beside_bytes, one))
        return Planner(name, one.compiler, room, earlier, beside, group, effort, one.runs_once)

    def _traced(self, name: str, index: int) -> Traced:
        one, devices = self._offered[name][index](), self._placement.devices
        if (own := one.compiler.program.placement.devices) != devices:
            raise ValueError(
                f"The functions must run on the same devices, not on {devices} and {own}."
            )
        levels, numbered = self._levels, enumerate(map(id, one.arrays))
        one.compiler.share_state({i: levels[key] for i, key in numbered if key in levels})
        return one

    def _is_hopeless(self, group: list[Tier]) -> bool:
        first = self._firsts[0]
        beside = functools.partial(self._shared.beside_bytes, first)
        return Planner("", first.compiler, self._limit, None, beside, group).is_hopeless


def _levels(everything: list[Traced], lasting: Mapping[int, Any]) -> dict[int, Level]:
    """An array counts as a weight for all the functions if it is one for any."""
    levels: dict[int, Level] = {}
    for one in everything:
        for array, level in zip(one.arrays, one.compiler.levels, strict=True):
            if id(array) in lasting:
                levels[id(array)] = max(level, levels.get(id(array), level))
    return levels


def _by_layout(
    tiers: list[Tier], earlier: Plan | None, names: Mapping[str, Any]
) -> list[list[Tier]]:
    """The tiers in groups that lay the state out alike. That of an earlier plan comes first."""
    groups: dict[tuple[int, bool], list[Tier]] = {}
    for tier in tiers:
        groups.setdefault((tier.spread, tier.offload >= Offload.OPTIMIZER), []).append(tier)
    before = earlier.functions if earlier else {}
    recipes = [before[name].recipe for name in [n for n in before if n in names] or before]
    used = {Tier(recipe.get("spread", 0), recipe.get("offload", 0)) for recipe in recipes}
    return sorted(groups.values(), key=used.isdisjoint)


def _hopeless_last(
    groups: list[list[Tier]], is_hopeless: Callable[[list[Tier]], bool]
) -> Iterator[list[Tier]]:
    """Each is judged only when it is reached, since laying a function out takes time."""
    later = []
    for group in groups:
        if is_hopeless(group):
            later.append(group)
        else:
            yield group
    yield from later


def _effort(group: list[Tier], tiers: list[Tier]) -> Effort:
    """Only the layouts that hold least are worth their smallest plans, which are slow."""
    spreads = sorted({tier.spread for tier in tiers})
    if group[-1].spread in spreads[-2:]:
        return Effort.EVERYTHING
    # Splitting the optimiser's state moves no more bytes, so it comes before any lever.
    return Effort.NO_LEVERS if group[-1].spread == Level.BATCH else Effort.FAST_LEVERS


def _agree_on_host(everything: list[Traced], tier: Tier) -> bool:
    """Whether every function that takes an array agrees on whether it lies on the host."""
    hosted: dict[int, set[bool]] = {}
    for one in everything:
        own = one.compiler.layout(tier).specs.hosted
        for i, array in enumerate(one.arrays):
            hosted.setdefault(id(array), set()).add(i in own)
    return all(len(answers) == 1 for answers in hosted.values())
