"""The normalisation of pix2pix, which behaves alike in training and in use."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Key

Images = Float[Array, "batch height width channels"]
Keys = Key[Array, " batch"]

_DEVIATION = 0.02
_EPSILON = 1e-5

kernel_init = nnx.initializers.normal(_DEVIATION)


class Norm(nnx.Module):
    """Batch norm with a scale and a bias, or instance norm with neither.

    pix2pix uses the statistics of the images at hand even when testing, so none are stored.
    """

    def __init__(self, kind: str, features: int, rngs: nnx.Rngs) -> None:
        self.per_image = kind == "instance"
        if not self.per_image:
            self.scale = nnx.Param(1 + _DEVIATION * jax.random.normal(rngs.params(), (features,)))
            self.bias = nnx.Param(jnp.zeros(features))

    def __call__(self, x: Images) -> Images:
        axes = (1, 2) if self.per_image else (0, 1, 2)
        centred = x - x.mean(axes, keepdims=True)
        x = centred * jax.lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + _EPSILON)
        if self.per_image:
            return x
        return x * self.scale[None, None, None] + self.bias[None, None, None]
