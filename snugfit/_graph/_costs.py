"""How long an operation takes, by arithmetic on its shapes. These estimates only rank plans."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from snugfit._graph import _kinds
from snugfit._graph._ir import Op, Value
from snugfit._sizes import MIB

_UNKNOWN_WORK = 2000
"""The simple operations that an element of a `while` loop or a decomposition is taken to cost."""


@dataclass(frozen=True)
class Machine:
    """Round figures for one kind of device."""

    platform: str
    matmul_flops: float
    elementwise_flops: float
    memory_bandwidth: float
    cache_bandwidth: float
    cache_bytes: int
    """Arrays up to this size are taken to stay in the cache."""
    launch_seconds: float
    _known: dict[Op, float] = field(default_factory=dict, compare=False, repr=False)

    @staticmethod
    def of(platform: str) -> "Machine":
        if platform == "cpu":
            return Machine(platform, 8e10, 1.5e10, 1e10, 3e10, 2 * MIB, 3e-6)
        return Machine(platform, 1e13, 5e12, 5e11, 1.5e12, 32 * MIB, 1e-5)

    def traffic_seconds(self, values: Iterable[Value]) -> float:
        return sum(
            v.nbytes / (self.memory_bandwidth, self.cache_bandwidth)[v.nbytes <= self.cache_bytes]
            for v in values
        )

    def compute_seconds(self, op: Op) -> float:
        if op.name in _kinds.PRODUCTS:
            return _product_flops(op) / self.matmul_flops
        size = max((value.size for value in op.outputs), default=0)
        if op.name in _kinds.SCATTERS:
            size = op.inputs[2].size
        elif op.name in _kinds.UPDATES:
            size = op.inputs[1].size
        elif op.name not in _kinds.FUSIBLE:
            size = max([size, *(value.size for value in op.inputs)])
        return size * _work(op.name) / self.elementwise_flops

    def seconds(self, op: Op) -> float:
        """Before fusion is known. About a third of the fusible results reach memory."""
        if op not in self._known:
            self._known[op] = self._seconds(op)
        return self._known[op]

    def _seconds(self, op: Op) -> float:
        if op.name == "fusion":
            return float(op.params["seconds"])
        if op.body is not None:
            return int(op.params["length"]) * sum(map(self.seconds, op.body.ops))
        if op.name in _kinds.VIEWS:
            return 0.0
        share = 1 / 3 if op.name in _kinds.FUSIBLE else 1
        touched = op.outputs if op.name in _kinds.MOVES else (*op.inputs, *op.outputs)
        overhead = self.launch_seconds + self.traffic_seconds(touched)
        return self.compute_seconds(op) + share * overhead


def _work(name: str) -> int:
    if name in _kinds.VIEWS:
        return 0
    if name in _kinds.TRANSCENDENTAL or name in _kinds.SCATTERS or name.startswith("arg"):
        return 10
    if name in _kinds.FUSIBLE or name in _kinds.REDUCTIONS or name in _kinds.UPDATES:
        return 50 if name == "threefry2x32" else 1
    if name.startswith(("cum", "random_", "reduce", "select_and", "top_k")):
        return 40
    return 1 if name == "optimization_barrier" else _UNKNOWN_WORK


def _product_flops(op: Op) -> float:
    left, right = op.inputs
    numbers = op.params["dimension_numbers"]
    if op.name == "conv_general_dilated":
        depth = right.size / max(1, right.shape[numbers.rhs_spec[0]])
        return 2 * op.outputs[0].size * depth / math.prod(op.params["lhs_dilation"])
    (contracted, _), (batched, _) = numbers
    depth = max(1, math.prod(left.shape[axis] for axis in contracted))
    batch = max(1, math.prod(left.shape[axis] for axis in batched))
    rows, columns = left.size / depth / batch, right.size / depth / batch
    # A thin matrix leaves the processor's tiles partly empty.
    return 2 * batch * (rows + 4) * (columns + 4) * (depth + 4)
