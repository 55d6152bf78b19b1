"""Capsule layers, which stack, and the margin loss. Capsules are (batch, capsules, width)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from models.capsnet._routing import Capsules, route, squash
from models.convolution import Conv
from train import Sites


def initializers(deviation: float | None) -> dict[str, Any]:
    """For a convolution or dense layer: by its fan-in, or else the original's way."""
    if deviation is None:
        return {}
    return {
        "kernel_init": nnx.initializers.truncated_normal(deviation),
        "bias_init": nnx.initializers.constant(0.1),
    }


class PrimaryCapsules(nnx.Module):
    """A convolution whose channels are read as capsules, in the order type, row, column."""

    def __init__(
        self,
        in_features: int,
        types: int,
        width: int,
        kernel_size: int,
        *,
        stride: int = 2,
        padding: int = 0,
        deviation: float | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = Conv(
            in_features,
            types * width,
            kernel_size,
            stride=stride,
            padding=padding,
            rngs=rngs,
            **initializers(deviation),
        )
        self.width = width

    def __call__(self, images: Float[Array, "batch height width channels"]) -> Capsules:
        maps = self.conv(images)
        batch, rows, columns, _ = maps.shape
        by_type = maps.reshape(batch, rows * columns, -1, self.width).swapaxes(1, 2)
        return squash(by_type.reshape(batch, -1, self.width))


class RoutedCapsules(nnx.Module):
    """A matrix for each pair of an input and an output capsule, and `route` between them."""

    def __init__(
        self,
        inputs: int,
        input_width: int,
        outputs: int,
        width: int,
        *,
        rounds: int = 3,
        use_bias: bool = False,
        leaky: bool = False,
        deviation: float | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        # By default, an output's first sum is about half as long as one input capsule.
        draw = nnx.initializers.truncated_normal(
            deviation or outputs / math.sqrt(4 * inputs * width)
        )
        self.weights = nnx.Param(draw(rngs.params(), (inputs, outputs, width, input_width)))
        start = 0.1 if deviation else 0.0
        self.bias = nnx.Param(jnp.full((outputs, width), start, jnp.float32)) if use_bias else None
        self.rounds, self.leaky = rounds, leaky

    def __call__(
        self, inputs: Capsules, sites: Sites | None = None, name: str = "routing"
    ) -> Capsules:
        return route(
            inputs,
            self.weights[...],
            rounds=self.rounds,
            bias=None if self.bias is None else self.bias[...],
            leaky=self.leaky,
            sites=sites,
            name=name,
        )


def margin_loss(
    scores: Float[Array, "batch classes"], present: Float[Array, "batch classes"]
) -> Float[Array, " batch"]:
    """The sum over classes of T max(0, 0.9 - |v|)^2 + 0.5 (1 - T) max(0, |v| - 0.1)^2."""
    too_short = jnp.square(jax.nn.relu(0.9 - scores))
    too_long = jnp.square(jax.nn.relu(scores - 0.1))
    return (present * too_short + 0.5 * (1 - present) * too_long).sum(-1)
