"""Matmuls whose gradients, too, have the layouts that XLA's CPU back end is fastest with."""

import jax
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from models._mesh import EXAMPLES, platform, shares
from snugfit._cpu._matmul import transposed


def dense(x: Float[Array, "*rows m"], weights: Float[Array, "m n"]) -> Float[Array, "*rows n"]:
    """`x @ weights`. With more than two axes, XLA would transpose a copy of `x`'s gradient."""
    if platform() != "cpu" or shares(EXAMPLES) > 1:  # Merged axes would lose their sharding.
        return x @ weights
    # The barriers keep the reshapes out of the matmul, and the matmul out of a reduction.
    flat = lax.optimization_barrier(x.reshape(-1, x.shape[-1]))
    return lax.optimization_barrier(flat @ weights).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def weighted_sum(x: Float[Array, "*rows m"], weights: Float[Array, " m"]) -> Float[Array, "*rows"]:
    """`x @ weights`, where `x`'s gradient is a product that XLA can fuse and need not store."""
    return dense(x, weights[:, None])[..., 0]


def _weighted_backward(operands: tuple[Array, Array], slopes: Array) -> tuple[Array, Array]:
    x, weights = operands
    (of_weights,) = jax.linear_transpose(lambda w: dense(x, w[:, None])[..., 0], weights)(slopes)
    return slopes[..., None] * weights, of_weights


weighted_sum.defvjp(lambda x, w: (weighted_sum(x, w), (x, w)), _weighted_backward)


def word_scores(
    states: Float[Array, "*rows m"], table: Float[Array, "words m"], bias: ArrayLike = 0
) -> Float[Array, "*rows words"]:
    """Log-probabilities. If the softmax drew the matmul in, planning would compile twice."""
    return jax.nn.log_softmax(lax.optimization_barrier(states @ table.T + bias))


def products(a: Float[Array, "m depth"], b: Float[Array, "n depth"]) -> Float[Array, "m n"]:
    """`a @ b.T`, for a `b` that is cheap to transpose."""
    return _products(a, b) if platform() == "cpu" else a @ b.T


@jax.custom_vjp
def _products(a: Array, b: Array) -> Array:
    return lax.optimization_barrier(a @ transposed(b))


def _backward(operands: tuple[Array, Array], slopes: Array) -> tuple[Array, Array]:
    a, b = operands
    return slopes @ b, slopes.T @ a


_products.defvjp(lambda a, b: (_products(a, b), (a, b)), _backward)


def thin(x: Float[Array, "*rows m"], weights: Float[Array, "m n"]) -> Float[Array, "*rows n"]:
    """`x @ weights`, for far fewer rows than the weights have, as in one step of a recurrence."""
    if platform() != "cpu" or shares(EXAMPLES) > 1:
        return x @ weights
    return _thin(x.reshape(-1, x.shape[-1]), weights).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _thin(x: Array, weights: Array) -> Array:
    return x @ weights


def _thin_backward(operands: tuple[Array, Array], slopes: Array) -> tuple[Array, Array]:
    x, weights = operands
    # With the weights on the left, the matmul is twice as fast.
    return transposed(weights @ transposed(slopes)), x.T @ slopes


_thin.defvjp(lambda x, weights: (x @ weights, (x, weights)), _thin_backward)
