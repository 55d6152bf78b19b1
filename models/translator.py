"""What RNNsearch's and the Transformer's task asks of a network, theirs or your own.

A sentence is a row of word ids, padded with EOS, which is 0. The network
adds the special ids that it needs: 1 is the unknown word, and 2 begins a sentence.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Key

from models._text.tokenizers import EOS
from train import Sites

__all__ = ["Decoder", "Next", "Translator", "with_end"]

Sentences = Int[Array, "batch length"]
Keys = Key[Array, " batch"] | None


class Next(NamedTuple):
    """One step of decoding."""

    log_probabilities: Float[Array, "batch beams words"]
    attention: Float[Array, "batch beams source"]
    """Over the source's words and its EOS."""
    state: Any


class Decoder(NamedTuple):
    """The state before the first word, and the step, as `beam_search` takes them."""

    state: Any
    step: Callable[[Any, Int[Array, "batch beams"], Int[Array, ""]], Next]


class Translator(nnx.Module):
    """A network that scores a target for training, and writes one a word at a time."""

    @abc.abstractmethod
    def losses(
        self,
        source: Sentences,
        target: Sentences,
        sites: Sites | None = None,
        keys: Keys = None,
        smoothing: float = 0.0,
    ) -> Float[Array, "batch length+1"]:
        """Of every place in `with_end(target)`, its padding included. No keys, no dropout."""

    @abc.abstractmethod
    def decoder(self, source: Sentences, max_length: int) -> Decoder:
        """Encodes the source once, for up to `max_length` words and an EOS."""


def with_end(
    words: Sentences,
) -> tuple[Int[Array, "batch length+1"], Bool[Array, "batch length+1"]]:
    """The words and their EOS, and which places these take."""
    tokens = jnp.pad(words, [(0, 0), (0, 1)], constant_values=EOS)
    return tokens, jnp.arange(tokens.shape[1])[None] <= (words != EOS).sum(1, keepdims=True)


def sentence_losses(
    model: Translator,
    batch: Any,
    sites: Sites | None = None,
    keys: Keys = None,
    smoothing: float = 0.0,
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """Each sentence's summed loss, and the number of its tokens."""
    _, real = with_end(batch["target"])
    losses = model.losses(batch["source"], batch["target"], sites, keys, smoothing)
    return jnp.where(real, losses, 0).sum(1), real.sum(1)
