"""A bidirectional GRU encoder, and a GRU decoder that searches its annotations at every word."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from models._dropout import dropout
from models.rnnsearch._keys import RNNsearchKeys
from models.token_loss import token_losses
from models.translator import Decoder, Keys, Next, Sentences, Translator, with_end
from train import Sites

State = Float[Array, "... hidden"]


class _Maker(NamedTuple):
    """Makes parameters with GroundHog's deviations, or with ones that keep the variance."""

    config: RNNsearchKeys
    rngs: nnx.Rngs

    def normal(self, *shape: int, deviation: float = 0.01, fan_in: int = 0) -> nnx.Param[Array]:
        if self.config.init == "fan_in":
            deviation = (fan_in or shape[0]) ** -0.5
        return nnx.Param(deviation * jax.random.normal(self.rngs.params(), shape))

    def orthogonal(self, count: int) -> nnx.Param[Array]:
        """`count` square matrices side by side.

        They are factored one by one. For a batch, LAPACK waits for the threads that run the other
        CPU devices, which never come free.
        """
        size = self.config.hidden_size
        factors = map(jnp.linalg.qr, jax.random.normal(self.rngs.params(), (count, size, size)))
        return nnx.Param(jnp.hstack([q * jnp.sign(jnp.diagonal(r)) for q, r in factors]))

    def zeros(self, size: int) -> nnx.Param[Array]:
        return nnx.Param(jnp.zeros(size))


class Embedding(nnx.Module):
    def __init__(self, words: int, make: _Maker) -> None:
        size = make.config.embedding_size
        self.table, self.bias = make.normal(words, size, fan_in=4), make.zeros(size)

    def __call__(self, tokens: Int[Array, "..."]) -> Float[Array, "... embedding"]:
        return self.table[...][tokens] + self.bias[...]


class GRU(nnx.Module):
    """Its three parts are the reset gate, the update gate and the candidate, in this order."""

    def __init__(self, make: _Maker) -> None:
        hidden = make.config.hidden_size
        self.from_input = make.normal(make.config.embedding_size, 3 * hidden)
        self.to_gates, self.to_candidate = make.orthogonal(2), make.orthogonal(1)
        self.bias = make.zeros(hidden)

    def drive(self, embedded: Float[Array, "... embedding"]) -> Float[Array, "... parts"]:
        """The input's share of the three parts. Only the candidate has a bias."""
        bias = self.bias[...]
        return embedded @ self.from_input[...] + jnp.pad(bias, (2 * len(bias), 0))

    def __call__(self, state: State, drive: Float[Array, "... parts"]) -> State:
        gates, candidate = jnp.split(drive, [2 * state.shape[-1]], axis=-1)
        gates = jax.nn.sigmoid(gates + state @ self.to_gates[...])
        reset, update = jnp.split(gates, 2, axis=-1)
        candidate = jnp.tanh(candidate + (reset * state) @ self.to_candidate[...])
        return update * candidate + (1 - update) * state


class Source(NamedTuple):
    annotations: Float[Array, "batch source 2*hidden"]
    projected: Float[Array, "batch source hidden"]
    """Their share of the attention's hidden layer."""
    real: Bool[Array, "batch source"]


class Encoder(nnx.Module):
    def __init__(self, make: _Maker) -> None:
        self.embedding = Embedding(make.config.vocab_sizes[0], make)
        self.forward, self.backward = GRU(make), GRU(make)
        self.rate = make.config.dropout

    def __call__(self, source: Sentences, keys: Keys = None) -> tuple[Array, Array, State]:
        """The annotations, which of them are not padding, and the backward state at the start."""
        tokens, real = with_end(source)
        embedded = dropout(self.embedding(tokens), self.rate, keys, 0).swapaxes(0, 1)

        def run(gru: GRU, *, reverse: bool) -> tuple[State, Array]:
            def tick(state: State, item: tuple[Array, Array]) -> tuple[State, State]:
                word, real = item
                state = jnp.where(real[:, None], gru(state, gru.drive(word)), state)
                return state, state

            start = jnp.zeros((len(source), len(gru.bias[...])), embedded.dtype)
            return jax.lax.scan(tick, start, (embedded, real.T), reverse=reverse)

        _, forward = run(self.forward, reverse=False)
        first, backward = run(self.backward, reverse=True)
        # Joined first, the annotations would be held in both orders of their axes.
        return jnp.concatenate([x.swapaxes(0, 1) for x in (forward, backward)], -1), real, first


