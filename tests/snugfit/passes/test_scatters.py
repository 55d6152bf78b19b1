import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snugfit._graph._evaluate import evaluate
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._prune import prune
from snugfit._passes._scatters import merge_scatters
from snugfit._search._candidates import Candidates
from snugfit._search._recipe import Recipe
from tests.snugfit.passes.support import NEVER, assert_agree, kinds, normal, run
from tests.support import assert_close


def gradient(table, first, second):
    """The table is read by two lookups and a matmul, as tied embeddings are."""
    return jax.grad(lambda t: (t[first] ** 2).sum() + (t[second] @ t.T).sum())(table)


def merged(*arguments):
    graph = prune(graph_of(jax.make_jaxpr(gradient)(*arguments)))
    return evaluate(merge_scatters(graph), arguments)[0]


@settings(max_examples=8)
@given(st.lists(st.integers(0, 4), min_size=8, max_size=8))
def test_the_gradient_is_the_same_with_any_repeated_rows(rows):
    table = np.random.default_rng(0).standard_normal((5, 3))
    first, second = np.array(rows[:4]), np.array(rows[4:])
    wanted = np.tile(table[second].sum(0), (5, 1))
    np.add.at(wanted, first, 2 * table[first])
    np.add.at(wanted, second, table.sum(0))
    assert_close(jax.jit(merged)(table.astype("f"), first, second), wanted, 1e-5)


def test_no_two_tables_are_added():
    def additions(function):
        rows = np.arange(4)
        equations = jax.make_jaxpr(function)(np.ones((5, 3), "f"), rows, rows).eqns
        return sum(equation.primitive.name == "add_any" for equation in equations)

    assert (additions(gradient), additions(merged)) == (2, 0)


@pytest.mark.parametrize(("words", "most"), [(16, 9), (4096, 12)])
def test_a_tied_embedding_needs_no_second_loop(words, most):
    """The step has nine matmuls. A loop over the whole of it again would make that 14 or more."""

    def loss(weights, tokens):
        table, matrix = weights
        states = jnp.tanh(jnp.tanh(table[tokens] @ matrix) @ matrix.T)
        return jax.nn.logsumexp(states @ table.T, 1).sum()

    def step(weights, tokens):
        return jax.tree.map(jnp.subtract, weights, jax.grad(loss)(weights, tokens))

    args = (normal(words, 8) / 4, normal(8, 64) / 4), np.arange(512) % words
    candidates = Candidates(jax.make_jaxpr(step)(*args), [True, True, False], "cpu")
    looped = candidates.get(Recipe(large_bytes=2**13, room_bytes=2**17, budget_bytes=NEVER))
    matmuls = [op for op in looped._fused.walk() if op.name == "dot_general"]
    assert "chunk" in kinds(looped)
    assert len(matmuls) <= most
    assert_agree(run(looped, *args), jax.jit(step)(*args))
