"""`snugfit.plan`: several functions under one limit."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from snugfit._compiler import Compiler
from snugfit._errors import DoesNotFitError
from snugfit._executable import Executable
from snugfit._keywords import Keywords
from snugfit._layout import share_bytes
from snugfit._limit import Size, check_limit, resolve_limit
from snugfit._passes._sharding._spread import Level
from snugfit._placement import check_devices
from snugfit._plan import Plan, check_earlier
from snugfit._planner import Planner, tiers_of
from snugfit._program import trace
from snugfit._pytrees import Boundary
from snugfit._report import Report
from snugfit._search._recipe import Offload, Tier
from snugfit._signature import Call
from snugfit._xla._cards import Card, find_card


class Function:
    """A function for `snugfit.plan`, with arrays or `jax.ShapeDtypeStruct`s for its arguments.

    `reserved_bytes` is memory that the caller holds only while this function runs. The other
    keywords are those of `jax.jit`.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        reserved_bytes: int = 0,
        **keywords: Any,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise ValueError(f"args must be a tuple of arguments, not a {type(args).__name__}.")
        self._keywords = Keywords(fun, **keywords)
        self._arguments = self._keywords.split(tuple(args), dict(kwargs or {}))
        self._reserved_bytes = _checked_bytes(reserved_bytes)

    def _trace(self, devices: int | None, card: Card | None) -> "_Traced":
        with Boundary() as boundary:
            call = Call(self._keywords, self._arguments, boundary, devices, card)
            program = trace(call)
        return _Traced(Compiler(program), [*call.arrays, *program.constants], self._reserved_bytes)


class _Traced(NamedTuple):
    compiler: Compiler
    arrays: list[Any]
    reserved_bytes: int

    def lasting(self) -> list[Any]:
        """The arrays that outlive a call: those that it updates, and those that it closes over."""
        program = self.compiler.program
        return [self.arrays[i] for i in program.offered] + program.constants


