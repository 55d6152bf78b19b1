"""Small functions that several tests of the library share."""

import jax
import jax.numpy as jnp
import numpy as np

MIB = 2**20


def shape(*dimensions):
    return jax.ShapeDtypeStruct(dimensions, jnp.float32)


def pairwise(x):
    """Its one large temporary has a row and a column for each of `x`'s rows."""
    return jnp.sort(x @ x.T)[:, -2].sum()


def points(count=2048):
    return jnp.asarray(np.random.default_rng(0).normal(size=(count, 4)), jnp.float32)


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(one) == jax.typeof(other)
        if jnp.issubdtype(one.dtype, jax.dtypes.prng_key):
            one, other = jax.random.key_data(one), jax.random.key_data(other)
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)
