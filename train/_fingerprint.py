"""A digest of the training data, by which a resumed run notices that it has changed."""

import hashlib

import jax
import numpy as np

from train._errors import InputError
from train._task import Data, Examples

_SAMPLED = 100


def fingerprint(data: Data) -> str | None:
    """`METHOD:DIGEST`, or None for examples that differ each time that they are read."""
    if data.fingerprint is not None:
        return f"task:{data.fingerprint}"
    try:
        first, second = _sample_digest(data.train), _sample_digest(data.train)
    except InputError:  # Training names the file when it gets there.
        return None
    return f"sample:{first}" if first == second else None


def differ(before: str | None, now: str | None) -> bool:
    """Digests by different methods say nothing about each other."""
    if before is None or now is None:
        return False
    return before.partition(":")[0] == now.partition(":")[0] and before != now


def _sample_digest(examples: Examples) -> str:
    digest, count = hashlib.sha256(), min(_SAMPLED, len(examples))
    for index in np.linspace(0, len(examples) - 1, count).round().astype(int).tolist():
        for leaf in jax.tree.leaves(examples[index]):
            if isinstance(leaf, str | bytes | int | float):
                digest.update(ascii(leaf).encode())
            elif hasattr(leaf, "__array__") and not (values := np.asarray(leaf)).dtype.hasobject:
                digest.update(values.tobytes())
    return digest.hexdigest()[:16]
