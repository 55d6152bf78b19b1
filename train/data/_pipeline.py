"""The stream of training batches, a pure function of the seed and the examples seen so far."""

import functools
from collections.abc import Generator
from typing import Any, cast

import grain
import numpy as np

from train.task._batches import stack
from train.task._task import Batch, Data

_ENDLESS = 2**50
"""More examples than any run sees. Batching Grain's own endless length overflows."""


class _Shuffled(grain.MapDataset):
    """Grain's shuffle, mended for lengths of 4^k + 1 from 65,537 on (seen in Grain 0.2.19).

    There it gives an epoch's first example again in the last place, and never the last example.
    """

    def __init__(self, examples: Any, seed: int) -> None:
        super().__init__(examples)
        self._order = grain.MapDataset.range(len(examples)).seed(seed).shuffle()
        self._last = len(examples) - 1
        self._misses_last = self._last > 0 and self._order[0] == self._order[self._last]

    def __len__(self) -> int:
        return self._last + 1

    def __getitem__(self, index: Any) -> Any:
        missed = self._misses_last and index % len(self) == self._last
        return self._parent[self._last if missed else self._order[index]]


class _Sorted:
    """Each pool of batches sorted by the data's key, cut into batches again, and these shuffled."""

    def __init__(self, examples: Any, data: Data, batch_size: int, seed: int) -> None:
        self._size = data.sorted_batches * batch_size

        @functools.lru_cache(maxsize=1)
        def pool(number: int) -> list[Any]:
            places = range(number * self._size, (number + 1) * self._size)
            ordered = sorted((examples[place] for place in places), key=data.sort_key)
            order = np.random.default_rng([seed, number]).permutation(data.sorted_batches)
            return [x for at in order * batch_size for x in ordered[at : at + batch_size]]

        self._pool = pool

    def __len__(self) -> int:
        return _ENDLESS

    def __getitem__(self, index: int) -> Any:
        number, place = divmod(index, self._size)
        return self._pool(number)[place]


class _Share:
    """The same rows of every batch. It comes after the augmentation, whose draws go by place."""

    def __init__(self, examples: Any, batch_size: int, rows: range) -> None:
        self._examples, self._batch_size, self._rows = examples, batch_size, rows

    def __len__(self) -> int:
        return len(self._examples) // self._batch_size * len(self._rows)

    def __getitem__(self, index: int) -> Any:
        number, place = divmod(index, len(self._rows))
        return self._examples[number * self._batch_size + self._rows[place]]


def batches(
    data: Data, batch_size: int, seed: int, examples_seen: int, rows: range | None = None
) -> Generator[Batch, None, None]:
    """Batches without end. Each epoch has its own order and runs on into the next.

    With `rows`, only those examples of each batch are read.
    """
    examples = _Shuffled(grain.MapDataset.source(cast(Any, data.train)).seed(seed), seed).repeat()
    if data.augment is not None:
        examples = examples.random_map(data.augment)
    if data.sort_key is not None:
        examples = grain.MapDataset.source(cast(Any, _Sorted(examples, data, batch_size, seed)))
    examples = examples[examples_seen:_ENDLESS]
    if rows is not None:
        share = _Share(examples, batch_size, rows)
        examples, batch_size = grain.MapDataset.source(cast(Any, share)), len(rows)
    # One reader and one batch ahead: that is what `Device.input_bytes` sets aside. Batching comes
    # first, because Grain's prefetching looks through its whole buffer for every item.
    stream = examples.batch(batch_size, batch_fn=data.collate or stack)
    iterator = iter(
        stream.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=1))
    )
    try:
        yield from iterator
    finally:
        iterator.close()
