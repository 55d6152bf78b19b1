"""On a tiny model whose next word depends on the whole prefix, by a random table."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.beam_search import beam_search

WORDS, END, START, LENGTH = 4, 1, 0, 3
SHORTEST, LONGEST = np.array([0, 2, 0]), np.array([3, 3, 1])


def tables(seed):
    """For each example and prefix, the log-probabilities of the next word."""
    logits = np.random.default_rng(seed).normal(0, 1.5, (3, WORDS ** (LENGTH + 1), WORDS))
    logits[..., END] -= 1
    return np.float32(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


@functools.partial(jax.jit, static_argnums=(1, 2, 5))
def search(table, beam_size, penalty, shortest, longest, n_best=None):
    def step(prefix, tokens, position):
        prefix = prefix * WORDS + tokens + (position > 0)
        return table[jnp.arange(len(table))[:, None], prefix], prefix

    limits = {"max_length": LENGTH, "shortest": shortest, "longest": longest, "n_best": n_best}
    state = jnp.zeros(len(table), jnp.int32)
    return beam_search(
        step, state, start=START, end=END, beam_size=beam_size, length_penalty=penalty, **limits
    )


def score(table, words, penalty):
    prefix, total = 0, 0.0
    for word in (*words, END):
        total += table[prefix, word]
        prefix = prefix * WORDS + word + 1
    return total / (len(words) + 1) ** penalty


def sequences(found):
    return [
        (tuple(t[:n].tolist()), pytest.approx(s, abs=1e-5)) for t, n, s in zip(*found, strict=True)
    ]


@pytest.mark.parametrize(("penalty", "n_best"), [(0.0, None), (1.0, None), (0.0, 6), (1.0, 6)])
@given(seed=st.integers(0, 10_000))
def test_a_wide_beam_equals_exhaustive_search(seed, penalty, n_best):
    found = jax.device_get(search(tables(seed), 40, penalty, SHORTEST, LONGEST, n_best))
    for n, (table, shortest, longest) in enumerate(
        zip(tables(seed), SHORTEST, LONGEST, strict=True)
    ):
        everything = [
            (words, score(table, words, penalty))
            for length in range(shortest, longest + 1)
            for words in itertools.product(set(range(WORDS)) - {END}, repeat=length)
        ]
        best = sorted(everything, key=lambda one: -one[1])[: n_best or 1]
        ranked = sequences([x[n] if n_best else x[n : n + 1] for x in found])
        assert ranked[: len(best)] == best
        assert all(value == -np.inf for _, value in ranked[len(best) :])


@given(st.integers(0, 10_000))
def test_a_beam_of_one_is_greedy(seed):
    expected = []
    for table in tables(seed):
        words, prefix = (), 0
        while len(words) < LENGTH and (word := int(table[prefix].argmax())) != END:
            words, prefix = (*words, word), prefix * WORDS + word + 1
        expected.append((words, score(table, words, 1)))
    assert sequences(jax.device_get(search(tables(seed), 1, 1.0, 0, LENGTH))) == expected


@given(st.integers(0, 10_000))
def test_a_narrow_beams_n_best_are_distinct_and_in_order_whatever_their_neighbours(seed):
    together = jax.device_get(search(tables(seed), 3, 1.0, 0, LENGTH, 3))
    for n, table in enumerate(tables(seed)):
        ranked = sequences([x[n] for x in together])
        assert len({words for words, _ in ranked}) == 3
        scores = sorted((score(table, words, 1) for words, _ in ranked), reverse=True)
        assert [value for _, value in ranked] == scores
        alone = jax.device_get(search(table[None], 3, 1.0, 0, LENGTH, 3))
        assert [words for words, _ in sequences([x[0] for x in alone])] == [w for w, _ in ranked]


@given(st.integers(0, 10_000))
def test_a_narrow_beam_scores_what_it_returns_whatever_its_neighbours(seed):
    together = sequences(jax.device_get(search(tables(seed), 2, 1.0, 0, LENGTH)))
    for table, (words, found) in zip(tables(seed), together, strict=True):
        assert found == score(table, words, 1)
        assert sequences(jax.device_get(search(table[None], 2, 1.0, 0, LENGTH)))[0][0] == words
