"""Chooses each program's levers under the limit, and keeps the executables that it measured."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import jax
from pydantic import PositiveInt

from train._sizes import MIB
from train.memory._analysis import Analysis, Computation, compile_program, live_buffers
from train.memory._buffers import Buffer
from train.memory._cache import AnalysisCache, mending_executables
from train.memory._costs import estimate
from train.memory._device import Device
from train.memory._ladder import Ladder, ladder
from train.memory._plan import Levers
from train.memory._search import search
from train.memory._survey import Site, stream_chunks, survey

_PLOTTED = 6
_FEW_PAGES_BYTES = 32 * MIB
_CLEARLY_FASTER = 1.05


@dataclass(frozen=True, kw_only=True)
class ProgramPlan:
    """One program under its levers. The four parts add up to its peak."""

    name: str
    levers: Levers
    state_bytes: int
    batch_bytes: int
    temporary_bytes: int
    allowance_bytes: int
    unplanned_peak_bytes: int
    host_bytes: int = 0
    """What each device has offloaded. It is no part of the peak."""

    @property
    def peak_bytes(self) -> int:
        return self.state_bytes + self.batch_bytes + self.temporary_bytes + self.allowance_bytes


@dataclass(frozen=True)
class TradeOff:
    levers: Levers
    peak_bytes: int
    relative_time: float
    """Estimated, over that of the unplanned program."""
    chosen: bool


class Planner:
    def __init__(
        self,
        device: Device,
        limit_bytes: int,
        input_bytes: int,
        cache: AnalysisCache,
        on_compile: Callable[[str], None],
    ) -> None:
        self._device, self._limit_bytes, self._input_bytes = device, limit_bytes, input_bytes
        self._cache, self._on_compile = cache, on_compile
        self._compiled: dict[str, tuple[Levers, jax.stages.Compiled]] = {}
        self._ladders: dict[tuple[str, bool], Ladder] = {}
        self._surveys: dict[str, Site] = {}

    def choose(
        self, computation: Computation, earlier: Levers | None = None, *, to_run: bool = False
    ) -> ProgramPlan:
        """The `earlier` levers while they fit; else the fastest that fit; else the smallest.

        If the choice is `to_run`, candidates are compiled so that they could.
        """
        streams = computation.forward is not None and self._streamed(computation) != Levers()

        def peak_bytes(levers: Levers) -> int:
            likely = not streams or levers != Levers()
            return self.peak_bytes(computation, levers, to_run and likely)

        def fits(levers: Levers) -> bool:
            return _allows(computation, levers) and peak_bytes(levers) <= self._limit_bytes

        unplanned_bytes = peak_bytes(Levers())
        fixed = ProgramPlan(
            name=computation.name,
            levers=Levers(),
            state_bytes=computation.state_bytes,
            batch_bytes=computation.batch_bytes + self._input_bytes,
            temporary_bytes=0,
            allowance_bytes=self._device.allowance_bytes(),
            unplanned_peak_bytes=unplanned_bytes,
        )
        room = self._limit_bytes - fixed.peak_bytes
        key = ("choice", room, computation.independent_examples, *_key(computation, Levers()))
        if earlier and fits(earlier):
            levers = earlier
        elif computation.forward is None:
            levers = Levers()
        elif unplanned_bytes <= self._limit_bytes:
            fastest = self._fastest(computation, unplanned_bytes - fixed.peak_bytes)
            levers = fastest if fits(fastest) else Levers()
        elif (remembered := self._cache.get(key, Levers)) and fits(remembered):
            levers = remembered
        else:
            plans = self.ladder(computation)
            levers = search(plans, peak_bytes, fixed.peak_bytes, self._limit_bytes)
            self._cache.put(key, levers)
        analysis = self._analysis(computation, levers)
        return dataclasses.replace(
            fixed,
            levers=levers,
            temporary_bytes=peak_bytes(levers) - fixed.peak_bytes - analysis.workspace_bytes,
            allowance_bytes=fixed.allowance_bytes + analysis.workspace_bytes,
            host_bytes=analysis.host_bytes,
        )

    def least_bytes(
        self, computation: Computation, enough_bytes: int, *, with_levers: bool = True
    ) -> int:
        """A peak within `enough_bytes`, if `choose` could find one, and otherwise the lowest."""

        def candidates() -> Iterator[Levers]:
            if computation.forward is not None and with_levers:
                yield Levers()
                yield from self.ladder(computation).tightest
            else:
                yield self._streamed(computation) if computation.forward else Levers()

        return self._lowest(computation, candidates(), enough_bytes)

    def tightest_bytes(self, computation: Computation) -> int:
        """The same for the limit, but with every lever even where fewer would do."""
        candidates = reversed(self.ladder(computation).tightest)
        return self._lowest(computation, candidates, self._limit_bytes)

    def ladder(self, computation: Computation) -> Ladder:
        key = (computation.name, computation.independent_examples)
        if key not in self._ladders:
            root = self._survey(computation)
            self._ladders[key] = ladder(computation, root, self._streamed(computation))
        return self._ladders[key]

    def trade_offs(self, computation: Computation, chosen: Levers) -> tuple[TradeOff, ...]:
        """The chosen plan and a few rungs from end to end, each compiled, the fastest first."""
        rungs = self.ladder(computation).rungs
        places = {round(i * (len(rungs) - 1) / (_PLOTTED - 1)) for i in range(_PLOTTED)}
        picked = [rungs[i] for i in sorted(places) if rungs[i].levers != chosen]
        picked.append(estimate(computation, self._survey(computation), chosen))
        return tuple(
            TradeOff(
                levers,
                self.peak_bytes(computation, levers),
                relative_time=work / rungs[0].work,
                chosen=levers == chosen,
            )
            for levers, _, work in sorted(picked, key=lambda rung: (rung.work, -rung.held_bytes))
        )

    def buffers(self, computation: Computation, levers: Levers) -> list[Buffer]:
        key = ("buffers", Path.cwd(), *_key(computation, levers))  # Their paths are relative.
        if (found := self._cache.get(key, list[Buffer])) is None:
            self._on_compile(computation.name)
            found = live_buffers(computation, levers, self._device)
            self._cache.put(key, found)
        return found

    def choose_and_compile(
        self, computation: Computation, earlier: Levers | None = None
    ) -> tuple[ProgramPlan, jax.stages.Compiled | None]:
        """`choose`, with the very executable whose analysis it gives, or None if nothing fits."""
        choose = functools.partial(self.choose, computation, earlier, to_run=True)
        while (chosen := choose()).peak_bytes <= self._limit_bytes:
            levers, executable = self._compiled.get(computation.name, (None, None))
            if levers == chosen.levers:
                return chosen, executable
            # The figure came from the cache. Should this correct it, the choice is made again.
            self._compile(computation, chosen.levers, True)
        return chosen, None

    def _lowest(self, computation: Computation, plans: Iterable[Levers], enough_bytes: int) -> int:
        peaks = []
        for levers in plans:
            peaks.append(self.peak_bytes(computation, levers))
            if peaks[-1] <= enough_bytes:
                break
        return min(peaks)

    def _survey(self, computation: Computation) -> Site:
        if computation.name not in self._surveys:
            self._surveys[computation.name] = survey(computation)
        return self._surveys[computation.name]

    def _fastest(self, computation: Computation, temporary_bytes: int) -> Levers:
        """With room to spare. Where fresh memory is slow, a cheap lever can save time."""
        streamed = self._streamed(computation)
        if not computation.faults_pages or temporary_bytes < _FEW_PAGES_BYTES:
            return streamed
        key = ("fastest", computation.independent_examples, *_key(computation, Levers()))
        if (levers := self._cache.get(key, Levers)) is None:
            plain = estimate(computation, self._survey(computation), streamed)
            best = min([plain, *self.ladder(computation).rungs[1:]], key=lambda rung: rung.work)
            levers = best.levers if _CLEARLY_FASTER * best.work < plain.work else streamed
            self._cache.put(key, levers)
        return levers

    def _streamed(self, computation: Computation) -> Levers:
        """The levers that are worth using whatever the limit."""
        key = ("streams", *_key(computation, Levers()))
        if (chunks := self._cache.get(key, dict[str, PositiveInt])) is None:
            room = computation.stream_shares * self._device.cache_bytes()
            chunks = stream_chunks(computation, room)
            self._cache.put(key, chunks)
        return Levers(chunks=chunks)

    def _analysis(self, computation: Computation, levers: Levers, to_run: bool = False) -> Analysis:
        known = self._cache.get(_key(computation, levers), Analysis)
        return known or self._compile(computation, levers, to_run)

    def peak_bytes(self, computation: Computation, levers: Levers, to_run: bool = False) -> int:
        analysis = self._analysis(computation, levers, to_run)
        uncounted = computation.idle_bytes + self._input_bytes + self._device.allowance_bytes()
        return analysis.device_bytes + analysis.workspace_bytes + uncounted

    def _compile(self, computation: Computation, levers: Levers, to_run: bool) -> Analysis:
        self._on_compile(computation.name)
        with mending_executables():
            executable, analysis = compile_program(computation, levers, self._device, to_run)
        self._cache.put(_key(computation, levers), analysis)
        if to_run and self.peak_bytes(computation, levers) <= self._limit_bytes:
            self._compiled[computation.name] = (levers, executable)
        return analysis


def _allows(computation: Computation, levers: Levers) -> bool:
    """Whether levers from an earlier run still apply, now that its config may have changed."""
    size = levers.microbatch_size
    exact = size is None or (computation.independent_examples and size < computation.batch_size)
    return exact and (computation.may_offload or not levers.offload)


def _key(computation: Computation, levers: Levers) -> tuple[object, ...]:
    shapes = [(leaf.shape, str(leaf.dtype)) for leaf in jax.tree.leaves(computation.arguments)]
    ordered = dataclasses.replace(levers, chunks=dict(sorted(levers.chunks.items())))
    return computation.name, shapes, ordered
