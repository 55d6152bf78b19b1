import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from train import Data
from train.data._pipeline import batches

DATA = Data(train=range(10), steps=1, augment=lambda index, rng: index + rng.random())


def stream(count, batch_size, seed=0, seen=0):
    return np.concatenate(list(itertools.islice(batches(DATA, batch_size, seed, seen), count)))


def test_each_epoch_is_a_new_order_with_new_random_draws():
    epochs = stream(10, batch_size=3).reshape(3, 10)
    assert (np.sort(epochs.astype(int)) == np.arange(10)).all()
    assert len({tuple(epoch) for epoch in epochs.astype(int)}) == 3
    assert len(set(epochs.ravel() % 1)) == 30
    assert (stream(10, batch_size=3, seed=1) != epochs.ravel()).all()


@given(st.integers(0, 25), st.integers(1, 12))
def test_the_stream_resumes_anywhere_with_any_batch_size(seen, batch_size):
    np.testing.assert_array_equal(
        stream(2, batch_size, seen=seen), stream(50, 1)[seen : seen + 2 * batch_size]
    )
