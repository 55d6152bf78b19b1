"""Layouts that XLA's CPU matmul is fastest with."""

from jax import lax
from jaxtyping import Array, Float


def transposed(matrix: Float[Array, "m n"]) -> Float[Array, "n m"]:
    """A real transposed copy. Folded into the matmul, it would make that stride over memory."""
    return lax.optimization_barrier(lax.optimization_barrier(matrix).T)
