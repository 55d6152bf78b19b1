import dataclasses
import itertools

import grain
import numpy as np
import pytest
from hypothesis import given, settings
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


@settings(max_examples=10)
@given(st.integers(0, 25), st.integers(1, 12))
def test_the_stream_resumes_anywhere_with_any_batch_size(seen, batch_size):
    np.testing.assert_array_equal(
        stream(2, batch_size, seen=seen), stream(50, 1)[seen : seen + 2 * batch_size]
    )


@pytest.mark.parametrize("seen_batches", [3, 8])
def test_sorted_pools_keep_their_examples_group_like_ones_and_resume(seen_batches):
    def pooled(count, seen=0):
        data = dataclasses.replace(DATA, sort_key=float, sorted_batches=4)
        return np.stack(list(itertools.islice(batches(data, 3, 0, seen), count)))

    pools, plain = pooled(16).reshape(4, 4, 3), stream(16, 3).reshape(4, 12)
    for pool, examples in zip(pools, plain, strict=True):
        np.testing.assert_array_equal(pool[pool[:, 0].argsort()].ravel(), np.sort(examples))
    assert len({tuple(pool[:, 0].argsort()) for pool in pools}) > 1
    np.testing.assert_array_equal(pooled(2, 3 * seen_batches), pooled(16)[seen_batches:][:2])


def test_order_and_draws_are_those_of_grains_own_shuffle():
    plain = grain.MapDataset.source(DATA.train).seed(5).shuffle().repeat().random_map(DATA.augment)
    np.testing.assert_array_equal(stream(30, 1, seed=5), [plain[n] for n in range(30)])


def test_no_example_is_missed_at_a_length_that_grain_shuffles_short():
    count = 4**8 + 1
    epoch = next(batches(Data(train=range(count), steps=1, collate=list), count, 0, count))
    assert sorted(epoch) == list(range(count))
