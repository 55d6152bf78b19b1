"""The one beam search: batched, and compiled as a loop that ends when every example has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

__all__ = ["Hypotheses", "beam_search"]

Step = Callable[[Any, Int[Array, "batch beams"], Int[Array, ""]], tuple[Array, Any]]


class Hypotheses(NamedTuple):
    """The best sequence of each example or, along a second axis, its `n_best` in falling order."""

    tokens: Int[Array, "batch *n_best max_length"]
    lengths: Int[Array, "batch *n_best"]
    """Without the end token."""
    scores: Float[Array, "batch *n_best"]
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
    n_best: int | None = None,
) -> Hypotheses:
    """Decodes each example alone. A beam of 1 is greedy.

    `state` is a pytree with the examples on its first axis. `step(state, tokens, position)`
    receives it with the beams as a second axis, and returns the next token's log-probabilities,
    (batch, beams, words), and the new state. What all beams share belongs in its closure.
    `shortest` and `longest` bound each example's length further. With `n_best`, the results have
    a second axis of that size. Where fewer sequences were found, the rest score minus infinity.

    A hypothesis ends when its end token is among the `beam_size` best continuations, and its
    place goes to the next best. An example is done when no live hypothesis can displace one of its
    results, or when `beam_size` have ended and no live one is ahead of a result.
    """
    results = n_best or 1
    batch = len(jax.tree.leaves(state)[0])
    examples = jnp.arange(batch)[:, None]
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
        ending = jnp.where(search.done[:, None], -jnp.inf, ending)
        new = Hypotheses(
            search.tokens[examples, beams[:, :beam_size]], jnp.full(ending.shape, position), ending
        )
        known = jax.tree.map(lambda *both: jnp.concatenate(both, axis=1), search.best, new)
        _, ranks = jax.lax.top_k(known.scores, results)  # Of equal scores, the earlier stays.
        best = jax.tree.map(lambda x: x[examples, ranks], known)
        ended = search.ended + jnp.isfinite(ending).sum(1)

        totals, kept = jax.lax.top_k(jnp.where(tokens == end, -jnp.inf, totals), beam_size)
        beams, last = (x[examples, kept] for x in (beams, tokens))
        state, tokens = jax.tree.map(lambda x: x[examples, beams], (state, search.tokens))
        tokens = tokens.at[:, :, position].set(last, mode="drop")
        hopeless = normalised(totals[:, 0], longest) <= best.scores[:, -1]
        outrun = (ended >= beam_size) & (normalised(totals[:, 0], position) <= best.scores[:, -1])
        done = search.done | hopeless | outrun | (position >= longest)
        return _Search(position + 1, state, tokens, last, totals, best, ended, done)

    first = _Search(
        position=jnp.int32(0),
        state=jax.tree.map(lambda x: jnp.repeat(x[:, None], beam_size, axis=1), state),
        tokens=jnp.full((batch, beam_size, max_length), end, jnp.int32),
        last=jnp.full((batch, beam_size), start, jnp.int32),
        totals=jnp.full((batch, beam_size), -jnp.inf, jnp.float32).at[:, 0].set(0),
        best=Hypotheses(
            jnp.full((batch, results, max_length), end, jnp.int32),
            jnp.zeros((batch, results), jnp.int32),
            jnp.full((batch, results), -jnp.inf, jnp.float32),
        ),
        ended=jnp.zeros(batch, jnp.int32),
        done=jnp.zeros(batch, bool),
    )
    best = jax.lax.while_loop(lambda search: ~search.done.all(), advance, first).best
    return best if n_best else jax.tree.map(lambda x: x[:, 0], best)
