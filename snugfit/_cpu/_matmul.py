"""The order and the layout in which the CPU runs a matmul fastest.

XLA gives a matmul to YNNPACK if the rows of its left operand lie whole in memory. That was measured
at up to 2.5 times the speed of Eigen, which takes the others, such as every weight's gradient.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

_WIDE, _MUCH_WIDER = 512, 4
_MOST_DEPTH, _MOST_COPIED = 8192, 2**22
"""YNNPACK is no faster for a longer sum, and a larger copy would cost more memory than time."""
_FEW_ROWS, _SHALLOW = 8, 32


class Product(NamedTuple):
    """The sizes of a batch of matmuls, and how their operands lie."""

    batch: int
    rows: int
    depth: int
    columns: int
    depth_first: tuple[bool, bool]

    @property
    def is_slight(self) -> bool:
        """Whether repacking the right operands would take longer than plain sums of products."""
        few = 1 < self.rows <= _FEW_ROWS and self.depth <= _SHALLOW
        return few and self.batch > 1 and self.columns > 1 and not any(self.depth_first)

    @property
    def exchanges(self) -> bool:
        """Whether `a.T @ b` is faster as `(b.T @ a).T`: if `b` is narrow, or transposed too."""
        if self.depth_first == (True, False):
            return min(self.rows, self.columns) > 1
        narrow = self.rows >= _MUCH_WIDER * self.columns and self.depth >= 2 * self.columns
        return self.depth_first[0] and narrow and self.columns > 1

    @property
    def exchanged(self) -> "Product":
        return Product(self.batch, self.columns, self.depth, self.rows, self.depth_first[::-1])

    @property
    def turns_left(self) -> bool:
        """Whether a transposed copy of the left operand, for YNNPACK, is worth making."""
        small = self.depth <= _MOST_DEPTH and self.rows * self.depth <= _MOST_COPIED
        wide = self.columns >= max(_WIDE, self.rows) and self.rows > 1
        return all(self.depth_first) and self.batch == 1 and small and wide

    @property
    def copied_size(self) -> int:
        """The elements of the copies that these two forms make."""
        if self.exchanges:
            turned = self.exchanged.turns_left * self.columns * self.depth
            return self.batch * self.rows * self.columns + turned
        return self.turns_left * self.rows * self.depth


def transposed(matrices: Float[Array, "*batch m n"]) -> Float[Array, "*batch n m"]:
    """A real transposed copy. Folded into the matmul, it would make that stride over memory."""
    return lax.optimization_barrier(lax.optimization_barrier(matrices).mT)


def together(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The operands, and a zero, none of which exists before the others.

    What is made from them is then neither hoisted out of an outer loop nor shared between layers,
    which would keep it alive.
    """
    return lax.optimization_barrier((a, b, jnp.int32(0)))
