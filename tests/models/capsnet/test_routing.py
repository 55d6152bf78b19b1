import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from models.capsnet import route, squash
from snugfit.machine import Devices
from tests.models.capsnet import oracle
from tests.support import assert_close, compiled
from train.task._stream import Stream


def chunks_of(size):
    def chunk_size(stream, function):
        return min(size or stream.length, stream.length)

    return mock.patch.object(Stream, "_chunk_size", chunk_size)


def routed(chunk, cotangent, inputs, weights, bias, **options):
    """The outputs, and the gradients of their product with `cotangent`."""
    function = functools.partial(route, **options)
    with chunks_of(chunk):
        outputs, pull_back = jax.vjp(lambda u, w, b: function(u, w, bias=b), inputs, weights, bias)
    return outputs, pull_back(cotangent)


@settings(max_examples=2)
@given(
    count=st.integers(2, 14), chunk=st.integers(1, 9), rounds=st.integers(1, 4), leaky=st.booleans()
)
@example(12, 4, 3, False)
@example(13, 5, 3, True)  # The chunk does not divide the count.
def test_any_chunk_size_matches_the_oracle_and_the_unchunked_gradients(count, chunk, rounds, leaky):
    rng = np.random.default_rng(count)
    shapes = [(2, 3, 5), (2, count, 4), (count, 3, 5, 4), (3, 5)]
    cotangent, *args = (rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes)
    chunked, whole = (
        compiled(functools.partial(routed, size, rounds=rounds, leaky=leaky), cotangent, *args)
        for size in (chunk, None)
    )
    assert_close(chunked, whole)

    def expected(inputs, weights, bias):
        return oracle.route(inputs, weights, rounds, bias, leaky)

    assert_close(chunked[0], expected(*args), 1e-5)
    # The oracle's slope along one direction: a gradient stopped in any round would differ.
    direction = [rng.normal(size=x.shape) for x in args]
    ahead, behind = (
        expected(*(x + step * d for x, d in zip(args, direction, strict=True)))
        for step in (1e-6, -1e-6)
    )
    slope = sum((g * d).sum() for g, d in zip(chunked[1], direction, strict=True))
    assert slope == pytest.approx(((ahead - behind) * cotangent).sum() / 2e-6, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("scale", [0, 1e-25])
def test_zero_inputs_give_zero_outputs_and_finite_gradients(scale):
    args = np.ones((2, 3, 5), "f"), np.full((2, 6, 4), scale, "f"), np.ones((6, 3, 5, 4), "f"), None
    outputs, gradients = compiled(functools.partial(routed, 4), *args)
    assert not outputs.any()
    assert all(np.isfinite(g).all() for g in jax.tree.leaves(gradients))
    assert not jax.jacobian(squash)(jnp.full(3, scale, jnp.float32)).any()


def test_temporaries_stay_flat_when_the_inputs_grow_tenfold():
    def temporaries(count, chunk):
        """XLA counts the inputs, the weights and their gradients apart from these."""

        def loss(inputs, weights):
            with chunks_of(chunk):
                return route(inputs, weights).sum()

        shapes = [jax.ShapeDtypeStruct(s, "f") for s in [(128, count, 8), (count, 10, 16, 8)]]
        gradient = jax.jit(jax.grad(loss, (0, 1))).lower(*shapes)
        executable = gradient.compile(Devices.find().compiler_options())
        return executable.memory_analysis().temp_size_in_bytes

    few, many = temporaries(1152, 24), temporaries(11520, 24)
    assert many < 1.05 * few
    assert temporaries(1152, None) > 20 * few
