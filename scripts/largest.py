"""The largest step of each config, which the other scripts measure, and a batch for it."""

from typing import Any

import numpy as np

_FIRST_WORD = 3
_VALUES: dict[str, dict[str, Any]] = {
    "captioning": {"finetune_after": 0},
    "rnnsearch": {"length_buckets": 1},
    "rnnsearch_small": {"length_buckets": 1},
    "transformer": {"length_buckets": 1},
    "transformer_small": {"length_buckets": 1},
}


def largest_step(config: str) -> dict[str, Any]:
    """The config keys that leave that step alone."""
    return _VALUES.get(config, {})


def random_batch(
    shapes: Any, config: object, rng: np.random.Generator, *, padded: bool = False
) -> dict[str, np.ndarray]:
    """Pixels, words or floats. Unless `padded`, sentences are full, so no work can be skipped."""

    def random(shape: Any) -> np.ndarray:
        if shape.dtype == np.uint8:
            return rng.integers(256, size=shape.shape, dtype=np.uint8)
        if shape.dtype != np.int32:
            return rng.random(shape.shape, np.float32)
        tokens = rng.integers(_FIRST_WORD, getattr(config, "vocab_size", 0), shape.shape, np.int32)
        if padded:
            tokens[0, ..., shape.shape[-1] // 2 :] = 0
        return tokens

    return {name: random(shape) for name, shape in shapes.items()}
