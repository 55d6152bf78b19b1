"""Equinox's layers, which take one example and are batched by `vmap`."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from ._problem import Problem, normal


def of_module(loss: Callable[[Any, Any], jax.Array], module: Any, batch: Any) -> Problem:
    """The problem whose parameters are the floating-point arrays of an Equinox module."""
    params, rest = eqx.partition(module, eqx.is_inexact_array)
    return Problem(lambda params, batch: loss(eqx.combine(params, rest), batch), params, batch)


def attention() -> Problem:
    """Two layers with dropout, and a key for each example."""
    keys = jax.random.split(jax.random.key(0))
    layers = [eqx.nn.MultiheadAttention(4, 128, dropout_p=0.1, key=key) for key in keys]

    def loss(layers: Any, batch: Any) -> jax.Array:
        def of_example(x: jax.Array, target: jax.Array, key: jax.Array) -> jax.Array:
            for layer, own in zip(layers, jax.random.split(key), strict=True):
                x += layer(x, x, x, key=own)
            return ((x - target) ** 2).mean()

        return jax.vmap(of_example)(*batch).mean()

    batch = *normal(2, 8, 1024, 128), jax.random.split(jax.random.key(1), 8)
    return of_module(loss, layers, batch)
