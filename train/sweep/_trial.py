"""One trial: its arguments, its workdir and its state."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train.common._sizes import MIB
from train.sweep._objects import Packed
from train.sweep._settings import RESOURCES, SEED, Settings
from train.sweep._state import STATE_FORMAT, State, Survey, checked
from train.sweep._worker import OUTCOME_FORMAT
from train.workdir._origin import Origin
from train.workdir._workdir import Workdir

RUNTIME_BYTES = 768 * MIB
"""Imports and the compiler, which a process holds beside its planned peak."""
_GPU_LIBRARY_BYTES = 4096 * MIB
"""CUDA's libraries in main memory. This is an estimate."""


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
            "overrides": {key: v for key, v in settings.items() if key not in RESOURCES},
            "workdir": self.workdir,
            "num_processes": 1,  # Even if the sweep runs in a Slurm step of several tasks.
        }
        self._file = file = self.jobs / "state.json"
        self.state = checked(State, STATE_FORMAT.read(file), file) if file.exists() else State()

    @property
    def setting(self) -> Settings:
        """The swept values that it shares with its repeats."""
        return {key: value for key, value in self.values.items() if key != SEED}

    @property
    def survey(self) -> Survey | None:
        return self.state.survey

    @property
    def last_step(self) -> int | None:
        """Where this command wants it to stop, if that is known yet."""
        return self.arguments["steps"] or (self.survey.steps if self.survey else None)

    def note(self, **changes: Any) -> None:
        """Changes the state in memory alone."""
        self.state = checked(State, dataclasses.asdict(self.state) | changes, self._file)

    def update(self, **changes: Any) -> None:
        self.note(**changes)
        STATE_FORMAT.write(self._file, dataclasses.asdict(self.state))

    def outcome(self, folder: Path | None = None) -> dict[str, Any] | None:
        """What the job in `folder`, or else its latest job, has said about it so far."""
        if folder is None:
            if self.state.log is None:
                return None
            folder = (self.root / self.state.log).parent
        file = folder / f"{self.name}.json"
        return OUTCOME_FORMAT.read(file) if file.exists() else None

    def origin(self) -> Origin | None:
        return Workdir(self.workdir).origin()

    def summary(self) -> dict[str, Any] | None:
        return Workdir(self.workdir).summary()

    def step(self) -> int:
        """How far its workdir has got."""
        finished = (self.summary() or {}).get("steps", 0)
        return max(finished, Workdir(self.workdir).checkpoints.latest_step() or 0)

    def stopped_early(self) -> bool:
        return "stopped" in (self.summary() or {})

    def is_complete(self) -> bool:
        """Whether it has been scored at this command's last step or later, or stopped early."""
        summary, last = self.summary() or {}, self.last_step
        return self.stopped_early() or (last is not None and summary.get("steps", 0) >= last)

    def host_bytes(self) -> int:
        """The main memory that its process needs."""
        planned_bytes = self.devices * (self.state.peak_bytes or 0)
        copied_bytes = sum(v.size_bytes for v in self.arguments.values() if isinstance(v, Packed))
        # Offload and checkpoints pass through main memory, and neither exceeds the cards' share.
        library_bytes = 0 if self.state.platform == "cpu" else _GPU_LIBRARY_BYTES
        return RUNTIME_BYTES + library_bytes + copied_bytes + planned_bytes

    def __str__(self) -> str:
        return f"Trial {self.name} ({label(self.values)})"


def label(values: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
