"""Files that appear whole or not at all, and are on the disk once they have appeared."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import re
import shutil
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from train.common._signals import exiting_on_signals

_PARTIAL = re.compile(r"snugfit-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-\d+\.partial")
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_numbers = itertools.count()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write. If nothing is raised, that file then takes the place of `path`."""
    with partial_in(path.parent) as partial:
        try:
            yield partial
            if path.is_file():
                shutil.copymode(path, partial)
            sync(partial)
        except OSError as error:
            if error.filename in (None, str(partial)):
                error.filename = str(path)
            raise
        partial.replace(path)
    sync(path.parent)


@contextlib.contextmanager
def partial_in(folder: Path) -> Iterator[Path]:
    """A free name in `folder` for unfinished work, which is deleted afterwards.

    The name is visible. What a killed process left is deleted by the next one on its machine.
    """
    made = make_folder(folder)
    for name in os.listdir(folder):
        found = _PARTIAL.fullmatch(name)
        if found and found["host"] == _HOST and not psutil.pid_exists(int(found["pid"])):
            _delete(folder / name)
    partial = folder / f"snugfit-{_HOST}-{os.getpid()}-{next(_numbers)}.partial"
    with exiting_on_signals():
        try:
            _delete(partial)  # A killed process may have had this one's number.
            yield partial
        finally:
            _delete(partial)
            with contextlib.suppress(OSError):
                for empty in made:
                    empty.rmdir()


def is_partial(path: Path) -> bool:
    return bool(_PARTIAL.fullmatch(path.name))


def published(path: Path) -> Path:
    """Where a file that lies in an unfinished folder will be once that is finished."""
    return Path(*(part for part in path.parts if not _PARTIAL.fullmatch(part)))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_folder(folder: Path) -> list[Path]:
    """Makes the folder and those above it, safe from a power cut. Gives those that are new."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync(path.parent)
    return missing


def sync(path: Path) -> None:
    """Waits until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
