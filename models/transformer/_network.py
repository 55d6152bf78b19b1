"""The encoder and the decoder, with a layer norm after each residual sum.

A stack's layers lie along the first axis of its weights and run as one loop, so that the time to
compile does not grow with their number.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from models._dropout import dropout
from models._text.tokenizers import BOS
from models.token_loss import token_losses
from models.transformer._attention import Heads, Memory, attend, attention_weights
from models.transformer._keys import TransformerKeys
from models.translator import Decoder, Keys, Next, Sentences, Translator, with_end
from train import Sites

States = Float[Array, "*batch places width"]
Weights = dict[str, Any]
"""Of one layer or sublayer."""

_STACKED = nnx.initializers.lecun_uniform(batch_axis=0)
_EMBEDDING = nnx.initializers.lecun_uniform(in_axis=1, out_axis=0)


class Sublayer(nnx.Module):
    """Attention or a feed-forward network, and the norm after it, for every layer of a stack."""

    def __init__(self, config: TransformerKeys, rngs: nnx.Rngs, *, attends: bool) -> None:
        layers, width, inner = config.layers, config.width, config.feed_forward_width

        def matrix(*shape: int) -> nnx.Param[Array]:
            return nnx.Param(_STACKED(rngs.params(), (layers, *shape)))

        def vector(size: int, value: float = 0) -> nnx.Param[Array]:
            return nnx.Param(jnp.full((layers, size), value, jnp.float32))

        if attends:
            self.query, self.key, self.value, self.out = (matrix(width, width) for _ in range(4))
        else:
            self.up, self.up_bias = matrix(width, inner), vector(inner)
            self.down, self.down_bias = matrix(inner, width), vector(width)
        self.scale, self.offset = vector(width, 1), vector(width)


class Stack(nnx.Module):
    def __init__(
        self, config: TransformerKeys, words: int, rngs: nnx.Rngs, *, decodes: bool
    ) -> None:
        self.embedding = nnx.Param(_EMBEDDING(rngs.params(), (words, config.width)))
        self.attention = Sublayer(config, rngs, attends=True)
        self.source_attention = Sublayer(config, rngs, attends=True) if decodes else None
        self.feed_forward = Sublayer(config, rngs, attends=False)
        self.config = config

    def layers(self) -> Weights:
        weights = nnx.to_pure_dict(nnx.state(self))
        return {name: value for name, value in weights.items() if name != "embedding"}

    def embed(self, tokens: Int[Array, "*batch places"], positions: Array) -> States:
        words = self.embedding[...][tokens] * math.sqrt(self.config.width)
        return words + positions.astype(words.dtype)

    def heads(self, x: Array) -> Heads:
        return x.reshape(*x.shape[:-1], self.config.heads, -1)

    def memory(self, w: Weights, x: States, lengths: Array, *, causal: bool = False) -> Memory:
        return Memory(self.heads(x @ w["key"]), self.heads(x @ w["value"]), lengths, causal)

    def layer(
        self,
        w: Weights,
        x: States,
        own: Memory,
        source: Memory | None = None,
        drop: Callable[[States, int], States] = lambda x, _: x,
        *,
        fused: bool = False,
    ) -> tuple[States, Heads]:
        """One layer, in training and in decoding. It also gives its last attention's queries."""
        for place, (name, memory) in enumerate([("attention", own), ("source_attention", source)]):
            if memory is not None:
                queries = self.heads(x @ w[name]["query"])
                mixed = attend(queries, memory, fused=fused).reshape(x.shape)
                x = _norm(w[name], x + drop(mixed @ w[name]["out"], place))
        w = w["feed_forward"]
        return _norm(w, x + drop(_feed_forward(w, x), 2)), queries

    def __call__(
        self,
        tokens: Int[Array, "batch places"],
        source_lengths: Int[Array, " batch"],
        keys: Keys = None,
        encoded: States | None = None,
    ) -> States:
        config, decodes = self.config, encoded is not None
        # The decoder's padding comes after every real word, so the causal mask hides it.
        lengths = jnp.full_like(source_lengths, tokens.shape[1]) if decodes else source_lengths

        def drop(x: States, place: Any) -> States:
            return dropout(x, config.dropout, keys, 2 * place + decodes)

        def layer(x: States, item: tuple[Weights, Array]) -> tuple[States, None]:
            w, first = item
            own, source = self.memory(w["attention"], x, lengths, causal=decodes), None
            if encoded is not None:
                source = self.memory(w["source_attention"], encoded, source_lengths)
            x, _ = self.layer(
                w, x, own, source, lambda y, i: drop(y, first + i), fused=config.fused_attention
            )
            return x, None

        x = drop(self.embed(tokens, _positions(tokens.shape[1], config.width)), 0)
        return jax.lax.scan(layer, x, (self.layers(), 1 + 3 * jnp.arange(config.layers)))[0]


