"""For the long sums that would lose too much under `bfloat16_compute`."""

from typing import Any

import jax
import jax.numpy as jnp


def at_least_float32(arrays: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(jnp.promote_types(x.dtype, jnp.float32)), arrays)
