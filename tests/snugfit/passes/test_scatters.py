import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from snugfit._graph._evaluate import evaluate
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._prune import prune
from snugfit._passes._scatters import merge_scatters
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
