"""The folder of a run: its files, and whether a command may continue it."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock
from pydantic import TypeAdapter, ValidationError

from snugfit import Plan
from train.common._console import say
from train.common._errors import DiskFullError, InputError, is_disk_full, local_path
from train.common._files import is_partial, make_folder, sync, write_json
from train.common._formats import Format, damaged
from train.task._config import Config
from train.task._config_files import is_file
from train.task._task import Vocabulary
from train.workdir._best import Standing
from train.workdir._checkpoints import Checkpoints
from train.workdir._code import Code
from train.workdir._fingerprint import TrainedOn
from train.workdir._origin import ORIGIN_FORMAT, Origin
from train.workdir._plan_file import PLAN_FORMAT, plan_from, plan_to_json

T = TypeVar("T")

_FORMATS = {
    "config.json": ORIGIN_FORMAT,
    "plan.json": PLAN_FORMAT,
    "vocabulary.json": Format(),
    "trained_on.json": Format(),
    "best.json": Format(),
    "summary.json": Format(),
}


class Workdir:
    def __init__(self, path: Path | str) -> None:
        self.path = local_path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.best = Checkpoints(self.path / "best")

    def origin(self) -> Origin | None:
        """What the run here was started with, or None if the folder is free for a new run."""
        if origin := self._read_as("config.json", Origin):
            return origin
        others = (p for p in self.path.glob("*") if p.name[0] != "." and not is_partial(p))
        if self.path.is_file() or any(others):
            raise InputError(
                f"{self.path} holds something other than a snugfit run. Choose another folder."
            )
        return None

    def trained(self, held: contextlib.ExitStack) -> tuple[Origin, int]:
        """The origin, and the newest sound step. Training keeps that one until `held` closes."""
        origin, step = self.origin(), self.checkpoints.sound_step(held=held)
        if origin is None or step is None:
            raise InputError(f"{self.path} holds no checkpoint. Name the workdir of a trained run.")
        return origin, step

    def refuse_changes(self, now: Origin, config: Config, code: Code) -> None:
        """Lists how a command differs from the run here."""
        if (stored := self.origin()) is None:
            return
        changes = stored.changes(now, config)
        if now.source and self.checkpoints.latest_step() is not None:
            changes += [f"the code of {name} has changed" for name in self.code_changes(code)]
        if changes:
            lines = [f"The run in {self.path} differs:", *(f"  {change}" for change in changes)]
            advice = "Use another --workdir, or pass --allow_changes to go on with the new values."
            raise InputError("\n".join([*lines, advice]))

    def code_changes(self, code: Code) -> list[str]:
        """There are none where the run's own code is not known."""
        stored, origin = Code.stored(self.path / "code"), self.origin()
        built_in = origin and origin.source and not is_file(origin.source)
        return stored.changes(code) if stored.files or built_in else []

    def plan(self) -> Plan | None:
        if (stored := self._read("plan.json")) is None:
            return None
        try:
            return plan_from(stored)
        except ValueError:
            raise InputError(
                f"{self.path / 'plan.json'} is damaged. Delete it, and the run is planned anew."
            ) from None

    def vocabulary(self) -> Vocabulary:
        return self._read("vocabulary.json") or {}

    def trained_on(self) -> TrainedOn:
        return self._read_as("trained_on.json", TrainedOn) or TrainedOn()

    def standing(self, best_step: int | None) -> Standing | None:
        """None unless it is known how the weights of `best_step` score."""
        standing = self._read_as("best.json", Standing)
        return standing if standing and standing.step == best_step else None

    def summary(self) -> dict[str, Any] | None:
        stored = self._read("summary.json")
        return None if stored is None else _FORMATS["summary.json"].stamped(stored)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder for one writer."""
        make_folder(self.path)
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
            if not is_disk_full(error):
                raise
            step = self.checkpoints.latest_step()
            kept = "start again" if step is None else f"resume from step {step}, which is intact"
            raise DiskFullError(
                f"Cannot write to {self.path}: {error.strerror}. Make room there. With "
                f"--workdir={self.path}, the same command will then {kept}."
            ) from error

    def set_aside_damaged(self) -> None:
        self.best.sound_step(required=False)
        self.best.set_aside_damaged()
        self.checkpoints.set_aside_damaged()

    def begin(
        self, origin: Origin, code: Code, plan: Plan, vocabulary: Vocabulary, trained_on: TrainedOn
    ) -> None:
        if before := self.origin():
            step = before.changed_at
            if self._scores_differently(before, origin, code):
                self._restart_contest(before, origin)
                step = self.checkpoints.latest_step() or 0
            origin = dataclasses.replace(origin, changed_at=step)
        self._write("config.json", dataclasses.asdict(origin))
        if origin.source:
            code.save(self.path / "code")
        if vocabulary:
            self._write("vocabulary.json", dict(vocabulary))
        else:
            (self.path / "vocabulary.json").unlink(missing_ok=True)
        self._write("trained_on.json", dataclasses.asdict(trained_on))
        write_json(self.path / "plan.json", plan_to_json(plan))
        (self.path / "summary.json").unlink(missing_ok=True)

    def record(self, standing: Standing) -> None:
        self._write("best.json", dataclasses.asdict(standing))

    def finish(self, summary: dict[str, Any]) -> None:
        self._write("summary.json", summary)

    def _scores_differently(self, before: Origin, now: Origin, code: Code) -> bool:
        """A score competes only with those from the same data, keys and code."""
        if before.has_other_validation(now) or before.config != now.config:
            return True
        return bool(now.source and self.code_changes(code))

    def _restart_contest(self, before: Origin, now: Origin) -> None:
        if (step := self.best.latest_step()) is None:
            return
        if before.has_other_validation(now):
            names = (f"best-at-{step}{f'-{n}' if n else ''}" for n in itertools.count())
            aside = next(self.path / name for name in names if not (self.path / name).exists())
            (self.path / "best").rename(aside)
            sync(self.path)
            say(f"The validation data has changed. The best weights so far are now in {aside}.")
        (self.path / "best.json").unlink(missing_ok=True)

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            return _FORMATS[name].read(self.path / name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _read_as(self, name: str, kind: type[T]) -> T | None:
        if (stored := self._read(name)) is None:
            return None
        try:
            return TypeAdapter(kind).validate_python(stored)
        except ValidationError as error:
            raise damaged(self.path / name, error.errors()[0]["msg"]) from None

    def _write(self, name: str, value: dict[str, Any]) -> None:
        _FORMATS[name].write(self.path / name, value)
