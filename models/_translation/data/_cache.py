"""Keeps stores between runs, within a size."""

import contextlib
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from models._translation.data._store import Store, StoreWriter
from train import InputError
from train.data import cache_folder

_FORMAT_VERSION = 4
"""Raise it whenever the same files and settings would give another store."""
_MAX_BYTES = 4 * 2**30
_IN_USE_SECONDS = 3600

Fill = Callable[[StoreWriter], Any]
"""Adds the records, and returns the summary."""


def cached_store(key: Any, fill: Fill) -> Store:
    """The store for the JSON value `key`, which is built if it is missing or damaged."""
    folder = cache_folder() / "parallel-text"
    path = folder / hashlib.sha256(json.dumps([_FORMAT_VERSION, key]).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        os.utime(path)
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        return Store(file, path.name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", dir=folder)
    except OSError:  # Without a cache, opening is only slower.
        return temporary_store(fill)
    try:
        store = _build(lambda: open(descriptor, "w+b"), fill, path.name)  # noqa: SIM115
        with contextlib.suppress(OSError):
            os.replace(partial, path)
            _evict(folder)
        return store
    finally:
        Path(partial).unlink(missing_ok=True)


def temporary_store(fill: Fill) -> Store:
    return _build(tempfile.TemporaryFile, fill, "")


def _build(open_file: Callable[[], IO[bytes]], fill: Fill, name: str) -> Store:
    try:
        with open_file() as file, contextlib.closing(StoreWriter(file)) as writer:
            writer.finish(fill(writer), name)
            return Store(file, name)
    except OSError as error:
        raise InputError(
            f"The tokenised corpus cannot be written: {error.strerror}. Free some space in "
            f"{cache_folder()} and TMPDIR, or point SNUGFIT_CACHE and TMPDIR at another disk."
        ) from None


def _evict(folder: Path) -> None:
    """Deletes the least recently opened stores. A run that has one mapped keeps reading it."""
    total_bytes = 0
    files = [(path.stat(), path) for path in folder.iterdir()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total_bytes += status.st_size
        idle = time.time() - status.st_mtime > _IN_USE_SECONDS
        if idle and (total_bytes > _MAX_BYTES or path.suffix == ".partial"):
            path.unlink(missing_ok=True)
