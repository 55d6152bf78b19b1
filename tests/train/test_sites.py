"""Each declared split must really lower compiled memory, on every JAX that we support."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from snugfit.machine import Devices
from tests.support import assert_close, compiled, small_chunks
from train import Sites
from train.task._stream import Stream

WEIGHTS = jax.ShapeDtypeStruct((32, 1024), np.float32)
INPUTS = jax.ShapeDtypeStruct((1024, 32), np.float32)


def layer(w, x):
    return jnp.tanh(x @ w) @ w.T


def mapped(sites, w, x):
    return sites.map("site", lambda rows: layer(w, rows), x)


def summed(sites, w, x):
    return sites.sum("site", lambda rows: layer(w, rows).sum(0), x)


def streamed(sites, w, x):
    total = sites.stream("site", x)
    first = total(lambda rows: layer(w, rows).mean(0) * len(rows) / len(x))
    return total(lambda rows: layer(w, rows + first).sum(0))


@pytest.mark.parametrize("model", [mapped, summed, streamed])
def test_a_split_cuts_the_temporaries_to_under_a_third(model):
    def temporaries(sites):
        gradient = jax.jit(jax.grad(lambda w, x: jnp.square(model(sites, w, x)).sum()))
        executable = gradient.lower(WEIGHTS, INPUTS).compile(Devices.find().compiler_options())
        return executable.memory_analysis().temp_size_in_bytes

    assert temporaries(small_chunks(pieces=10)) < temporaries(small_chunks(2**40)) / 3


@pytest.mark.parametrize("size", [1, 3, 7])
def test_a_stream_takes_integers_unused_results_and_closures(size, monkeypatch):
    monkeypatch.setattr(Stream, "_chunk_size", lambda self, function: min(8, self._cache_bytes))

    def function(sites, table, x, scale):
        total = sites.stream("site", {"x": x, "ids": jnp.arange(len(x)) % 3})
        first, _ = total(lambda c: ((table[c["ids"]] * c["x"]).sum(0), c["ids"].sum()))
        count = total(lambda c: c["ids"].sum())
        return total(lambda c: jnp.tanh(scale * c["x"] @ first).sum()) * count

    rng = np.random.default_rng(0)
    args = [rng.normal(0, 0.5, shape).astype(np.float32) for shape in [(3, 4), (8, 4), ()]]
    chunked, whole = (
        compiled(jax.value_and_grad(functools.partial(function, sites), (0, 1, 2)), *args)
        for sites in (small_chunks(size), Sites())
    )
    assert_close(chunked, whole)


def test_items_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="common first axis"):
        Sites(_pieces=2).sum("site", sum, [np.ones(4), np.ones(6)])
