"""Folders named by their step, each of which appears whole or not at all, and can be verified."""

import contextlib
import hashlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from train._files import read_versioned_json, write_json
from train._processes import by_leader, is_leader

_CHECKSUMS, _FORMAT_VERSION = "checksums.json", 1
_LEFTOVERS = ("*.partial", "*.removed", "*.orbax-checkpoint-tmp*")


class StepFolders:
    """Every process calls `adding`. Only the leader renames or removes anything."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()

    def __getitem__(self, step: int) -> Path:
        return self._path / str(step)

    def steps(self) -> list[int]:
        """The newest first."""
        names = (path.name for path in self._path.glob("*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    @contextlib.contextmanager
    def adding(self, step: int, keep: int) -> Iterator[Path]:
        """Gives a path to fill. Older steps go only once that has become the folder of `step`."""
        partial = self._path / f"{step}.partial"
        by_leader(self._sweep)
        try:
            yield partial
            by_leader(lambda: self._commit(partial, step, keep))
        finally:
            if is_leader():
                self._sweep()

    def verify(self, step: int) -> bool:
        """Raises ValueError for a file that has changed. False if the folder has no checksums."""
        folder = self[step]
        if not (folder / _CHECKSUMS).exists():
            return False
        stored = read_versioned_json(folder / _CHECKSUMS, _FORMAT_VERSION)
        for name, digest in stored["sha256"].items():
            if not (folder / name).is_file():
                raise ValueError(f"{name} is missing")
            if _digest(folder / name) != digest:
                raise ValueError(f"{name} does not match its checksum")
        return True

    def set_aside(self, step: int) -> None:
        """Keeps the folder under a name that is no step's."""
        names = (f"{step}.damaged{f'-{n}' if n else ''}" for n in itertools.count())
        self[step].rename(next(self._path / n for n in names if not (self._path / n).exists()))

    def _commit(self, partial: Path, step: int, keep: int) -> None:
        files = sorted(path for path in partial.rglob("*") if path.is_file())
        digests = {path.relative_to(partial).as_posix(): _digest(path) for path in files}
        write_json(partial / _CHECKSUMS, {"format_version": _FORMAT_VERSION, "sha256": digests})
        if self[step].exists():
            self._remove(step)
        partial.rename(self[step])
        kept = [other for other in self.steps() if other <= step][:keep]
        for other in set(self.steps()).difference(kept):
            self._remove(other)

    def _remove(self, step: int) -> None:
        """It is renamed first, so that a kill leaves no half of it under its step."""
        self[step].rename(self._path / f"{step}.removed")

    def _sweep(self) -> None:
        for pattern in _LEFTOVERS:
            for leftover in self._path.glob(pattern):
                shutil.rmtree(leftover, ignore_errors=True)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
