"""The few numbers that decide how a function is rewritten."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple


class Offload(IntEnum):
    """What waits on the host. Each level adds to those before it."""

    NOTHING = 0
    TEMPORARIES = 1
    OPTIMIZER = 2


class Tier(NamedTuple):
    """The part of a recipe that says where arrays lie. The search tries tiers in turn."""

    spread: int = 0
    offload: int = 0


@dataclass(frozen=True)
class Recipe:
    rewritten: bool = True
    """False leaves the function exactly as it was traced."""
    planned: bool = True
    """False takes only the passes that cost no time, and ignores the sizes below."""
    large_bytes: int = 0
    """Values and residuals above this size are chunked, or computed again in their scan."""
    room_bytes: int = 0
    """What the temporaries of a loop's body should fit in."""
    budget_bytes: int = 0
    """Values are recomputed until all temporaries are estimated to fit in this."""
    kept_bytes: int = 0
    """Scans that compute their steps again may keep so much of their matmuls' results."""
    slowdown: int = 4
    """How many times longer a group of operations may take once it is in loops."""
    bands: bool = False
    """Whether loops may also cut the spatial axes of convolutions and pooling, with halos."""
    spread: int = 0
    """On several devices, the `Level` of what is split."""
    offload: int = 0
    """An `Offload`."""
    tuned: bool = False
    """Whether a GPU's compiler may time its kernels, which takes memory on the card."""

    @property
    def tier(self) -> Tier:
        return Tier(self.spread, self.offload)

    def at(self, tier: Tier) -> "Recipe":
        return replace(self, spread=tier.spread, offload=tier.offload)


PLAIN = Recipe(rewritten=False, planned=False)
UNPLANNED = Recipe(planned=False)
NOT_FOUND = Recipe(rewritten=False, planned=True)
"""It stands for no program. A search that may give up does so with this."""
