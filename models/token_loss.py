"""The one token loss, for every model that ends in a softmax over a vocabulary."""

import jax
from jaxtyping import Array, Float, Int

from models._precision import at_least_float32
from train import Sites

__all__ = ["token_losses"]


def token_losses(
    states: Float[Array, "*tokens width"],
    targets: Int[Array, "*tokens"],
    table: Float[Array, "words width"],
    bias: Float[Array, " words"] | None = None,
    *,
    smoothing: float = 0.0,
    sites: Sites | None = None,
    name: str = "vocabulary",
) -> Float[Array, "*tokens"]:
    """Each token's cross-entropy, for the logits `states @ table.T + bias`.

    `smoothing` is the share of the target that is spread evenly over all words. The
    logits exist for one chunk of the vocabulary at a time, in both passes:

        loss = logsumexp(logits) - (1 - smoothing) logits[target] - smoothing mean(logits)

    Only the first term needs them all. The others take one row of the table, and its mean.
    """
    states, table, bias = at_least_float32((states, table, bias))
    flat, chosen = states.reshape(-1, states.shape[-1]), targets.reshape(-1)

    def log_partition(chunk: tuple[Array, Array | None]) -> Float[Array, " tokens"]:
        rows, offsets = chunk
        logits = flat @ rows.T
        return jax.nn.logsumexp(logits if offsets is None else logits + offsets[None], axis=1)

    def expected(values: Array) -> Array:
        if not smoothing:
            return values[chosen]
        return (1 - smoothing) * values[chosen] + smoothing * values.mean(0, keepdims=True)

    # Left to the passes, RNNsearch's step would need 84 MiB more and miss its limit.
    losses = (sites or Sites()).stream(name, (table, bias))(log_partition, logs=True)
    losses -= (flat * expected(table)).sum(-1)
    return (losses if bias is None else losses - expected(bias)).reshape(targets.shape)
