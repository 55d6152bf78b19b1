"""Dropout from per-example keys, which gives the same masks under any split of the batch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key

from snugfit._cpu._threefry import threefry

_MANTISSA_BITS = 23


def dropout(
    x: Float[Array, "batch ..."], rate: float, keys: Key[Array, " batch"] | None, layer: ArrayLike
) -> Float[Array, "batch ..."]:
    """`layer` tells a model's dropouts apart. Without keys, as in evaluation, nothing drops.

    The masks are those of `jax.random.bernoulli`.
    """
    if keys is None or not rate:
        return x
    words = jax.random.key_data(jax.vmap(lambda key: jax.random.fold_in(key, layer))(keys))
    counters = jnp.arange(math.prod(x.shape[1:]), dtype=np.uint32)[None]
    bits = jnp.bitwise_xor(*threefry(words[:, :1], words[:, 1:2], np.uint32(0), counters))
    threshold = math.ceil(float(np.float32(1 - rate)) * 2**_MANTISSA_BITS)
    # Without the barrier, every reader of the mask would draw it again.
    kept = jax.lax.optimization_barrier(bits >> (32 - _MANTISSA_BITS) < threshold)
    return jnp.where(kept.reshape(x.shape), x / (1 - rate), 0)
