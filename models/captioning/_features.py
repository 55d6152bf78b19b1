"""A frozen encoder's features, computed once and kept on disk.

A file holds one float32 row for each image, and then the SHA-256 of its name and those rows.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from models._batching import groups
from models.captioning._keys import CaptioningKeys
from models.captioning._programs import Programs
from models.captioning._split import Split
from train import Run
from train.data import Fingerprint, RowFile, replacing

_FORMAT_VERSION = 2
_DIGEST_BYTES = hashlib.sha256().digest_size


def feature_batches(
    config: CaptioningKeys, run: Run, split: Split, indices: Sequence[int], cache: Path | None
) -> Iterator[np.ndarray]:
    """The rows of `Programs.size` images at a time, through the folder `cache` if there is one."""
    programs = Programs(config)
    if cache is None:
        return (programs.encode(run, map(split.image, g)) for g in groups(indices, programs.size))
    rows = cached_features(config, run, split, indices, cache)
    return (rows.read(start, programs.size) for start in range(0, len(rows), programs.size))


def cached_features(
    config: CaptioningKeys, run: Run, split: Split, indices: Sequence[int], folder: Path
) -> RowFile:
    """One row for each index. `folder` keeps the file for the latest images and weights."""
    key = _encoder_fingerprint(config, run)
    for index in indices:
        key.add(split.image_digest(index))
    file, shape = folder / f"features-{_FORMAT_VERSION}-{key}.bin", (config.feature_size,)
    if not _is_sound(file, shape, len(indices)):
        for stale in folder.glob("features-*"):
            stale.unlink()
        digest = hashlib.sha256(file.name.encode())
        with replacing(file) as partial, partial.open("wb") as output:
            for features in feature_batches(config, run, split, indices, None):
                output.write(content := features.tobytes())
                digest.update(content)
            output.write(digest.digest())
    return RowFile.open(file, shape, np.float32, count=len(indices))


def _encoder_fingerprint(config: CaptioningKeys, run: Run) -> Fingerprint:
    """The features of fixed noise stand for the weights and for how the encoder computes.

    The user's own images would not do: a blank one can give the same features under any weights.
    """
    programs, side, rng = Programs(config), config.load_size, np.random.default_rng(0)
    noise = (rng.integers(256, size=(side, side, 3), dtype=np.uint8) for _ in range(programs.size))
    return Fingerprint(f"{side} {config.image_size}", programs.encode(run, noise))


def _is_sound(file: Path, shape: tuple[int], count: int) -> bool:
    size = 4 * shape[0] * count
    if not file.is_file() or file.stat().st_size != size + _DIGEST_BYTES:
        return False
    digest = hashlib.sha256(file.name.encode())
    for block in RowFile.open(file, shape, np.float32, count=count).blocks():
        digest.update(block.tobytes())
    with file.open("rb") as stream:
        stream.seek(size)
        return stream.read() == digest.digest()
