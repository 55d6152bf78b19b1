"""Faster forms of JAX's primitives for XLA's CPU back end, with the primitives' own results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from snugfit._cpu import _convolution_forms, _pooling
from snugfit._cpu._threefry import threefry


def tuned(
    name: str, params: Mapping[str, Any], operands: Sequence[Any]
) -> Callable[..., list[jax.Array]] | None:
    """A function to run in place of the primitive called `name`, or None to keep the primitive.

    `params` are those of its equation, and each operand has a `shape` and a `dtype`.
    """
    if name == "threefry2x32":
        return _random_bits
    if name in ("reduce_window_max", "select_and_scatter_add"):
        return _pooling.choose(name, params, operands)
    if name == "conv_general_dilated" and (form := _convolution_forms.choose(params, *operands)):
        return lambda lhs, rhs: [form(lhs, rhs)]
    return None


def scratch_bytes(name: str, params: Mapping[str, Any], operands: Sequence[Any]) -> int:
    """Roughly what the tuned form holds beside its operands and results, or 0 if there is none."""
    if name == "conv_general_dilated" and (form := _convolution_forms.choose(params, *operands)):
        return form.scratch_bytes
    return 0


def _random_bits(*operands: jax.Array) -> list[jax.Array]:
    return list(threefry(*jnp.broadcast_arrays(*operands)))
