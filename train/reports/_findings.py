"""What a report finds beyond the plan: why the peak is what it is, and what else would fit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple


class Breakdown(NamedTuple):
    """Bytes, which add up to the peak."""

    weights: int
    optimizer: int
    gradients: int
    activations: int
    batch: int
    other: int
    """Copies of weights, gaps between buffers, results and code."""
    allowance: int


@dataclass(frozen=True)
class Peak:
    breakdown: Breakdown
    program: str
    """The one whose buffers these are."""
    buffers: tuple[Any, ...]
    """As the library's report gives them."""

    def to_json(self) -> dict[str, Any]:
        return {
            "breakdown": {f"{part}_bytes": n for part, n in self.breakdown._asdict().items()},
            "buffers": [{"program": self.program} | asdict(buffer) for buffer in self.buffers],
        }


@dataclass(frozen=True)
class TradeOff:
    levers: str
    """How many of each kind it uses, in words."""
    peak_bytes: int
    relative_time: float
    """Estimated, over that of the unplanned step."""
    chosen: bool


@dataclass(frozen=True)
class Saving:
    """The smallest limit with one opt-in, and how much less that is than without it."""

    key: str
    value: bool | int
    smallest_limit_bytes: int
    saved_bytes: int

    @property
    def flag(self) -> str:
        return f"--config.{self.key}={str(self.value).lower()}"


@dataclass(frozen=True)
class Advice:
    smallest_limit_bytes: int | None = None
    step: str = ""
    """The program that the trade-offs are about."""
    trade_offs: tuple[TradeOff, ...] = ()
    largest: Mapping[str, int | None] = field(default_factory=dict)
    """By config key, the largest value found that fits when that key alone is changed."""
    savings: tuple[Saving, ...] = ()
    complete: bool = False
    """False if the search ran out of time."""

    def to_json(self) -> dict[str, Any]:
        return {
            "smallest_limit_bytes": self.smallest_limit_bytes,
            "trade_offs": [{"program": self.step} | asdict(plan) for plan in self.trade_offs],
            "largest": dict(self.largest),
            "opt_ins": [asdict(saving) for saving in self.savings],
            "search_complete": self.complete,
        }
