"""The one beam search: batched, and compiled as a loop that ends when every example has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

__all__ = ["Hypotheses", "beam_search"]

Step = Callable[[Any, Int[Array, "batch beams"], Int[Array, ""]], tuple[Array, Any]]


class Hypotheses(NamedTuple):
    """The best sequence of each example."""

    tokens: Int[Array, "batch max_length"]
    lengths: Int[Array, " batch"]
    """Without the end token."""
    scores: Float[Array, " batch"]
    """The log-probability, end token included, over (length + 1) ** length_penalty."""


class _Search(NamedTuple):
    position: Int[Array, ""]
    state: Any
    tokens: Int[Array, "batch beams max_length"]
    last: Int[Array, "batch beams"]
    totals: Float[Array, "batch beams"]
    best: Hypotheses
    ended: Int[Array, " batch"]
    done: Bool[Array, " batch"]


def beam_search(
    step: Step,
    state: Any,
    *,
    start: int,
    end: int,
    beam_size: int,
    max_length: int,
    length_penalty: float = 0.0,
    shortest: ArrayLike = 0,
    longest: ArrayLike | None = None,
) -> Hypotheses:
    """Decodes each example alone. A beam of 1 is greedy.

    `state` is a pytree with the examples on its first axis. `step(state, tokens, position)`
    receives it with the beams as a second axis, and returns the next token's log-probabilities,
    (batch, beams, words), and the new state. What all beams share belongs in its closure.
    `shortest` and `longest` bound each example's length further.

    A hypothesis ends when its end token is among the `beam_size` best continuations, and its
    place goes to the next best. An example is done when no live hypothesis can win, or when
    `beam_size` have ended and no live one is ahead.
    """
    batch = len(jax.tree.leaves(state)[0])
    examples = jnp.arange(batch)
    longest = jnp.minimum(max_length if longest is None else longest, jnp.full(batch, max_length))
    shortest = jnp.minimum(shortest, longest)

    def normalised(totals: Array, length: Array) -> Array:
        return totals / (length + 1.0) ** length_penalty

    def advance(search: _Search) -> _Search:
        position = search.position
        log_probabilities, state = step(search.state, search.last, position)
        words = log_probabilities.shape[-1]
        is_end = (jnp.arange(words) == end)[None]
        allowed = jnp.where(is_end, (position >= shortest)[:, None], (position < longest)[:, None])
        totals = jnp.where(allowed[:, None], search.totals[..., None] + log_probabilities, -jnp.inf)
        # Each beam has one end token, so twice the beams' number holds enough that go on.
        totals, places = jax.lax.top_k(totals.reshape(batch, -1), 2 * beam_size)
        beams, tokens = jnp.divmod(places, words)

        ending = jnp.where(tokens == end, normalised(totals, position), -jnp.inf)[:, :beam_size]
        winner, score = beams[examples, ending.argmax(1)], ending.max(1)
        better = (score > search.best.scores) & ~search.done
        best = Hypotheses(
            jnp.where(better[:, None], search.tokens[examples, winner], search.best.tokens),
            jnp.where(better, position, search.best.lengths),
            jnp.where(better, score, search.best.scores),
        )
        ended = search.ended + jnp.isfinite(ending).sum(1)

        totals, kept = jax.lax.top_k(jnp.where(tokens == end, -jnp.inf, totals), beam_size)
        beams, last = (x[examples[:, None], kept] for x in (beams, tokens))
        state, tokens = jax.tree.map(lambda x: x[examples[:, None], beams], (state, search.tokens))
        tokens = tokens.at[:, :, position].set(last, mode="drop")
        hopeless = normalised(totals[:, 0], longest) <= best.scores
        outrun = (ended >= beam_size) & (normalised(totals[:, 0], position) <= best.scores)
        done = search.done | hopeless | outrun | (position >= longest)
        return _Search(position + 1, state, tokens, last, totals, best, ended, done)

    zeros = jnp.zeros(batch, jnp.int32)
    first = _Search(
        position=jnp.int32(0),
        state=jax.tree.map(lambda x: jnp.repeat(x[:, None], beam_size, axis=1), state),
        tokens=jnp.full((batch, beam_size, max_length), end, jnp.int32),
        last=jnp.full((batch, beam_size), start, jnp.int32),
        totals=jnp.full((batch, beam_size), -jnp.inf, jnp.float32).at[:, 0].set(0),
        best=Hypotheses(
            jnp.full((batch, max_length), end, jnp.int32),
            zeros,
            jnp.full(batch, -jnp.inf, jnp.float32),
        ),
        ended=zeros,
        done=jnp.zeros(batch, bool),
    )
    return jax.lax.while_loop(lambda search: ~search.done.all(), advance, first).best
