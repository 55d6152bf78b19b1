"""How long an operation takes, by arithmetic on its shapes. These estimates only rank plans."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from snugfit._graph import _kinds
from snugfit._graph._ir import Op, Value
from snugfit._xla._profile import Profile, profile_of

_UNKNOWN_WORK = 2000
"""The simple operations that an element of a `while` loop or a decomposition is taken to cost."""
_COLLECTIVE_LAUNCHES = 10
"""Devices take about as long to meet as to launch so many kernels."""


@dataclass(frozen=True, kw_only=True)
class Machine(Profile):
    """A platform's constants, with the estimates that follow from them."""

    _known: dict[Op, float] = field(default_factory=dict, compare=False, repr=False)

    @staticmethod
    def of(platform: str) -> "Machine":
        return Machine(**vars(profile_of(platform)))

    def traffic_seconds(self, values: Iterable[Value]) -> float:
        return sum(
            v.nbytes
            / (self.cache_bandwidth if v.nbytes <= self.cache_bytes else self.memory_bandwidth)
            for v in values
        )

    def compute_seconds(self, op: Op) -> float:
        if op.name in _kinds.PRODUCTS:
            return _product_flops(op) / self.matmul_flops
        if op.name in _kinds.COLLECTIVES:
            moved_bytes = max(value.nbytes for value in (*op.inputs, *op.outputs))
            return _COLLECTIVE_LAUNCHES * self.launch_seconds + moved_bytes / self.link_bandwidth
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
