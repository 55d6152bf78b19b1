"""Scaled dot-product attention, for padded sentences."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from models._mesh import platform
from train import InputError, Sites

Heads = Float[Array, "batch places heads depth"]


def attention_weights(
    queries: Heads, keys: Heads, visible: Bool[Array, "#batch #queries keys"]
) -> Float[Array, "batch heads queries keys"]:
    scores = jnp.einsum("bqhd,bkhd->bhqk", queries * queries.shape[-1] ** -0.5, keys)
    return jax.nn.softmax(jnp.where(visible[:, None], scores, -jnp.inf))


def mix(weights: Float[Array, "batch heads queries keys"], values: Heads) -> Heads:
    # Without the barrier, the softmax's gradient draws the matmul into a library call.
    weights = jax.lax.optimization_barrier(weights)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, values)


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    lengths: Int[Array, " batch"],
    sites: Sites,
    *,
    causal: bool,
    fused: bool,
) -> Heads:
    """Each query sees the first `lengths` keys and, if `causal`, none after its own place."""
    if fused and platform() == "gpu":
        return _fused(queries, keys, values, lengths, causal)
    places = jnp.arange(keys.shape[1])[None, None]

    def rows(chunk: tuple[Array, Array]) -> Array:
        queries, own_places = chunk
        visible = places < lengths[:, None, None]
        if causal:
            visible &= places <= own_places[None, :, None]
        return mix(attention_weights(queries.swapaxes(0, 1), keys, visible), values).swapaxes(0, 1)

    items = queries.swapaxes(0, 1), jnp.arange(queries.shape[1])
    return sites.map("queries", rows, items).swapaxes(0, 1)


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
            f"fused_attention needs cuDNN and an Ampere or later card, so --target cannot compile "
            f"it. {remedy} JAX said: {error}"
        ) from None
