"""A function's digest must change with anything that changes its results."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._trace_digest import trace_digest

X = np.ones((3, 3), np.float32)


def digest_of(function, x=X):
    return trace_digest(jax.make_jaxpr(function)(x))


def variants():
    long = np.zeros(5000, np.float32)
    return [
        lambda x: x + 1,
        lambda x: x + np.nextafter(np.float32(1), 2, dtype=np.float32),
        lambda x: x * 0.0,
        lambda x: x * -0.0,
        lambda x: x - x.T,
        lambda x: x.T - x,
        lambda x: x.sum(0),
        lambda x: x.sum(1),
        lambda x: (x, x + 1),
        lambda x: (x + 1, x),
        lambda x: x.sum() + long,
        lambda x: x.sum() + np.where(np.arange(5000) == 2500, 1, long),
        lambda x: jax.jit(lambda x: x + np.arange(3.0))(x),
        lambda x: jax.jit(lambda x: x + np.arange(1.0, 4))(x),
        lambda x: lax.map(jax.nn.relu, x),
        lambda x: lax.map(jax.nn.relu6, x),
        lambda x: lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
        lambda x: lax.cond(x[0, 0] > 0, jnp.sin, jnp.exp, x),
        lambda x: x.at[0].add(x[1]),
        lambda x: x.at[0].max(x[1]),
        lambda x: jnp.dot(x, x),
        lambda x: jnp.dot(x, x, precision="highest"),
        lambda x: x + jax.random.normal(jax.random.key(0)),
        lambda x: x + jax.random.normal(jax.random.key(1)),
        *(lambda x, key=key: x + jax.random.normal(key) for key in map(jax.random.key, (0, 1))),
    ]


def test_functions_differ_and_each_equals_itself():
    digests = [*map(digest_of, variants())]
    assert digests == [*map(digest_of, variants())]
    assert None not in digests
    assert len(set(digests)) == len(digests)
    assert digest_of(jnp.sin) != digest_of(jnp.sin, X.astype(np.float16))


def test_there_is_none_for_what_a_jaxpr_does_not_say():
    primitive = jax.extend.core.Primitive("from_another_library")
    primitive.def_abstract_eval(lambda x: x)
    assert digest_of(jax.jit(primitive.bind)) is None
    assert digest_of(lambda x: jax.pure_callback(np.sin, x, x)) is None
    assert digest_of(lambda x: jax.random.normal(jax.random.key(0, impl="rbg"))) is None
