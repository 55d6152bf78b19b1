"""VGG's ReLU and max-pool, with gradients that keep as little of the forward pass as they can."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

Images = Float[Array, "batch height width channels"]


@jax.custom_vjp
def relu(x: Images) -> Images:
    """Its gradient reads its result, which the next convolution keeps in any case."""
    return jax.lax.optimization_barrier(jnp.maximum(x, 0))


@jax.custom_vjp
def pooled_relu(x: Images) -> Images:
    """The ReLU of each 2 x 2 maximum. Its gradient keeps one byte for each: where that lay."""
    return _pool(x)[0]


def _pool(x: Images) -> tuple[Images, UInt8[Array, "batch height width channels"]]:
    # As a reduction, it is three times slower on CPU and takes scratch that XLA does not count.
    windows = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)
    corners = [windows[:, :, row, :, column] for row, column in np.ndindex(2, 2)]
    largest = jax.lax.optimization_barrier(
        functools.reduce(jnp.maximum, corners, jnp.zeros((), x.dtype))
    )
    first = jnp.full(largest.shape, len(corners), np.uint8)
    for place, corner in reversed(list(enumerate(corners))):
        first = jnp.where((corner == largest) & (corner > 0), place, first)
    return jax.lax.optimization_barrier((largest, first))


def _spread(first: UInt8[Array, "batch height width channels"], slopes: Images) -> tuple[Images]:
    batch, height, width, _ = slopes.shape
    places = np.arange(4, dtype=np.uint8).reshape(1, 1, 2, 1, 2, 1)
    windows = jnp.where(first[:, :, None, :, None] == places, slopes[:, :, None, :, None], 0)
    return (windows.reshape(batch, 2 * height, 2 * width, -1),)


relu.defvjp(lambda x: (relu(x),) * 2, lambda result, slopes: (jnp.where(result > 0, slopes, 0),))
pooled_relu.defvjp(_pool, _spread)