class Attention(nnx.Module):
    """Scores v . tanh(A a + B s), without biases."""

    def __init__(self, make: _Maker) -> None:
        hidden = make.config.hidden_size
        self.from_annotation = make.normal(2 * hidden, hidden, deviation=0.001)
        self.from_state = make.normal(hidden, hidden, deviation=0.001)
        self.to_score = make.normal(hidden, deviation=0)

    def __call__(
        self, source: Source, state: Float[Array, "batch beams hidden"]
    ) -> tuple[Float[Array, "batch beams 2*hidden"], Float[Array, "batch beams source"]]:
        """The context, and the weights that make it."""
        query = state @ self.from_state[...]
        scores = jnp.tanh(source.projected[:, None] + query[:, :, None]) @ self.to_score[...]
        weights = jax.nn.softmax(jnp.where(source.real[:, None], scores, -jnp.inf))
        return weights @ source.annotations, weights


class Readout(nnx.Module):
    """From the context, the state before the word and the word before it, through a maxout."""

    def __init__(self, make: _Maker) -> None:
        config = make.config
        hidden, size, words = config.hidden_size, config.embedding_size, config.vocab_sizes[1]
        self.from_context = make.normal(2 * hidden, hidden)
        self.from_state = make.normal(hidden, hidden)
        self.from_word = make.normal(size, hidden)
        self.bias = make.zeros(hidden)
        self.narrow = make.normal(hidden // 2, size)
        self.words, self.word_bias = make.normal(words, size, fan_in=size), make.zeros(words)

    def __call__(self, context: Array, state: State, word: Array) -> Float[Array, "... embedding"]:
        x = context @ self.from_context[...] + state @ self.from_state[...]
        x += word @ self.from_word[...] + self.bias[...]
        return x.reshape(*x.shape[:-1], -1, 2).max(-1) @ self.narrow[...]


class RNNsearch(Translator):
    def __init__(self, config: RNNsearchKeys, rngs: nnx.Rngs) -> None:
        make, hidden = _Maker(config, rngs), config.hidden_size
        self.encoder, self.attention = Encoder(make), Attention(make)
        self.to_start, self.start_bias = make.normal(hidden, hidden), make.zeros(hidden)
        self.embedding = Embedding(config.vocab_sizes[1], make)
        self.gru, self.from_context = GRU(make), make.normal(2 * hidden, 3 * hidden)
        self.readout = Readout(make)
        self.rate = config.dropout

    def encode(self, source: Sentences, keys: Keys = None) -> tuple[Source, State]:
        """Also the decoder's first state, from the backward state at the first word."""
        annotations, real, backward = self.encoder(source, keys)
        start = jnp.tanh(backward @ self.to_start[...] + self.start_bias[...])
        projected = annotations @ self.attention.from_annotation[...]
        return Source(annotations, projected, real), start

    def losses(
        self,
        source: Sentences,
        target: Sentences,
        sites: Sites | None = None,
        keys: Keys = None,
        smoothing: float = 0.0,
    ) -> Array:
        encoded, start = self.encode(source, keys)
        tokens, _ = with_end(target)
        embedded = dropout(self.embedding(tokens), self.rate, keys, 1).swapaxes(0, 1)

        def tick(carry: tuple[State, Array], word: Array) -> tuple[Any, Array]:
            state, previous = carry
            context = self.attention(encoded, state[:, None])[0][:, 0]
            following = self.gru(state, self.gru.drive(word) + context @ self.from_context[...])
            return (following, word), self.readout(context, state, previous)

        _, outputs = jax.lax.scan(tick, (start, jnp.zeros_like(embedded[0])), embedded)
        return token_losses(
            dropout(outputs.swapaxes(0, 1), self.rate, keys, 2),
            tokens,
            self.readout.words[...],
            self.readout.word_bias[...],
            smoothing=smoothing,
            sites=sites,
        )

    def decoder(self, source: Sentences, max_length: int) -> Decoder:
        """The state is the GRU's, with the context that the last word was chosen by."""
        encoded, start = self.encode(source)

        def step(carry: tuple[State, Array], tokens: Array, position: Array) -> Next:
            state, context = carry
            word = jnp.where(position > 0, self.embedding(tokens), 0)
            drive = self.gru.drive(word) + context @ self.from_context[...]
            state = jnp.where(position > 0, self.gru(state, drive), state)
            context, weights = self.attention(encoded, state)
            table, bias = self.readout.words[...], self.readout.word_bias[...]
            logits = self.readout(context, state, word) @ table.T + bias
            return Next(jax.nn.log_softmax(logits), weights, (state, context))

        return Decoder((start, jnp.zeros_like(encoded.annotations[:, 0])), step)
