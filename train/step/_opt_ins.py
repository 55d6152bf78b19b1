"""The savings that change the maths. The planner never takes them: a config has to ask."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from train.task._config import Config


@dataclass(frozen=True)
class OptIns:
    bfloat16_compute: bool = False
    bfloat16_optimizer: bool = False
    norm_batch_size: int | None = None

    @staticmethod
    def of(config: Config) -> "OptIns":
        return OptIns(**{f.name: getattr(config, f.name) for f in dataclasses.fields(OptIns)})

    def operands(self, arrays: Any) -> Any:
        """Parameters or a batch, as a training step computes with them."""
        if not self.bfloat16_compute:
            return arrays
        return jax.tree.map(lambda x: x.astype(jnp.bfloat16) if _is_float32(x) else x, arrays)

    def optimizer(
        self, inner: optax.GradientTransformation, step: ArrayLike
    ) -> optax.GradientTransformation:
        """`inner` still computes in float32. Only the matrices that it stores are narrower."""
        if not self.bfloat16_optimizer:
            return inner

        def narrow(x: Array) -> Array:
            return x.astype(jnp.bfloat16) if _is_float32(x) and x.ndim > 1 else x

        def widen(x: Array) -> Array:
            return x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x

        def store(new: Array, old: Array) -> Array:
            return _round_at_random(widen(new), step) if old.dtype == jnp.bfloat16 else new

        def update(gradients: Any, state: Any, weights: Any = None) -> tuple[Any, Any]:
            updates, new = inner.update(gradients, jax.tree.map(widen, state), weights)
            return updates, jax.tree.map(store, new, state)

        return optax.GradientTransformation(lambda w: jax.tree.map(narrow, inner.init(w)), update)


def _is_float32(x: Any) -> bool:
    return bool(jnp.result_type(x) == jnp.float32)


def _round_at_random(x: Array, step: ArrayLike) -> Array:
    """To one of its two neighbours in bfloat16, so that the mean is `x`.

    Rounded to the nearest, a moment that decays by 0.999 would never change. The dice are a hash
    of the value and the step, which takes no memory and repeats on a resume.
    """
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    dice = bits + jnp.asarray(step, jnp.uint32) * jnp.uint32(0x9E3779B9)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        dice = (dice ^ (dice >> 15)) * jnp.uint32(factor)
    upper = ((bits + (dice >> 16)) >> 16).astype(jnp.uint16)
    rounded = lax.bitcast_convert_type(upper, jnp.bfloat16)
    return jnp.where(jnp.isfinite(x), rounded, x.astype(jnp.bfloat16))
