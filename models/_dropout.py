"""Dropout from per-example keys, which gives the same masks under any split of the batch."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Key


def dropout(
    x: Float[Array, "batch ..."], rate: float, keys: Key[Array, " batch"] | None, layer: ArrayLike
) -> Float[Array, "batch ..."]:
    """`layer` tells a model's dropouts apart. Without keys, as in evaluation, nothing drops."""
    if keys is None or not rate:
        return x

    def kept(key: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(kept)(keys), x / (1 - rate), 0)
