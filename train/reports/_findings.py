"""What a report finds beyond the plan: why the peak is what it is, and what else would fit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from train.reports._subject import Subject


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
class Job:
    """A batch and a size that fit together. Every program of its run was compiled."""

    batch_size: int
    size: int | None
    """The value of `Advice.size_key`."""
    overrides: Mapping[str, Any]
    """The config's keys that it changes."""
    peak_bytes: int
    slowdown: float
    """The estimated time of its largest step, over that of the same step unplanned."""
    at_bound: str | None = None
    """The key, if any, that is as large as the search goes. A larger value may fit too."""

    def covers(self, other: "Job") -> bool:
        return self.batch_size >= other.batch_size and (self.size or 0) >= (other.size or 0)

    def to_json(self, subject: Subject) -> dict[str, Any]:
        return asdict(self) | {"command": subject.command(self.overrides, shared=True)}


@dataclass(frozen=True)
class Saving:
    """What one opt-in would give. A figure is None if time ran out before it was found."""

    key: str
    value: bool | int
    grown_key: str | None = None
    """The key that the opt-in is spent on: the batch, or the size where the batch has no bound."""
    estimated: int | None = None
    """How large that key could be, by an estimate. It is 0 if that is no more than without."""
    job: Job | None = None
    """The largest job that was compiled with the opt-in, if it is larger than without."""
    smallest_limit_bytes: int | None = None
    saved_bytes: int | None = None

    @property
    def flag(self) -> str:
        return f"--config.{self.key}={str(self.value).lower()}"


@dataclass(frozen=True)
class Advice:
    step: str
    """The largest step, which the slowdowns and the trade-offs are about."""
    size_key: str | None = None
    """The config's key for the size of an example, if it has one."""
    size: int | None = None
    """Its value in the config."""
    jobs: tuple[Job, ...] = ()
    largest: Mapping[str, int | None] = field(default_factory=dict)
    """By config key, the largest value found that fits when that key alone is changed."""
    smallest_limit_bytes: int | None = None
    trade_offs: tuple[TradeOff, ...] = ()
    savings: tuple[Saving, ...] = ()
    complete: bool = False
    """False if the search ran out of time."""

    @property
    def frontier(self) -> list[Job]:
        """The jobs that no other beats in both batch and size, from the smallest size up."""
        kept: list[Job] = []
        for job in sorted(self.jobs, key=lambda job: (-(job.size or 0), -job.batch_size)):
            kept += [job] * (not any(other.covers(job) for other in kept))
        return kept[::-1]

    def to_json(self, subject: Subject) -> dict[str, Any]:
        return {
            "size_key": self.size_key,
            "frontier": [job.to_json(subject) for job in self.frontier],
            "smallest_limit_bytes": self.smallest_limit_bytes,
            "trade_offs": [{"program": self.step} | asdict(plan) for plan in self.trade_offs],
            "largest": dict(self.largest),
            "opt_ins": [
                vars(saving) | {"job": saving.job and saving.job.to_json(subject)}
                for saving in self.savings
            ],
            "search_complete": self.complete,
        }
