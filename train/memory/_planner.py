"""Chooses each program's levers under the limit, and keeps the executables that it measured."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax

from snugfit._digest import digest
from snugfit._xla._buffers import Buffer
from snugfit._xla._margin import is_failed_tuning
from train.common._sizes import MIB
from train.memory._analysis import Analysis, Computation, compile_program, live_buffers, lower
from train.memory._cache import AnalysisCache, mending_executables
from train.memory._costs import estimate
from train.memory._device import Device
from train.memory._ladder import Ladder, ladder
from train.memory._plan import Levers
from train.memory._search import search
from train.memory._survey import Outline, Site, outline, survey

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


class _Choice(NamedTuple):
    """What an earlier search found. It holds only while these levers give the same program."""

    levers: Levers
    program_digest: str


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
        self._last_lowered: dict[tuple[str, str], jax.stages.Lowered] = {}

    def choose(
        self, computation: Computation, earlier: Levers | None = None, *, to_run: bool = False
    ) -> ProgramPlan:
        """The `earlier` levers while they fit; else the fastest that fit; else the smallest.

        If the choice is `to_run`, candidates are compiled so that they could.
        """
        streams = self._streamed(computation) != Levers()

        def peak_bytes(levers: Levers) -> int:
            likely = not streams or levers != Levers()
            return self.peak_bytes(computation, levers, to_run and likely)

        def fits(levers: Levers) -> bool:
            return _allows(computation, levers) and peak_bytes(levers) <= self._limit_bytes

        fixed = ProgramPlan(
            name=computation.name,
            levers=Levers(),
            state_bytes=computation.state_bytes,
            batch_bytes=computation.batch_bytes + self._input_bytes,
            temporary_bytes=0,
            allowance_bytes=self._allowance_bytes(computation),
            unplanned_peak_bytes=0,
        )
        # A choice is filed under an outline of its program, so that only the plan is traced whole.
        shapes = [(x.shape, str(x.dtype)) for x in jax.tree.leaves(computation.arguments)]
        sizes = computation.state_bytes, computation.gradient_bytes, str(computation.mesh.shape)
        roomy: tuple[object, ...]
        roomy = (_name(computation), shapes, sizes, self._outline(computation))
        tight = (*roomy, self._limit_bytes - fixed.peak_bytes)

        def recalled(key: tuple[object, ...]) -> Levers | None:
            if (choice := self._cache.get(key, _Choice)) is None:
                return None
            plain = self._cache.get(("unplanned", choice.program_digest), Analysis)
            if not plain or (self._peak(computation, plain) <= self._limit_bytes) != (key is roomy):
                return None
            same = self._digest(computation, choice.levers) == choice.program_digest
            return choice.levers if same and fits(choice.levers) else None

        def searched() -> Levers:
            key: tuple[object, ...]
            if (unplanned_bytes := peak_bytes(Levers())) <= self._limit_bytes:
                key, best = roomy, self._fastest(computation, unplanned_bytes - fixed.peak_bytes)
                if not fits(best):
                    return Levers()
            else:
                plans = self.ladder(computation)
                key, best = tight, search(plans, peak_bytes, fixed.peak_bytes, self._limit_bytes)
            self._cache.put(key, _Choice(best, self._digest(computation, best)))
            return best

        if computation.forward is None:
            levers = Levers()
        elif earlier and fits(earlier):
            levers = earlier
        else:
            levers = recalled(tight) or recalled(roomy) or searched()
        planned_bytes = peak_bytes(levers)
        analysis = self._analysis(computation, levers)
        scratch_bytes = self._scratch_bytes(analysis)
        return dataclasses.replace(
            fixed,
            levers=levers,
            temporary_bytes=planned_bytes - fixed.peak_bytes - scratch_bytes,
            allowance_bytes=fixed.allowance_bytes + scratch_bytes,
            unplanned_peak_bytes=self._peak(computation, self._unplanned(computation, levers)),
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
                yield self._streamed(computation)

        return self._lowest(computation, candidates(), enough_bytes)

    def tightest_bytes(self, computation: Computation) -> int:
        """The same for the limit, but with every lever even where fewer would do."""
        candidates = reversed(self.ladder(computation).tightest)
        return self._lowest(computation, candidates, self._limit_bytes)

    def ladder(self, computation: Computation) -> Ladder:
        streamed = self._streamed(computation)
        return self._cache.once(
            ("ladder", _name(computation)),
            lambda: ladder(computation, self._survey(computation), streamed),
        )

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
        lowered = self._lower(computation, levers)
        # They name source lines, by paths that are relative.
        key = ("buffers", Path.cwd(), digest(lowered.as_text(debug_info=True)))
        if (found := self._cache.get(key, list[Buffer])) is None:
            found = live_buffers(computation, lowered, self._device)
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
                return self._tuned(computation, chosen) or (chosen, executable)
            # The figure came from the cache. Should this correct it, the choice is made again.
            self._compile(computation, chosen.levers, True)
        return chosen, None

    def _tuned(
        self, computation: Computation, chosen: ProgramPlan
    ) -> tuple[ProgramPlan, jax.stages.Compiled] | None:
        """With a GPU's fastest kernels, if there is room to time them and for their workspace.

        No verdict rests on these, since which kernel is fastest may differ from run to run.
        """
        if not self._device.times_kernels:
            return None
        lowered = self._lower(computation, chosen.levers)
        try:
            executable, analysis = compile_program(
                computation, chosen.levers, self._device, True, lowered, tuned=True
            )
        except Exception as error:
            if not is_failed_tuning(error):
                raise
            return None
        more_bytes = self._peak(computation, analysis) - chosen.peak_bytes
        tuned = dataclasses.replace(chosen, temporary_bytes=chosen.temporary_bytes + more_bytes)
        return (tuned, executable) if tuned.peak_bytes <= self._limit_bytes else None

    def _lowest(self, computation: Computation, plans: Iterable[Levers], enough_bytes: int) -> int:
        peaks = []
        for levers in plans:
            peaks.append(self.peak_bytes(computation, levers))
            if peaks[-1] <= enough_bytes:
                break
        return min(peaks)

    def _survey(self, computation: Computation) -> Site:
        return self._cache.once(("survey", computation.name), lambda: survey(computation))

    def _outline(self, computation: Computation) -> Outline:
        room = computation.stream_shares * self._device.profile.slice_bytes
        return self._cache.once(("outline", computation.name), lambda: outline(computation, room))

    def _fastest(self, computation: Computation, temporary_bytes: int) -> Levers:
        """With room to spare. Where fresh memory is slow, a cheap lever can save time."""
        streamed = self._streamed(computation)
        if not computation.faults_pages or temporary_bytes < _FEW_PAGES_BYTES:
            return streamed
        plain = estimate(computation, self._survey(computation), streamed)
        best = min([plain, *self.ladder(computation).rungs[1:]], key=lambda rung: rung.work)
        return best.levers if _CLEARLY_FASTER * best.work < plain.work else streamed

    def _streamed(self, computation: Computation) -> Levers:
        """The levers that are worth using whatever the limit."""
        return Levers(chunks=self._outline(computation).stream_chunks)

    def peak_bytes(self, computation: Computation, levers: Levers, to_run: bool = False) -> int:
        return self._peak(computation, self._analysis(computation, levers, to_run))

    def _peak(self, computation: Computation, analysis: Analysis) -> int:
        uncounted = computation.idle_bytes + self._input_bytes + self._allowance_bytes(computation)
        return analysis.device_bytes + self._scratch_bytes(analysis) + uncounted

    def _allowance_bytes(self, computation: Computation) -> int:
        return self._device.allowance_bytes(computation.caller_bytes)

    def _scratch_bytes(self, analysis: Analysis) -> int:
        return max(analysis.workspace_bytes, self._device.scratch_bytes(analysis.device_bytes))

    def _analysis(self, computation: Computation, levers: Levers, to_run: bool = False) -> Analysis:
        known = self._cache.get(self._digest(computation, levers), Analysis)
        return known or self._compile(computation, levers, to_run)

    def _unplanned(self, computation: Computation, chosen: Levers) -> Analysis:
        """It is filed under the chosen program too, which saves a trace. No verdict rests on it."""
        key = ("unplanned", self._digest(computation, chosen))
        analysis: Analysis = self._cache.get(key, Analysis) or self._analysis(computation, Levers())
        self._cache.put(key, analysis)
        return analysis

    def _digest(self, computation: Computation, levers: Levers) -> str:
        """Of the whole program as XLA gets it, with its constants and its layout."""
        return self._cache.once(
            ("digest", *_key(computation, levers)),
            lambda: digest(self._lower(computation, levers).as_text()),
        )

    def _lower(self, computation: Computation, levers: Levers) -> jax.stages.Lowered:
        if (key := _key(computation, levers)) not in self._last_lowered:
            self._on_compile(computation.name)
            self._outline(computation)  # This stops a program that is too long to trace.
            self._last_lowered = {key: lower(computation, levers)}
        return self._last_lowered[key]

    def _compile(self, computation: Computation, levers: Levers, to_run: bool) -> Analysis:
        lowered = self._lower(computation, levers)
        self._on_compile(computation.name)
        with mending_executables():
            executable, analysis = compile_program(
                computation, levers, self._device, to_run, lowered
            )
        self._cache.put(self._digest(computation, levers), analysis)
        if to_run and self.peak_bytes(computation, levers) <= self._limit_bytes:
            self._compiled[computation.name] = (levers, executable)
        return analysis


def _allows(computation: Computation, levers: Levers) -> bool:
    """Whether levers from an earlier run still apply, now that its config may have changed."""
    size = levers.microbatch_size
    exact = size is None or (computation.independent_examples and size < computation.batch_size)
    return exact and (computation.may_offload or not levers.offload)


def _name(computation: Computation) -> tuple[str, bool]:
    return computation.name, computation.independent_examples


def _key(computation: Computation, levers: Levers) -> tuple[str, str]:
    ordered = dataclasses.replace(levers, chunks=dict(sorted(levers.chunks.items())))
    return computation.name, repr(ordered)
