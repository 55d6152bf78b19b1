"""The encoder and the decoder, with a layer norm after each residual sum.

A stack's layers lie along the first axis of its weights and run as one loop, so that the time to
compile does not grow with their number.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from models._dense import dense, word_scores
from models._dropout import dropout
from models._translation.data import BOS
from models._translation.translator import Decoder, Keys, Next, Sentences, Translator, with_end
from models.token_loss import token_losses
from models.transformer._attention import Heads, attend, attention_weights, mix
from models.transformer._keys import TransformerKeys
from train import Sites

States = Float[Array, "batch places width"]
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
        self.config, self.name = config, "decoder" if decodes else "encoder"

    def layers(self) -> Weights:
        weights = nnx.to_pure_dict(nnx.state(self))
        return {name: value for name, value in weights.items() if name != "embedding"}

    def embed(self, tokens: Int[Array, "batch places"], positions: Array) -> States:
        words = self.embedding[...][tokens] * math.sqrt(self.config.width)
        return words + positions[None].astype(words.dtype)

    def heads(self, x: Array) -> Heads:
        return x.reshape(*x.shape[:-1], self.config.heads, -1)

    def __call__(
        self,
        tokens: Int[Array, "batch places"],
        source_lengths: Int[Array, " batch"],
        sites: Sites,
        keys: Keys,
        encoded: States | None = None,
    ) -> States:
        config, decodes = self.config, encoded is not None
        # The decoder's padding comes after every real word, so the causal mask hides it.
        lengths = jnp.full_like(source_lengths, tokens.shape[1]) if decodes else source_lengths

        def drop(x: States, place: Any) -> States:
            return dropout(x, config.dropout, keys, 2 * place + decodes)

        # A block ends in its residual sum and leaves the norm to the next. Recomputing it then
        # skips its last matmul, whose result no gradient needs.
        def attention(w: Weights, x: States, place: Array, encoded: States | None = None) -> States:
            seen, own = (x, True) if encoded is None else (encoded, False)
            mixed = attend(
                self.heads(dense(x, w["query"])),
                self.heads(dense(seen, w["key"])),
                self.heads(dense(seen, w["value"])),
                lengths if own else source_lengths,
                sites,
                causal=own and decodes,
                fused=config.fused_attention,
            )
            return x + drop(dense(mixed.reshape(x.shape), w["out"]), place)

        def source_attention(w: Weights, x: States, place: Array, encoded: States) -> States:
            return attention(w["source_attention"], _norm(w["attention"], x), place, encoded)

        def feed_forward(w: Weights, x: States, place: Array) -> States:
            x = _norm(w["source_attention" if decodes else "attention"], x)
            change = sites.map("feed-forward", lambda x: _feed_forward(w["feed_forward"], x), x)
            return x + drop(change, place)

        def layer(x: States, item: tuple[Weights, Array]) -> tuple[States, None]:
            w, place = item
            x = sites.block(f"{self.name}/attention", attention, w["attention"], x, place)
            if decodes:
                name = "decoder/source attention"
                x = sites.block(name, source_attention, w, x, place + 1, encoded)
            x = sites.block(f"{self.name}/feed-forward", feed_forward, w, x, place + 2)
            return sites.block(f"{self.name}/norm", _norm, w["feed_forward"], x), None

        x = drop(self.embed(tokens, _positions(tokens.shape[1], config.width)), 0)
        places = 1 + 3 * jnp.arange(config.layers)
        return sites.scan(f"{self.name} layers", layer, x, (self.layers(), places))[0]


class Transformer(Translator):
    def __init__(self, config: TransformerKeys, rngs: nnx.Rngs) -> None:
        source_words, target_words = config.vocab_sizes
        self.source = Stack(config, source_words, rngs, decodes=False)
        self.target = Stack(config, target_words, rngs, decodes=True)

    def encode(self, source: Sentences, sites: Sites, keys: Keys) -> tuple[States, Array]:
        """The states of BOS, the words and EOS, and how many these are."""
        tokens, real = with_end(source)
        lengths = real.sum(1) + 1
        return self.source(_after_start(tokens), lengths, sites, keys), lengths

    def losses(
        self, source: Sentences, target: Sentences, sites: Sites, keys: Keys, smoothing: float
    ) -> Array:
        encoded, lengths = self.encode(source, sites, keys)
        states = self.target(_after_start(target), lengths, sites, keys, encoded)
        table = self.target.embedding[...]
        return token_losses(states, with_end(target)[0], table, smoothing=smoothing, sites=sites)

    def decoder(self, source: Sentences, sites: Sites, max_length: int) -> Decoder:
        """The state is each layer's keys and values of the words so far."""
        stack, config = self.target, self.target.config
        encoded, lengths = self.encode(source, sites, None)
        in_source = jnp.arange(encoded.shape[1])[None, None] < lengths[:, None, None]
        layers = [jax.tree.map(lambda w: w[n], stack.layers()) for n in range(config.layers)]  # noqa: B023
        of_source = [
            [stack.heads(encoded @ w["source_attention"][part]) for part in ("key", "value")]
            for w in layers
        ]
        positions = _positions(max_length + 1, config.width)

        def step(caches: list[Any], tokens: Array, position: Array) -> Next:
            x, updated = stack.embed(tokens, positions[position][None]), []
            so_far = (jnp.arange(max_length + 1) <= position)[None, None]
            for layer, cache, (keys, values) in zip(layers, caches, of_source, strict=True):
                w = layer["attention"]
                cache = {
                    part: old.at[:, :, position].set(stack.heads(x @ w[part]))
                    for part, old in cache.items()
                }
                updated.append(cache)
                # Each beam has a past of its own, but all are queries to one source.
                past = {part: jax.lax.collapse(value, 0, 2) for part, value in cache.items()}
                query = stack.heads(x @ w["query"]).reshape(-1, 1, *keys.shape[2:])
                mixed = mix(attention_weights(query, past["key"], so_far), past["value"])
                x = _norm(w, x + mixed.reshape(x.shape) @ w["out"])
                w = layer["source_attention"]
                weights = attention_weights(stack.heads(x @ w["query"]), keys, in_source)
                x = _norm(w, x + mix(weights, values).reshape(x.shape) @ w["out"])
                w = layer["feed_forward"]
                x = _norm(w, x + _feed_forward(w, x))
            log_probabilities = word_scores(x, stack.embedding[...])
            return Next(log_probabilities, weights.mean(1)[..., 1:], updated)

        empty = stack.heads(jnp.zeros((len(source), max_length + 1, config.width)))
        return Decoder([{"key": empty, "value": empty}] * config.layers, step)


def _after_start(tokens: Int[Array, "batch places"]) -> Int[Array, "batch places+1"]:
    return jnp.pad(tokens, [(0, 0), (1, 0)], constant_values=BOS)


def _positions(length: int, width: int) -> Float[Array, "length width"]:
    """Sines and then cosines, on timescales from 1 to 10,000."""
    angles = np.arange(length)[:, None] / np.geomspace(1, 10_000, width // 2)
    return jnp.asarray(np.hstack([np.sin(angles), np.cos(angles)]), jnp.float32)


def _feed_forward(w: Weights, x: States) -> States:
    hidden = jax.nn.leaky_relu(dense(x, w["up"]) + w["up_bias"], 0.2)
    return dense(hidden, w["down"]) + w["down_bias"]


def _norm(w: Weights, x: States) -> States:
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + 1e-6) * w["scale"] + w["offset"]
