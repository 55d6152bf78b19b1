"""One trial, and what the sweep remembers of it in `jobs/NAME/state.json`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from train._errors import InputError
from train._files import read_versioned_json, write_json
from train._sizes import MIB
from train.sweep._settings import RESOURCES, Settings
from train.sweep._worker import FORMAT_VERSION

RUNTIME_BYTES = 768 * MIB
"""Imports and the compiler, which a process holds beside its planned peak."""

T = TypeVar("T")


def read(file: Path, kind: type[T]) -> T:
    try:
        return TypeAdapter(kind).validate_python(read_versioned_json(file, FORMAT_VERSION))
    except ValidationError:
        raise InputError(f"{file} is damaged or not snugfit's. Restore it.") from None


def write(file: Path, value: Any) -> None:
    write_json(file, {"format_version": FORMAT_VERSION, **dataclasses.asdict(value)})


@dataclass(frozen=True)
class State:
    status: Literal[
        "pending", "planned", "does_not_fit", "running", "finished", "failed", "interrupted"
    ] = "pending"
    error: str | None = None
    bad_input: bool = False
    platform: str | None = None
    visible_devices: int = 1
    parameters: int | None = None
    limit_bytes: int | None = None
    peak_bytes: int | None = None
    unplanned_peak_bytes: int | None = None
    min_bytes: int | None = None
    seconds: float | None = None
    log: str | None = None
    """Relative to the sweep's folder. The job writes its outcome beside it."""
    slurm_job: str | None = None
    goal: dict[str, Any] | None = None
    """What decided the last step when the job was launched."""


class Trial:
    def __init__(
        self, root: Path, name: str, values: Settings, settings: Settings, flags: Mapping[str, Any]
    ) -> None:
        self.root, self.name, self.values = root, name, values
        self.workdir, self.jobs = root / "trials" / name, root / "jobs" / name
        self.devices: int = settings["devices"] or 1
        self.arguments: dict[str, Any] = {
            **flags,
            **{key: settings[key] for key in RESOURCES if settings[key] is not None},
            # Every key is passed, so that editing the config file does not change a waiting trial.
            "overrides": {key: v for key, v in settings.items() if key not in RESOURCES},
            "workdir": self.workdir,
        }
        self.goal = {key: self.arguments[key] for key in ("overrides", "data", "steps")}
        self._file = self.jobs / "state.json"
        self.state = read(self._file, State) if self._file.exists() else State()

    def update(self, **changes: Any) -> None:
        self.state = dataclasses.replace(self.state, **changes)
        write(self._file, self.state)

    def outcome(self) -> dict[str, Any] | None:
        """What its latest job has said about it so far."""
        file = (self.root / (self.state.log or "")).with_name(f"{self.name}.json")
        if self.state.log is None or not file.exists():
            return None
        outcome = read_versioned_json(file, FORMAT_VERSION)
        return {key: value for key, value in outcome.items() if hasattr(self.state, key)}

    def summary(self) -> dict[str, Any] | None:
        file = self.workdir / "summary.json"
        return read_versioned_json(file, FORMAT_VERSION) if file.exists() else None

    def is_complete(self) -> bool:
        """Whether it has reached the step that this command asks for."""
        if (summary := self.summary()) is None:
            return False
        if self.arguments["steps"] is not None:
            return bool(summary.get("steps", 0) >= self.arguments["steps"])
        return self.state.status == "finished" and self.state.goal == self.goal

    def host_bytes(self) -> int:
        """The main memory that its process needs."""
        on_host = self.state.platform == "cpu"
        return RUNTIME_BYTES + on_host * self.devices * (self.state.peak_bytes or 0)

    def __str__(self) -> str:
        values = ", ".join(f"{key}={value}" for key, value in self.values.items())
        return f"Trial {self.name} ({values})"
