"""A frozen encoder's features, computed once and kept on disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from models._batching import groups
from models.captioning._examples import Split
from models.captioning._programs import Programs
from train import Run
from train.data import RowFile

_FORMAT_VERSION = 1


def cached_features(
    programs: Programs, run: Run, split: Split, indices: Sequence[int], folder: Path
) -> RowFile:
    """One float32 row for each index. `folder` keeps the file for the latest images and weights."""
    batches = (programs.encode(run, map(split.image, g)) for g in groups(indices, programs.size))
    # The first images' features stand for the weights and for every setting that shapes them.
    first = next(batches)
    key = hashlib.sha256(f"{split.fingerprint()} {len(indices)}".encode() + first.tobytes())
    file = folder / f"features-{_FORMAT_VERSION}-{key.hexdigest()[:32]}.bin"
    if not file.exists() or file.stat().st_size != len(indices) * first[0].nbytes:
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob("features-*"):
            stale.unlink()
        partial = file.with_suffix(".partial")
        with partial.open("wb") as output:
            output.write(first.tobytes())
            output.writelines(features.tobytes() for features in batches)
        partial.replace(file)
    return RowFile.open(file, first.shape[1:], np.float32, count=len(indices))
