"""What a report says about one use of a lever."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from snugfit._graph._ir import Graph


@dataclass(frozen=True)
class Lever:
    kind: Literal["contract", "chunk", "bands", "recompute", "scan", "reorder", "shard", "offload"]
    source: str
    shape: str
    detail: str
    count: int = 1
    """How often it is used, for example once in each layer."""

    def __str__(self) -> str:
        where = ", ".join(part for part in (self.source, self.shape) if part)
        times = f" ({self.count} times)" if self.count > 1 else ""
        return f"{where}: {self.detail}{times}"


def levers_of(graph: Graph) -> tuple[Lever, ...]:
    counts = Counter(op.lever for op in graph.walk() if op.lever is not None)
    return tuple(dataclasses.replace(lever, count=count) for lever, count in counts.items())
