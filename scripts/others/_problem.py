"""What every builder returns, and random data for it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

_RNG = np.random.default_rng(0)


class Problem(NamedTuple):
    loss: Callable[[Any, Any], jax.Array]
    """Of the parameters and the batch."""
    params: Any
    batch: Any


def weights(init: Callable[..., Any], *inputs: Any) -> Any:
    """What a model's own `init` gives. It is compiled, with the generator that compiles fastest."""
    return jax.jit(init)(jax.random.key(0, impl="rbg"), *inputs)


def normal(*shape: int) -> np.ndarray:
    return _RNG.standard_normal(shape, np.float32)


def integers(high: int, *shape: int) -> np.ndarray:
    return _RNG.integers(high, size=shape, dtype=np.int32)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
