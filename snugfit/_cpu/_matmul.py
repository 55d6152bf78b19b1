"""Barriers that keep the operands of a matmul in the layout and the order that suit the CPU."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

_FEW_ROWS, _MUCH_LARGER, _LEAST_ELEMENTS = 160, 4, 2**17


def prefers_exchange(rows: int, columns: int, depth: int) -> bool:
    """Whether `a @ b.T` is faster as `(b @ a.T).T`, as where a step of a recurrence meets weights.

    Eigen packs a transposed right operand slowly, and few rows do not make up for that. The
    exchanged form was measured at 1.5 to 6 times the speed, for 16 to 80 rows.
    """
    few = 1 < rows <= _FEW_ROWS and columns >= _MUCH_LARGER * rows
    return few and columns * depth >= _LEAST_ELEMENTS


def transposed(matrix: Float[Array, "m n"]) -> Float[Array, "n m"]:
    """A real transposed copy. Folded into the matmul, it would make that stride over memory."""
    return lax.optimization_barrier(lax.optimization_barrier(matrix).T)


def together(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The operands, and a zero, none of which exists before the others.

    What is made from them is then neither hoisted out of an outer loop nor shared between layers,
    which would keep it alive.
    """
    return lax.optimization_barrier((a, b, jnp.int32(0)))
