"""Scaled dot-product attention, for padded sentences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from train import InputError

Heads = Float[Array, "*batch places heads depth"]


class Memory(NamedTuple):
    """What queries attend to. Each sees the first `lengths` places."""

    keys: Heads
    values: Heads
    lengths: Int[Array, "*#batch"]
    causal: bool = False
    """Whether a query also sees nothing after its own place."""


def attention_weights(queries: Heads, memory: Memory) -> Float[Array, "*batch heads queries keys"]:
    scores = jnp.einsum("...qhd,...khd->...hqk", queries * queries.shape[-1] ** -0.5, memory.keys)
    places = jnp.arange(scores.shape[-1])
    visible = places < memory.lengths[..., None, None, None]
    if memory.causal:
        visible &= places <= places[:, None]
    return jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))


def attend(queries: Heads, memory: Memory, *, fused: bool = False) -> Heads:
    if fused and jax.default_backend() == "gpu":
        return _fused(queries, *memory)
    return jnp.einsum("...hqk,...khd->...qhd", attention_weights(queries, memory), memory.values)


def _fused(
    queries: Heads, keys: Heads, values: Heads, lengths: Int[Array, " batch"], causal: bool
) -> Heads:
    """cuDNN's kernel takes only 16-bit floats, which is why it is an opt-in."""
    remedy = "Set fused_attention=false, which needs at least as much memory."
    if (depth := queries.shape[-1]) % 8 or depth > 128:
        raise InputError(
            f"fused_attention needs heads whose size is a multiple of 8 up to 128, and these have "
            f"{depth}. {remedy}"
        )
    try:
        return jax.nn.dot_product_attention(
            *(x.astype(jnp.bfloat16) for x in (queries, keys, values)),
            is_causal=causal,
            key_value_seq_lengths=lengths,
            implementation="cudnn",
        ).astype(queries.dtype)
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"fused_attention needs cuDNN and an Ampere or later card. {remedy} JAX said: {error}"
        ) from None
