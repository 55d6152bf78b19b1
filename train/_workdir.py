"""The folder of a run: what it was started with, and whether a command may continue it."""

import contextlib
import dataclasses
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from pydantic import TypeAdapter, ValidationError

from train._checkpoints import Checkpoints
from train._errors import DiskFullError, InputError
from train._files import read_versioned_json, write_json
from train._fingerprint import differ
from train._task import Vocabulary
from train.memory._plan import Plan

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Origin:
    """The content of `config.json`."""

    source: str | None
    """A built-in config's name or a file's path. None for a Config made in Python."""
    data: str | None
    examples: int
    config: dict[str, Any]
    fingerprint: str | None = None


def lasting_path(data: str | Path | None) -> str | None:
    """`--data` as `Origin` records it."""
    if data is None:
        return None
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)


class Workdir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.best = Checkpoints(self.path / "best")

    def origin(self) -> Origin | None:
        """What the run here was started with, or None if the folder is free for a new run."""
        file = self.path / "config.json"
        if file.exists():
            try:
                stored = read_versioned_json(file, _FORMAT_VERSION)
                return TypeAdapter(Origin).validate_python(stored)
            except ValidationError:
                raise InputError(f"{file} is damaged or not snugfit's. Restore it.") from None
        if self.path.is_file() or any(p.name[0] != "." for p in self.path.glob("*")):
            raise InputError(
                f"{self.path} holds something other than a snugfit run. Choose another folder."
            )
        return None

    def trained(self) -> tuple[Origin, int]:
        """The origin and the newest sound checkpoint's step, for commands that need weights."""
        origin, step = self.origin(), self.checkpoints.sound_step()
        if origin is None or step is None:
            raise InputError(f"{self.path} holds no checkpoint. Name the workdir of a trained run.")
        return origin, step

    def refuse_changes(self, now: Origin, defaults: dict[str, Any]) -> None:
        """Lists how `now` differs from the run here. Keys that it lacks count as `defaults`."""
        if (stored := self.origin()) is None:
            return
        before = defaults | stored.config | {"--data": stored.data, "examples": stored.examples}
        after = now.config | {"--data": now.data, "examples": now.examples}
        changes = [
            f"  {key}: {before.get(key)!r} -> {after.get(key)!r}"
            for key in {**before, **after}
            if before.get(key) != after.get(key)
        ]
        if differ(stored.fingerprint, now.fingerprint):
            changes.append("  the training examples are not those that it was trained on")
        if changes:
            advice = "Use another --workdir, or pass --allow_changes to go on with the new values."
            raise InputError("\n".join([f"The run in {self.path} differs:", *changes, advice]))

    def plan(self) -> Plan | None:
        file = self.path / "plan.json"
        if not file.exists():
            return None
        try:
            return Plan.from_json(read_versioned_json(file, _FORMAT_VERSION))
        except ValueError:
            raise InputError(
                f"{file} is damaged. Delete it, and the run is planned anew."
            ) from None

    def vocabulary(self) -> Vocabulary:
        file = self.path / "vocabulary.json"
        stored = read_versioned_json(file, _FORMAT_VERSION) if file.exists() else {}
        return {name: value for name, value in stored.items() if name != "format_version"}

    def summary(self) -> dict[str, Any] | None:
        file = self.path / "summary.json"
        return read_versioned_json(file, _FORMAT_VERSION) if file.exists() else None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder for one writer."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.path / ".lock", blocking=False):
                yield
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Stop it, or choose another --workdir."
            ) from None

    def refuse_if_busy(self) -> None:
        """Spares a second run the wait for its data and its plan."""
        if os.access(self.path / ".lock", os.W_OK):
            with self.locked():
                pass

    @contextlib.contextmanager
    def naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            step = self.checkpoints.latest_step()
            kept = "start again" if step is None else f"resume from step {step}, which is intact"
            raise DiskFullError(
                f"Cannot write to {self.path}: {error.strerror}. Make room there. The same command "
                f"will then {kept}."
            ) from error

    def set_aside_damaged(self) -> None:
        self.best.sound_step(required=False)
        self.best.set_aside_damaged()
        self.checkpoints.set_aside_damaged()

    def begin(self, origin: Origin, plan: Plan, vocabulary: Vocabulary) -> None:
        before, best_step = self.origin(), self.best.latest_step()
        if before and before.data != origin.data and best_step is not None:
            # Scores on other data do not compare, so the contest starts again.
            (self.path / "best").rename(self.path / f"best-at-{best_step}")
        self._write("config.json", dataclasses.asdict(origin))
        if vocabulary:
            self._write("vocabulary.json", dict(vocabulary))
        write_json(self.path / "plan.json", plan.to_json())
        (self.path / "summary.json").unlink(missing_ok=True)

    def finish(self, summary: dict[str, Any]) -> None:
        self._write("summary.json", summary)

    def _write(self, name: str, value: dict[str, Any]) -> None:
        write_json(self.path / name, {"format_version": _FORMAT_VERSION, **value})
