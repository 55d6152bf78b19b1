"""`snugfit.plan`: several functions under one limit."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from snugfit._alternatives import choose
from snugfit._cpu._host import collecting_new_objects
from snugfit._errors import DoesNotFitError
from snugfit._executable import Executable
from snugfit._function import Function, Traced, by_identity, checked_bytes
from snugfit._layout import share_bytes
from snugfit._limit import Limit, Size, check_limit, resolve_limit
from snugfit._passes._sharding._spread import Level
from snugfit._placement import check_devices
from snugfit._plan import Plan, check_earlier
from snugfit._planner import Planner, tiers_of
from snugfit._process import release_freed_memory
from snugfit._report import Report
from snugfit._search._recipe import Offload, Tier
from snugfit._search._search import Effort
from snugfit._xla._cards import Card, find_card

_WORKERS = 2


class Planned:
    """The outcome of `snugfit.plan`."""

    def __init__(self, reports: Mapping[str, Report]) -> None:
        self.reports = dict(reports)
        """The `Report` of each function, by its name."""

    @property
    def fits(self) -> bool:
        """Whether every function fits."""
        return all(report.fits for report in self.reports.values())

    @property
    def peak_bytes(self) -> int:
        """The highest of their peaks."""
        return max(report.peak_bytes for report in self.reports.values())

    @property
    def min_bytes(self) -> int | None:
        """The smallest limit that every function fits, or None if they fit this one."""
        return None if self.fits else max(report.min_bytes or 0 for report in self.reports.values())

    @property
    def plan(self) -> Plan:
        """The plan that replays them all."""
        return Plan({name: report.plan.functions[name] for name, report in self.reports.items()})

    @functools.cached_property
    def executables(self) -> dict[str, Executable]:
        """What to call, by name. Reading it raises `DoesNotFitError` unless every function fits."""
        for report in self.reports.values():
            if not report.fits:
                raise DoesNotFitError(report)
        loaded = {name: Executable(each._planner, each) for name, each in self.reports.items()}
        release_freed_memory()
        return loaded


@collecting_new_objects()
def plan(
    functions: Mapping[str, Function | Sequence[Function]],
    *,
    memory_limit: Size | None = None,
    reserved_bytes: int = 0,
    state: Any = None,
    devices: int | None = None,
    earlier: Plan | None = None,
    target: str | None = None,
) -> Planned:
    """Fits functions that run one after another under one limit, and allocates nothing.

        planned = snugfit.plan(
            {
                "train": snugfit.Function(step, (params, moments, batch), donate_argnums=(0, 1)),
                "evaluate": snugfit.Function(loss, (params, batch)),
            },
            memory_limit="2GiB",
        )
        loss, params, moments = planned.executables["train"](params, moments, batch)

    Args:
        functions: Each by its name. A list offers alternatives with the same results, the simplest
            first and the smallest last. The later ones are traced only if the first does not fit,
            or fits only slowly, and the fastest one found that fits is taken.
        memory_limit: As for `snugfit.jit`.
        reserved_bytes: Memory that the caller holds all the time, which counts for every function.
        state: The arrays or shapes that stay in memory between calls. Each function is charged for
            those that it does not take, which are told apart by identity, so give the same objects
            to all. The default is all that any function donates or closes over.
        devices: As for `snugfit.jit`. The state lies in one way for all the functions.
        earlier: A plan to replay, for each function that is the same and still fits.
        target: A GPU that is not here, as for `.report`. Nothing that is planned for it can run.
    """
    check_limit(memory_limit)
    check_devices(devices)
    check_earlier(earlier)
    reserved_bytes = checked_bytes(reserved_bytes)
    card = None if target is None else find_card(target)
    offered = _alternatives(functions)
    # Much of XLA's compiling and loading keeps only one core busy, as does tracing.
    workers = ThreadPoolExecutor(_WORKERS)
    try:
        return _plan(offered, memory_limit, reserved_bytes, state, devices, earlier, card, workers)
    finally:
        workers.shutdown(cancel_futures=True)


def _plan(
    offered: Mapping[str, Sequence[Function]],
    memory_limit: Size | None,
    reserved_bytes: int,
    state: Any,
    devices: int | None,
    earlier: Plan | None,
    card: Card | None,
    workers: Executor,
) -> Planned:
    everything = []
    for first, *_ in offered.values():
        everything.append(first._trace(devices, card))
        if len(everything) < len(offered):
            everything[-1].compiler.start_loading(workers)
    placement = everything[0].compiler.program.placement
    common = by_identity([one.lasting() for one in everything] if state is None else state)
    lasting = common | {key: x for one in everything for key, x in (one.state or {}).items()}
    arrays = [*lasting.values(), *(array for one in everything for array in one.arrays)]
    limit = resolve_limit(memory_limit, placement, arrays)
    levels = _levels(everything, lasting) if placement.chooses else {}

    def traced(name: str, index: int) -> Traced:
        one = offered[name][index]._trace(devices, card)
        if (own := one.compiler.program.placement.devices) != placement.devices:
            raise ValueError(
                f"The functions must run on the same devices, not on {placement.devices} and {own}."
            )
        numbered = enumerate(map(id, one.arrays))
        one.compiler.share_state({i: levels[key] for i, key in numbered if key in levels})
        return one

    def beside_bytes(one: Traced, tier: Tier) -> int:
        idle = (common if one.state is None else one.state).keys() - set(map(id, one.arrays))
        sizes = {k: share_bytes(lasting[k], getattr(lasting[k], "sharding", None)) for k in idle}
        for each in everything:
            held = zip(each.arrays, each.compiler.layout(tier).input_bytes, strict=True)
            sizes |= {id(x): size for x, size in held if id(x) in idle}
        return reserved_bytes + one.reserved_bytes + sum(sizes.values())

    def planner_of(
        name: str, tiers: list[Tier], effort: Effort, room: Limit, index: int
    ) -> Planner:
        one = traced(name, index)
        beside = functools.cache(functools.partial(beside_bytes, one))
        return Planner(name, one.compiler, room, earlier, beside, tiers, effort, one.runs_once)

    def report(name: str, tiers: list[Tier], effort: Effort, room_bytes: int) -> Report:
        room = limit if room_bytes == limit.size_bytes else Limit(room_bytes, False)
        planner = functools.cache(functools.partial(planner_of, name, tiers, effort, room))
        index = choose(planner, len(offered[name]), earlier)
        return Report(
            planner(index), index, planner(0), limit.size_bytes if room != limit else None
        )

    tiers = max((tiers_of(traced(name, 0).compiler) for name in offered), key=len)
    groups = _by_layout(tiers, earlier, offered) if len(offered) > 1 else [tiers]
    groups, tried = [group for group in groups if _agree_on_host(everything, group[0])], []

    def is_hopeless(group: list[Tier]) -> bool:
        beside = functools.partial(beside_bytes, everything[0])
        return Planner("", everything[0].compiler, limit, None, beside, group).is_hopeless

    for name in offered if len(offered) > 1 else ():
        planner_of(name, groups[0], _effort(groups[0], tiers), limit, 0).start_compiling(workers)
    # A layout whose state alone is too large is looked at last, and only for its smallest limit.
    for group in _hopeless_last(groups, is_hopeless):
        effort, room_bytes, reports = _effort(group, tiers), limit.size_bytes, {}
        for name in offered:
            reports[name] = report(name, group, effort, room_bytes)
            if len(offered) > 1 and not reports[name].fits:
                if effort < Effort.EVERYTHING:
                    break
                # The others need not be made any smaller than this one can be.
                room_bytes = max(room_bytes, reports[name].peak_bytes)
        else:
            tried.append(Planned(reports))
            if len(groups) == 1 or tried[-1].fits:
                return tried[-1]
    return min(tried, key=lambda each: each.peak_bytes)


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


def _alternatives(functions: Any) -> dict[str, list[Function]]:
    if not isinstance(functions, Mapping) or not functions:
        raise ValueError("functions must be a dict from names to snugfit.Function, and not empty.")
    found = {}
    for name, given in functions.items():
        found[name] = each = list(given) if isinstance(given, list | tuple) else [given]
        if not isinstance(name, str) or not each or not all(isinstance(f, Function) for f in each):
            raise ValueError(
                f"functions[{name!r}] must have a string as its name, and be a "
                "snugfit.Function(fun, args) or a list of them."
            )
    return found
