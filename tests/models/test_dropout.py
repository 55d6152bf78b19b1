import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models._dropout import dropout


@settings(max_examples=8)
@given(st.integers(0, 2**31 - 1), st.floats(0.01, 0.99), st.integers(0, 99))
def test_its_masks_are_those_of_jax(seed, rate, layer):
    keys, ones = jax.random.split(jax.random.key(seed), 3), np.ones((3, 50, 41), np.float32)
    kept = [jax.random.bernoulli(jax.random.fold_in(k, layer), 1 - rate, (50, 41)) for k in keys]
    np.testing.assert_allclose(dropout(ones, rate, keys, layer), np.divide(kept, 1 - rate), 1e-6)
