"""Barriers that keep the operands of a matmul in the layout and the order that suit the CPU."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def transposed(matrix: Float[Array, "m n"]) -> Float[Array, "n m"]:
    """A real transposed copy. Folded into the matmul, it would make that stride over memory."""
    return lax.optimization_barrier(lax.optimization_barrier(matrix).T)


def together(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The operands, and a zero, none of which exists before the others.

    What is made from them is then neither hoisted out of an outer loop nor shared between layers,
    which would keep it alive.
    """
    return lax.optimization_barrier((a, b, jnp.int32(0)))
