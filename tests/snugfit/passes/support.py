"""Forcing a recipe on a function, and comparing the result with `jax.jit`'s."""

import jax
import jax.numpy as jnp
import numpy as np

from snugfit._search._candidates import Candidates
from snugfit._search._recipe import Recipe
from snugfit._xla._platform import compiler_options

NEVER = 2**50
CHUNKED = Recipe(large_bytes=512, room_bytes=4096, budget_bytes=NEVER, slowdown=100)
RECOMPUTED = Recipe(large_bytes=NEVER, room_bytes=NEVER, budget_bytes=0)
TIGHTEST = Recipe(large_bytes=128, room_bytes=256, budget_bytes=0, slowdown=100)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def candidates_of(function, *args):
    jaxpr = jax.make_jaxpr(function)(*args)
    return Candidates(jaxpr, [False] * len(jaxpr.in_avals), "cpu")


def compiled(candidate, *args):
    return jax.jit(candidate.run).lower(*jax.tree.leaves(args)).compile(compiler_options("cpu"))


def run(candidate, *args):
    return compiled(candidate, *args)(*jax.tree.leaves(args))


def forced(recipe, function, *args, tolerance=1e-5):
    """The candidate of that recipe, once it has given the results of `jax.jit`."""
    candidate = candidates_of(function, *args).get(recipe)
    assert_agree(run(candidate, *args), jax.jit(function)(*args), tolerance)
    return candidate


def kinds(candidate):
    return {lever.kind for lever in candidate.levers}


def assert_agree(found, expected, tolerance=1e-5, floor=1e-6):
    """Each array to a share of its norm. Integers, and values that are not finite, exactly."""
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        if not jnp.issubdtype(one.dtype, jnp.inexact):
            np.testing.assert_array_equal(one, other)
            continue
        one, other = np.asarray(one, complex), np.asarray(other, complex)
        finite = np.isfinite(other)
        np.testing.assert_array_equal(one[~finite].real, other[~finite].real)
        error = np.linalg.norm(one[finite] - other[finite])
        assert error <= tolerance * np.linalg.norm(other[finite]) + floor
