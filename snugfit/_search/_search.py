"""Finds the fastest recipe that fits. Estimates rank the recipes, and compiling decides."""

import bisect
import dataclasses
import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from snugfit._search._candidates import Candidate, Candidates
from snugfit._search._recipe import NOT_FOUND, PLAIN, UNPLANNED, Recipe, Tier

_MAX_OVERSHOOT = 2.5
"""A program is not compiled if its temporaries are estimated at so many times the room."""
_NEAR_MISS = 1.5
"""Within so many times the room, one program is worth compiling before slower ones are planned."""
_MOST_TRIES = 5
_FIRST_MARGIN, _LATER_MARGIN = 0.92, 0.95
_STEPS_AN_OCTAVE = 8
_PATIENT_SLOWDOWN = 16
_MOST_PICTURES = 32
"""Bands are not tried where the temporaries hold so many of the largest picture."""
_BANDED_AT_ONCE = 6
_LEAST_GAIN = 0.9
_CONTENDERS, _CLOSE = 3, 1.05
_KEPT_SHARES = (2, 1.4, 1, 0.7)
"""Of the spare room. What a scan keeps may be gone before the peak, so more than all is tried."""
NEGLIGIBLE_BYTES = 2**18
"""Temporaries that are smaller are not worth compiling another program for."""


class Effort(enum.IntEnum):
    """How far a search goes. One that has other layouts left to try can give up early."""

    NO_LEVERS = 0
    FAST_LEVERS = 1
    EVERYTHING = 2