class Transformer(Translator):
    def __init__(self, config: TransformerKeys, rngs: nnx.Rngs) -> None:
        source_words, target_words = config.vocab_sizes
        self.source = Stack(config, source_words, rngs, decodes=False)
        self.target = Stack(config, target_words, rngs, decodes=True)

    def encode(self, source: Sentences, keys: Keys = None) -> tuple[States, Array]:
        """The states of BOS, the words and EOS, and how many these are."""
        tokens, real = with_end(source)
        lengths = real.sum(1) + 1
        return self.source(_after_start(tokens), lengths, keys), lengths

    def losses(
        self,
        source: Sentences,
        target: Sentences,
        sites: Sites | None = None,
        keys: Keys = None,
        smoothing: float = 0.0,
    ) -> Array:
        encoded, lengths = self.encode(source, keys)
        states = self.target(_after_start(target), lengths, keys, encoded)
        table = self.target.embedding[...]
        return token_losses(states, with_end(target)[0], table, smoothing=smoothing, sites=sites)

    def decoder(self, source: Sentences, max_length: int) -> Decoder:
        """The state is each layer's keys and values of the words so far.

        Every beam is a sentence of one new word, and a sentence's beams share its source.
        """
        stack, config = self.target, self.target.config
        encoded, lengths = self.encode(source)
        layers = [jax.tree.map(lambda w: w[n], stack.layers()) for n in range(config.layers)]  # noqa: B023
        sources = [
            stack.memory(w["source_attention"], encoded[:, None], lengths[:, None]) for w in layers
        ]
        positions = _positions(max_length + 1, config.width)

        def step(caches: list[Any], tokens: Array, position: Array) -> Next:
            x, updated = stack.embed(tokens[..., None], positions[position]), []
            for w, (keys, values), of_source in zip(layers, caches, sources, strict=True):
                new = stack.memory(w["attention"], x, position + 1)
                keys = jax.lax.dynamic_update_slice_in_dim(keys, new.keys, position, 2)
                values = jax.lax.dynamic_update_slice_in_dim(values, new.values, position, 2)
                updated.append((keys, values))
                x, queries = stack.layer(w, x, Memory(keys, values, new.lengths), of_source)
            weights = attention_weights(queries, sources[-1]).mean(2)[:, :, 0, 1:]
            return Next(jax.nn.log_softmax(x[:, :, 0] @ stack.embedding[...].T), weights, updated)

        empty = stack.heads(jnp.zeros((len(source), max_length + 1, config.width)))
        return Decoder([(empty, empty)] * config.layers, step)


def _after_start(tokens: Int[Array, "batch places"]) -> Int[Array, "batch places+1"]:
    return jnp.pad(tokens, [(0, 0), (1, 0)], constant_values=BOS)


def _positions(length: int, width: int) -> Float[Array, "length width"]:
    """Sines and then cosines, on timescales from 1 to 10,000."""
    angles = np.arange(length)[:, None] / np.geomspace(1, 10_000, width // 2)
    return jnp.asarray(np.hstack([np.sin(angles), np.cos(angles)]), jnp.float32)


def _feed_forward(w: Weights, x: States) -> States:
    hidden = jax.nn.leaky_relu(x @ w["up"] + w["up_bias"], 0.2)
    return hidden @ w["down"] + w["down_bias"]


def _norm(w: Weights, x: States) -> States:
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + 1e-6) * w["scale"] + w["offset"]
