"""Plain training steps, with no thought for memory, that between them need every kind of lever."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

Weights = dict[str, Array]


class Model(NamedTuple):
    loss: Callable[[Weights, Array], Array]
    weight_shapes: dict[str, tuple[int, ...]]
    batch_shape: tuple[int, ...]

    def arguments(self) -> tuple[Weights, Weights, Array]:
        """Weights, their momentum and a batch."""
        *keys, last = jax.random.split(jax.random.key(0), len(self.weight_shapes) + 1)
        weights = {
            name: jax.random.normal(key, shape) * (shape[-1] / jnp.prod(jnp.array(shape))) ** 0.5
            for key, (name, shape) in zip(keys, self.weight_shapes.items(), strict=True)
        }
        momentum = jax.tree.map(jnp.zeros_like, weights)
        return weights, momentum, jax.random.normal(last, self.batch_shape)

    def step(self, weights: Weights, momentum: Weights, batch: Array) -> tuple[Array, Any, Any]:
        loss, gradients = jax.value_and_grad(self.loss)(weights, batch)
        momentum = jax.tree.map(lambda m, g: 0.9 * m + g, momentum, gradients)
        return loss, jax.tree.map(lambda w, m: w - 0.01 * m, weights, momentum), momentum


def _attention(weights: Weights, x: Array) -> Array:
    q, k, v = jnp.split((x @ weights["heads"]).reshape(*x.shape[:2], 12, -1), 3, axis=2)
    shares = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4)
    kept = jax.random.bernoulli(jax.random.key(1), 0.9, shares.shape)
    x += jnp.einsum("bhqk,bkhd->bqhd", shares * kept, v).reshape(x.shape)
    return -jax.nn.log_softmax(x @ weights["words"])[..., 0].mean()


def _convolutions(weights: Weights, x: Array) -> Array:
    for kernel in weights.values():
        y = lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        x += jnp.tanh((y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1e-5))
    return (x**2).mean()


def _recurrence(weights: Weights, xs: Array) -> Array:
    def cell(h: Array, x: Array) -> tuple[Array, Array]:
        gate, new = jnp.split(x @ weights["input"] + h @ weights["hidden"], 2, axis=1)
        h += jax.nn.sigmoid(gate) * (jnp.tanh(new) - h)
        return h, ((h[:, : x.shape[1]] - x) ** 2).mean()

    return lax.scan(cell, jnp.zeros((xs.shape[1], 128)), xs)[1].mean()


MODELS = {
    "attention": Model(_attention, {"heads": (64, 192), "words": (64, 8192)}, (4, 1024, 64)),
    "convolutions": Model(_convolutions, dict.fromkeys("abcdef", (3, 3, 16, 16)), (16, 96, 96, 16)),
    "recurrence": Model(_recurrence, {"input": (8, 256), "hidden": (128, 256)}, (1024, 96, 8)),
}
