"""Dropout from per-example keys, which gives the same masks under any split of the batch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key, UInt32

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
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
    bits = _threefry(words[:, :1], words[:, 1:2], math.prod(x.shape[1:]))
    threshold = math.ceil(float(np.float32(1 - rate)) * 2**_MANTISSA_BITS)
    # Without the barrier, every reader of the mask would draw it again.
    kept = jax.lax.optimization_barrier(bits >> (32 - _MANTISSA_BITS) < threshold)
    return jnp.where(kept.reshape(x.shape), x / (1 - rate), 0)


def _threefry(
    first: UInt32[Array, "batch 1"], second: UInt32[Array, "batch 1"], count: int
) -> UInt32[Array, "batch count"]:
    """Threefry-2x32 (Salmon and others, 2011) of the counters 0, 1, 2 and so on.

    On CPU, JAX's own is a loop that passes over memory in each round. This one stays in registers.
    """
    key = (first, second, first ^ second ^ np.uint32(_PARITY))
    a, b = first, jnp.arange(count, dtype=np.uint32)[None] + second
    for done in range(1, 6):
        for turn in _ROTATIONS[(done - 1) % 2]:
            a += b
            b = a ^ (b << turn | b >> (32 - turn))
        a, b = a + key[done % 3], b + key[(done + 1) % 3] + np.uint32(done)
    return a ^ b