@dataclasses.dataclass(frozen=True)
class Search:
    candidates: Candidates
    limit_bytes: int
    fixed_bytes: Callable[[Tier], int]
    """The part of the peak that no recipe of that tier changes."""
    measure: Callable[[Recipe], int]
    plain_first: bool = False
    """The user has placed the arrays, so XLA's own partitioning is what they expect."""
    effort: Effort = Effort.EVERYTHING

    def best(self, tiers: Sequence[Tier]) -> Recipe:
        """The fastest recipe found, in the first tier that has one within the limit.

        If there is none, it is the smallest of a few that do not depend on the limit. Those are
        always tried before giving up, so its peak is a limit that fits.
        """
        for recipe in self._recipes(tiers):
            if self.measure(recipe) <= self.limit_bytes:
                return recipe
        return min(self._last_resorts(tiers), key=self.measure, default=NOT_FOUND)

    def least_bytes(self, tier: Tier) -> int:
        """An estimate of the temporaries with every lever but bands. Nothing is compiled."""
        return min(self.candidates.get(recipe).temporary_bytes for recipe in self._tightest(tier))

    def _recipes(self, tiers: Sequence[Tier]) -> Iterator[Recipe]:
        """Each is asked for only if the last did not fit."""
        for group in _by_offload(tiers):
            for tier in group:
                # Splitting the optimiser's state moves no more bytes, so it comes before any lever.
                hurried = tier == Tier() and Tier(spread=1) in group
                yield from self._hopeful(tier, hurried or self.effort == Effort.NO_LEVERS)
            yield from self._in_bands(group[-1])
            yield from self._last_resorts(group)

    def _last_resorts(self, tiers: Sequence[Tier]) -> Iterator[Recipe]:
        for group in _by_offload(tiers) if self.effort == Effort.EVERYTHING else ():
            for tier in group[-2:]:
                yield from self._tightest(tier)
            yield from self._tightest_in_bands(group[-1])

    def _in_bands(self, tier: Tier) -> Iterator[Recipe]:
        """Halos are computed twice and planned slowly, so whatever may fit without comes first."""
        room_bytes = self.limit_bytes - self.fixed_bytes(tier)
        if room_bytes <= 0 or not self._has_pictures(tier, room_bytes):
            return
        for recipe in self._tightest(tier):
            if self.candidates.get(recipe).temporary_bytes <= _NEAR_MISS * room_bytes:
                yield recipe
        families = list(map(_with_bands, self._families(tier, room_bytes, shifts=(1, 2, 4))))
        # Smaller thresholds give slower plans. They wait, and are given up once they stop helping.
        before = math.inf
        for first in range(0, len(families), _BANDED_AT_ONCE):
            some = families[first : first + _BANDED_AT_ONCE]
            yield from self._fastest(some, tier)
            offers = (self._offer(family, room_bytes * _FIRST_MARGIN) for family in some)
            if (least := min(offer.temporary_bytes for offer in offers)) > before:
                return
            before = least

    def _has_pictures(self, tier: Tier, temporary_bytes: int) -> bool:
        """Whether any is large enough for its bands to matter beside so many temporaries."""
        least_bytes = max(self.candidates.machine.slice_bytes, temporary_bytes / _MOST_PICTURES)
        patient = self.effort == Effort.EVERYTHING
        return patient and self.candidates.picture_bytes(tier.spread) >= least_bytes

    def _hopeful(self, tier: Tier, hurried: bool) -> Iterator[Recipe]:
        """Recipes that may fit, the fastest first."""
        candidates, fixed_bytes = self.candidates, self.fixed_bytes(tier)
        if (room_bytes := self.limit_bytes - fixed_bytes) <= 0:
            return
        unplanned, plain = UNPLANNED.at(tier), PLAIN.at(tier)
        if (
            not tier.offload
            and candidates.get(unplanned).temporary_bytes <= _MAX_OVERSHOOT * room_bytes
        ):
            hopeful = candidates.get(plain).temporary_bytes <= _MAX_OVERSHOOT * room_bytes
            yield from [plain] * (hopeful and self.plain_first)
            yield unplanned
            # Our kernels may hold more than XLA's.
            if hopeful and self.measure(unplanned) - fixed_bytes <= _NEAR_MISS * room_bytes:
                yield plain
        if not hurried:
            yield from self._fastest(self._families(tier, room_bytes, shifts=(0, 1, 3)), tier)

    def _fastest(self, families: list[Recipe], tier: Tier) -> Iterator[Recipe]:
        """Each time the fastest of those that are estimated to fit, with enough recomputation."""
        fixed_bytes = self.fixed_bytes(tier)
        room_bytes = self.limit_bytes - fixed_bytes
        # How much more than its estimate each family has been seen to need.
        errors = dict.fromkeys(families, 1 / _FIRST_MARGIN)
        seen: list[float] = []
        while len(seen) < _MOST_TRIES:
            offers = {}
            for family, error in errors.items():
                offer = self._offer(family, room_bytes / error)
                if offer.temporary_bytes <= offer.recipe.budget_bytes:
                    offers[family] = offer
            if not offers:
                return
            kept = {offer: self._keeping(offer) for offer in _contenders(offers.values())}
            plain = min(kept, key=lambda offer: _rank(kept[offer]))
            best = kept[plain]
            yield best.recipe
            measured_bytes = self.measure(best.recipe) - fixed_bytes
            seen.append(error := measured_bytes / max(1, best.temporary_bytes) / _LATER_MARGIN)
            # The last try expects the least error seen in every family. What follows is far slower.
            common = min(seen) if len(seen) == _MOST_TRIES - 1 else min(math.sqrt(error), 1.3)
            for other, offer in offers.items():
                alike = _estimates(offer) == _estimates(plain)
                errors[other] = max(errors[other], error if alike else common)

    def _keeping(self, offer: Candidate) -> Candidate:
        """With the room that it leaves given to its scans, which then repeat fewer matmuls."""
        recipe = offer.recipe
        spare_bytes = recipe.budget_bytes - offer.temporary_bytes
        if not spare_bytes or all(lever.kind != "scan" for lever in offer.levers):
            return offer
        for share in _KEPT_SHARES:
            kept_bytes = _on_grid(share * spare_bytes)
            other = self.candidates.get(dataclasses.replace(recipe, kept_bytes=kept_bytes))
            if other.temporary_bytes <= recipe.budget_bytes and other.seconds <= offer.seconds:
                return other if other.seconds < offer.seconds else offer
        return offer

    def _offer(self, family: Recipe, budget_bytes: float) -> Candidate:
        return self.candidates.get(dataclasses.replace(family, budget_bytes=_on_grid(budget_bytes)))

    def _families(self, tier: Tier, room_bytes: int, shifts: Sequence[int]) -> list[Recipe]:
        """Recipes that differ in their loops. Limits share them, as sizes are powers of two."""
        top, least = 2 ** int(math.log2(room_bytes)), self.candidates.machine.least_loop_bytes
        thresholds = self._distinct(tier, [top >> shift for shift in range(9)])
        rooms = dict.fromkeys(max(top >> shift, least) for shift in shifts)
        sizes = ((large, room) for large in thresholds for room in rooms)
        return [Recipe(large_bytes=large, room_bytes=room).at(tier) for large, room in sizes]

    def _tightest(self, tier: Tier) -> Iterator[Recipe]:
        """The recipes that are estimated to need least, and the unplanned one if that is near."""
        unplanned_bytes = self.candidates.get(UNPLANNED.at(tier)).temporary_bytes
        if unplanned_bytes < NEGLIGIBLE_BYTES:
            yield UNPLANNED.at(tier)
            return
        top = 2 ** int(math.log2(unplanned_bytes))
        recipes = (
            Recipe(large_bytes=large, room_bytes=2 * large, slowdown=_PATIENT_SLOWDOWN).at(tier)
            for large in self._distinct(tier, [top >> shift for shift in range(2, 13, 2)])
        )
        offers = list(map(self.candidates.get, recipes))
        least = min(offer.temporary_bytes for offer in offers)
        # A last few bytes are not worth a much slower step.
        near = [offer for offer in offers if offer.temporary_bytes <= 1.1 * least + top / 1000]
        fastest = min(near, key=_rank)
        if not tier.offload and unplanned_bytes <= _MAX_OVERSHOOT * least:
            yield from (UNPLANNED.at(tier), PLAIN.at(tier))
        yield fastest.recipe
        others = [offer for offer in offers if offer.temporary_bytes != fastest.temporary_bytes]
        runner_up = min(others, key=lambda offer: offer.temporary_bytes, default=None)
        if runner_up and runner_up.temporary_bytes <= 1.5 * least:
            yield runner_up.recipe

    def _tightest_in_bands(self, tier: Tier) -> Iterator[Recipe]:
        """The same with bands, if they are estimated to need clearly less."""
        candidates = self.candidates
        without = min(candidates.get(recipe).temporary_bytes for recipe in self._tightest(tier))
        if not self._has_pictures(tier, without):
            return
        top = 2 ** int(math.log2(candidates.picture_bytes(tier.spread)))
        recipes = (
            _with_bands(Recipe(large_bytes=large, room_bytes=max(large, top >> 3)).at(tier))
            for large in self._distinct(tier, [top >> shift for shift in range(1, 7)])
        )
        offers = list(map(candidates.get, recipes))
        least = min(offer.temporary_bytes for offer in offers)
        if least <= _LEAST_GAIN * without:
            yield min((x for x in offers if x.temporary_bytes <= 1.1 * least), key=_rank).recipe

    def _distinct(self, tier: Tier, thresholds: list[int]) -> list[int]:
        """Those that differ in what they count as large."""
        sizes, least = self.candidates.sizes(tier.spread), self.candidates.machine.least_loop_bytes
        classes: dict[int, int] = {}
        for threshold in (max(threshold, least) for threshold in thresholds):
            classes.setdefault(bisect.bisect_right(sizes, threshold), threshold)
        return list(classes.values())


