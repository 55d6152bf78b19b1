"""Dynamic routing that never forms a vote.

The vote of input i for output j is W_ij u_i. Its logit in a round is that vote dotted with V_j,
the sum of j's outputs in the rounds before. Both uses of the votes can be bracketed otherwise:

    logit_ij = (W_ij' V_j) . u_i          s_j = sum over i of W_ij (c_ij u_i)

A round is then one sum over the inputs that needs only V, and takes any chunk of them at a time.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from models._precision import at_least_float32
from train import Sites

Capsules = Float[Array, "batch capsules width"]


def lengths(capsules: Float[Array, "... width"]) -> Float[Array, "..."]:
    """The Euclidean norm of the last axis. At zero, its gradient is zero."""
    squares = (capsules * capsules).sum(-1)
    tiny = squares < jnp.finfo(squares.dtype).tiny
    return jnp.where(tiny, 0, jnp.sqrt(jnp.where(tiny, 1, squares)))


def squash(capsules: Float[Array, "... width"]) -> Float[Array, "... width"]:
    """s |s| / (1 + |s|^2), which is finite at zero, as is its gradient."""
    norms = lengths(capsules)[..., None]
    return capsules * (norms / (1 + jnp.square(norms)))


def route(
    inputs: Capsules,
    weights: Float[Array, "inputs outputs width input_width"],
    *,
    rounds: int = 3,
    bias: Float[Array, "outputs width"] | None = None,
    leaky: bool = False,
    sites: Sites | None = None,
    name: str = "routing",
) -> Capsules:
    """The output capsules, with gradients through every round.

    `leaky` adds an output with logit 0 that receives nothing. The inputs are streamed in chunks,
    which reports list under `name`.
    """
    if rounds < 1:
        raise ValueError(f"routing needs at least one round, got {rounds}")
    # Left to the passes, the step for speech would need 128 MiB more and miss its limit.
    sum_inputs = (sites or Sites()).stream(name, at_least_float32((inputs, weights)), axes=(1, 0))

    def activate(totals: Float[Array, "outputs width batch"]) -> Capsules:
        totals = totals.transpose(2, 0, 1)
        return squash(totals if bias is None else totals + bias[None])

    # With all logits at zero, the first round's couplings are one constant.
    coupling = 1 / (weights.shape[1] + leaky)
    outputs = activate(coupling * sum_inputs(lambda c: jnp.einsum("bie,ijde->jdb", *c)))
    earlier = jnp.zeros_like(outputs)
    for _ in range(rounds - 1):
        earlier += outputs
        outputs = activate(sum_inputs(functools.partial(_round, earlier.transpose(1, 2, 0), leaky)))
    return outputs


def _round(
    earlier: Float[Array, "outputs width batch"],
    leaky: bool,
    chunk: tuple[Capsules, Float[Array, "inputs j d e"]],
) -> Float[Array, "outputs width batch"]:
    """A chunk's share of s."""
    inputs, weights = chunk
    # The batch goes last, so that every sum runs over whole vectors of examples.
    inputs = inputs.transpose(1, 2, 0)
    outputs, width, batch = earlier.shape
    matrices = weights.transpose(1, 0, 3, 2).reshape(outputs, -1, width)
    expected = jnp.einsum("jkd,jdb->jkb", matrices, earlier).reshape(outputs, *inputs.shape)
    logits = (expected * inputs[None]).sum(2)
    if leaky:
        logits = jnp.pad(logits, [(0, 1), (0, 0), (0, 0)])
    couplings = jax.nn.softmax(logits, axis=0)[:outputs]
    weighted = couplings[:, :, None] * inputs[None]
    return jnp.einsum("jkd,jkb->jdb", matrices, weighted.reshape(outputs, -1, batch))