class Planned:
    """The outcome of `snugfit.plan`."""

    def __init__(self, chosen: Mapping[str, tuple[int, Planner]]) -> None:
        self._planners = {name: planner for name, (_, planner) in chosen.items()}
        self.reports = {name: Report(planner, index) for name, (index, planner) in chosen.items()}

    @property
    def fits(self) -> bool:
        return all(report.fits for report in self.reports.values())

    @property
    def peak_bytes(self) -> int:
        return max(report.peak_bytes for report in self.reports.values())

    @property
    def min_bytes(self) -> int | None:
        """The smallest limit that every function fits, or None if they fit this one."""
        return None if self.fits else max(report.min_bytes or 0 for report in self.reports.values())

    @property
    def plan(self) -> Plan:
        return Plan({name: report.plan.functions[name] for name, report in self.reports.items()})

    @functools.cached_property
    def executables(self) -> dict[str, Executable]:
        """Raises `DoesNotFitError` unless every function fits."""
        for report in self.reports.values():
            if not report.fits:
                raise DoesNotFitError(report)
        return {name: Executable(each, self.reports[name]) for name, each in self._planners.items()}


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
            first, and the fastest one that fits is taken.
        memory_limit: As for `snugfit.jit`.
        reserved_bytes: Memory that the caller holds all the time.
        state: The arrays or shapes that stay in memory between calls. Each function is charged for
            those that it does not take, which are told apart by identity. The default is all that
            any function donates or closes over.
        devices: As for `snugfit.jit`. The state lies in one way for all the functions.
        earlier: A plan to replay, for each function that is the same and still fits.
        target: A GPU that is not here, as for `.report`. Nothing that is planned for it can run.
    """
    check_limit(memory_limit)
    check_devices(devices)
    check_earlier(earlier)
    reserved_bytes = _checked_bytes(reserved_bytes)
    card = None if target is None else find_card(target)
    alternatives = _alternatives(functions).items()
    traced = {name: [f._trace(devices, card) for f in each] for name, each in alternatives}
    everything = [one for each in traced.values() for one in each]
    placement, *others = (one.compiler.program.placement for one in everything)
    if other := next((each for each in others if each.devices != placement.devices), None):
        raise ValueError(
            f"The functions must run on the same devices, not on {placement.devices} and "
            f"{other.devices}."
        )
    if state is None:
        state = [each[0].lasting() for each in traced.values()]
    lasting = {id(leaf): leaf for leaf in jax.tree.leaves(state) if hasattr(leaf, "dtype")}
    arrays = [*lasting.values(), *(array for one in everything for array in one.arrays)]
    limit = resolve_limit(memory_limit, placement, arrays)
    if placement.chooses:
        _share_state(everything, lasting)

    def beside_bytes(one: _Traced, tier: Tier) -> int:
        taken = set(map(id, one.arrays))
        sizes = {key: share_bytes(x, getattr(x, "sharding", None)) for key, x in lasting.items()}
        for each in everything:
            held = zip(each.arrays, each.compiler.layout(tier).input_bytes, strict=True)
            sizes |= {id(x): size for x, size in held if id(x) in sizes and id(x) not in taken}
        return reserved_bytes + one.reserved_bytes + sum(sizes[k] for k in sizes.keys() - taken)

    def planned(tiers: list[Tier]) -> Planned:
        def planner(name: str, one: _Traced) -> Planner:
            beside = functools.cache(functools.partial(beside_bytes, one))
            return Planner(name, one.compiler, limit, earlier, beside, tiers)

        return Planned({name: _choose([planner(name, x) for x in traced[name]]) for name in traced})

    tiers = max((tiers_of(one.compiler) for one in everything), key=len)
    if len(everything) == 1:
        return planned(tiers)
    tried = []
    for group in _by_layout(tiers, earlier):
        if _agree_on_host(everything, group[0]):
            tried.append(planned(group))
            if tried[-1].fits:
                return tried[-1]
    return tried[0] if len(tried) == 1 else min(tried, key=lambda each: each.peak_bytes)


def _share_state(everything: list[_Traced], lasting: Mapping[int, Any]) -> None:
    """An array counts as a weight for all the functions if it is one for any."""
    levels: dict[int, Level] = {}
    for one in everything:
        for array, level in zip(one.arrays, one.compiler.candidates.levels, strict=True):
            if id(array) in lasting:
                levels[id(array)] = max(level, levels.get(id(array), level))
    for one in everything:
        numbered = enumerate(map(id, one.arrays))
        one.compiler.share_state({i: levels[key] for i, key in numbered if key in levels})


def _by_layout(tiers: list[Tier], earlier: Plan | None) -> list[list[Tier]]:
    """The tiers in groups that lay the state out alike. That of an earlier plan comes first."""
    groups: dict[tuple[int, bool], list[Tier]] = {}
    for tier in tiers:
        groups.setdefault((tier.spread, tier.offload >= Offload.OPTIMIZER), []).append(tier)
    recipes = [each.recipe for each in earlier.functions.values()] if earlier else []
    used = {Tier(recipe.get("spread", 0), recipe.get("offload", 0)) for recipe in recipes}
    return sorted(groups.values(), key=used.isdisjoint)


def _agree_on_host(everything: list[_Traced], tier: Tier) -> bool:
    """Whether every function that takes an array agrees on whether it lies on the host."""
    hosted: dict[int, set[bool]] = {}
    for one in everything:
        own = one.compiler.layout(tier).specs.hosted
        for i, array in enumerate(one.arrays):
            hosted.setdefault(id(array), set()).add(i in own)
    return all(len(answers) == 1 for answers in hosted.values())


def _choose(planners: list[Planner]) -> tuple[int, Planner]:
    """The alternative that is replayed, or else the fastest that fits, or else the smallest."""
    numbered = list(enumerate(planners))
    if replayed := next((pair for pair in numbered if pair[1].replayed()), None):
        return replayed
    fitting = []
    for index, planner in numbered:
        if planner.fits:
            fitting.append((index, planner))
            if not planner.recipe.planned:  # The later ones are there only to save memory.
                break
    if len(only := fitting or numbered) == 1:
        return only[0]
    if fitting:
        return min(fitting, key=lambda pair: pair[1].summary[1])
    return min(numbered, key=lambda pair: pair[1].peak_bytes(pair[1].recipe))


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


def _checked_bytes(reserved_bytes: Any) -> int:
    if not isinstance(reserved_bytes, int) or reserved_bytes < 0:
        raise ValueError(
            f"reserved_bytes must be a whole number from 0 up, not {reserved_bytes!r}."
        )
    return reserved_bytes