def _contenders(offers: Iterable[Candidate]) -> list[Candidate]:
    """The few that may be fastest once their scans have been given the spare room."""
    distinct: dict[tuple[int, float], Candidate] = {}
    for offer in sorted(offers, key=_rank):
        distinct.setdefault(_estimates(offer), offer)
    ranked = list(distinct.values())[:_CONTENDERS]
    return [offer for offer in ranked if offer.seconds <= _CLOSE * ranked[0].seconds]


def _estimates(candidate: Candidate) -> tuple[int, float]:
    return candidate.temporary_bytes, candidate.seconds


def _with_bands(recipe: Recipe) -> Recipe:
    """Each statistic of a norm makes its picture again, so these loops need patience."""
    return dataclasses.replace(recipe, bands=True, slowdown=_PATIENT_SLOWDOWN)


def _by_offload(tiers: Sequence[Tier]) -> list[list[Tier]]:
    levels = sorted({tier.offload for tier in tiers})
    return [[tier for tier in tiers if tier.offload == level] for level in levels]


def _rank(candidate: Candidate) -> float:
    """Its time. Among near equals the shorter program wins, since it compiles sooner."""
    return candidate.seconds * candidate.size**0.05


def _on_grid(size_bytes: float) -> int:
    """Rounded down to one of a few sizes in each octave, so that near limits share a recipe."""
    steps = math.floor(_STEPS_AN_OCTAVE * math.log2(max(size_bytes, 1)))
    return int(2 ** (steps / _STEPS_AN_OCTAVE))
