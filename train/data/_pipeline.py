"""The stream of training batches, a pure function of the seed and the examples seen so far."""

from collections.abc import Generator
from typing import Any, cast

import grain

from train._task import Batch, Data

_ENDLESS = 2**50
"""More examples than any run sees. Batching Grain's own endless length overflows."""


def batches(
    data: Data, batch_size: int, seed: int, examples_seen: int
) -> Generator[Batch, None, None]:
    """Whole batches without end. Each epoch has its own order and runs on into the next."""
    examples = grain.MapDataset.source(cast(Any, data.train)).seed(seed).shuffle().repeat()
    if data.augment is not None:
        examples = examples.random_map(data.augment)
    # One reader and one batch ahead: that is what `Device.input_bytes` sets aside. Batching comes
    # first, because Grain's prefetching looks through its whole buffer for every item.
    stream = examples[examples_seen:_ENDLESS].batch(batch_size, batch_fn=data.collate)
    iterator = iter(
        stream.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=1))
    )
    try:
        yield from iterator
    finally:
        iterator.close()
