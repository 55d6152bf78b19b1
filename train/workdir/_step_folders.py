"""Folders named by their step, each of which appears whole or not at all, and can be verified."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from train.common._files import file_digest, make_folder, sync
from train.common._formats import Format
from train.runtime._processes import by_leader, is_leader

_CHECKSUMS, _CHECKSUMS_FORMAT = "checksums.json", Format()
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
        by_leader(self._prepare)
        try:
            yield partial
            by_leader(lambda: self._commit(partial, step, keep))
        finally:
            if is_leader():
                self._sweep()

    @contextlib.contextmanager
    def holding(self, step: int) -> Iterator[None]:
        """Keeps `adding`, in any process, from retiring this step. It needs no right to write."""
        with _locked(self[step] / _CHECKSUMS, os.O_RDONLY, fcntl.LOCK_SH):
            yield

    def verify(self, step: int) -> None:
        """Raises ValueError for a file that is missing or has changed."""
        folder = self[step]
        if not (folder / _CHECKSUMS).is_file():
            raise ValueError(f"{_CHECKSUMS} is missing")
        for name, digest in _CHECKSUMS_FORMAT.read(folder / _CHECKSUMS)["sha256"].items():
            if not (folder / name).is_file():
                raise ValueError(f"{name} is missing")
            if file_digest(folder / name) != digest:
                raise ValueError(f"{name} does not match its checksum")

    def digest(self, step: int) -> str:
        """Of the whole folder, once that is verified."""
        return file_digest(self[step] / _CHECKSUMS)[:16]

    def set_aside(self, step: int) -> None:
        """Keeps the folder under a name that is no step's."""
        names = (f"{step}.damaged{f'-{n}' if n else ''}" for n in itertools.count())
        self[step].rename(next(self._path / n for n in names if not (self._path / n).exists()))

    def _prepare(self) -> None:
        make_folder(self._path)
        self._sweep()

    def _commit(self, partial: Path, step: int, keep: int) -> None:
        paths = sorted(partial.rglob("*"))
        for path in paths:  # Orbax leaves its own small files to the page cache.
            sync(path)
        digests = {p.relative_to(partial).as_posix(): file_digest(p) for p in paths if p.is_file()}
        _CHECKSUMS_FORMAT.write(partial / _CHECKSUMS, {"sha256": digests})
        if self[step].exists():
            self._remove(step)
        partial.rename(self[step])
        sync(self._path)
        steps = self.steps()
        for later in steps[: steps.index(step)]:
            self._remove(later)
        for older in steps[steps.index(step) + keep :]:
            # One that a reader holds is left to a later save.
            lock = _locked(self[older] / _CHECKSUMS, os.O_RDWR, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with contextlib.suppress(BlockingIOError), lock:
                self._remove(older)

    def _remove(self, step: int) -> None:
        """It is renamed first, so that a kill leaves no half of it under its step."""
        self[step].rename(self._path / f"{step}.removed")

    def _sweep(self) -> None:
        for pattern in _LEFTOVERS:
            for leftover in self._path.glob(pattern):
                shutil.rmtree(leftover, ignore_errors=True)


@contextlib.contextmanager
def _locked(file: Path, mode: int, operation: int) -> Iterator[None]:
    """Goes on without the lock if the file is gone, or if its file system has no locks."""
    with contextlib.ExitStack() as opened:
        try:
            descriptor = os.open(file, mode | os.O_NONBLOCK)
            opened.callback(os.close, descriptor)
            fcntl.flock(descriptor, operation)
        except BlockingIOError:
            raise
        except OSError:
            pass
        yield
