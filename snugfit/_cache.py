"""What planning keeps on disk. Whatever goes wrong here costs only time.

An entry is a file named by the digest of its key. Its first line is a checksum of that name and of
the rest, so a file that is cut short, changed or renamed reads as absent.
"""

import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from snugfit._cache_folder import cache_folder
from snugfit._digest import digest
from snugfit._sizes import GIB

_FORMAT_VERSION = 1
MAX_BYTES, _MAX_ENTRIES = 2 * GIB, 5000
"""Beyond either, the entries that have gone unused for longest are deleted."""


def read(key: Any) -> bytes | None:
    """`key` is any value whose `repr` is the same in every process."""
    path = _path(key)
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(path, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write(key: Any, content: bytes) -> None:
    if len(content) > MAX_BYTES // 2:
        return
    path = _path(key)
    with contextlib.suppress(OSError):
        # Executables are machine code, so no other user may put one here.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([_checksum(path, content), b"\n", content])
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _evict(path.parent)


def read_json(key: Any) -> Any:
    content = read(key)
    return None if content is None else json.loads(content)


def write_json(key: Any, value: Any) -> None:
    write(key, json.dumps(value).encode())


def _path(key: Any) -> Path:
    return cache_folder() / f"plans-{_FORMAT_VERSION}" / digest(repr(key))


def _checksum(path: Path, content: bytes) -> bytes:
    return digest(path.name + digest(content)).encode()


def _evict(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):  # Another process may be deleting it too.
            entries.append((path.stat(), path))
    kept_bytes = 0
    entries.sort(key=lambda entry: -entry[0].st_mtime_ns)
    for count, (status, path) in enumerate(entries, start=1):
        kept_bytes += status.st_size
        if kept_bytes > MAX_BYTES or count > _MAX_ENTRIES:
            path.unlink(missing_ok=True)
