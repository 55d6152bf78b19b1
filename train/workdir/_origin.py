"""What a run was started with, as `config.json` has it, and how a later command differs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.common._formats import Format
from train.task._config import CONFIG_VERSION, Config, keys_of, stored_values
from train.task._examples import IN_PYTHON, is_in_python
from train.workdir._fingerprint import agree, differ

UNRECORDED = "unrecorded"


def _record_defaults_and_donor(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"config_version": 1, "init_from": UNRECORDED}


def _record_flags_and_changes(stored: dict[str, Any]) -> dict[str, Any]:
    return stored | {"flags": {}, "changed_at": 0}


ORIGIN_FORMAT = Format(_record_defaults_and_donor, _record_flags_and_changes)


@dataclass(frozen=True)
class Flags:
    """Those of the last command, for one that names only the workdir."""

    steps: int | None = None
    memory_limit: str | int | None = None
    devices: int | None = None
    skip_bad: bool = False


@dataclass(frozen=True)
class Origin:
    source: str | None
    """A built-in config's name or a file's path. None for a Config made in Python."""
    data: str | None
    examples: int
    config: dict[str, Any]
    fingerprint: str | None = None
    validation_fingerprint: str | None = None
    data_from_workdir: str | None = None
    """The way from the workdir to the data, which holds when both are moved together."""
    config_version: int = CONFIG_VERSION
    """That of the release which began the run, and whose defaults it keeps."""
    init_from: str | None = None
    """A digest of the weights that the run began with, unless they were new."""
    init_from_name: str | None = None
    flags: Flags = Flags()
    changed_at: int = 0
    """The step at which the keys, the code or the validation data last changed."""

    def data_places(self, workdir: Path) -> list[str]:
        """Where the data may be now: beside the workdir as it was, or where it was."""
        places = [] if self.data is None else [self.data]
        if self.data_from_workdir is not None:
            places.insert(0, str((workdir.resolve() / self.data_from_workdir).resolve()))
        return [place for place in dict.fromkeys(places) if os.path.exists(place)] or places[-1:]

    def changes(self, now: "Origin", config: Config) -> list[str]:
        """A line for each difference that makes `now` another experiment."""
        before = stored_values(config, self.config, self.config_version) | self._facts()
        after = now.config | now._facts()
        same_data = agree(self.fingerprint, now.fingerprint)
        lines = [
            f"{key}: {before.get(key)!r} -> {after.get(key)!r}"
            for key in {**before, **after}
            if before.get(key) != after.get(key)
            and not (same_data and key in ("--data", *keys_of(config, "data_keys")))
        ]
        if differ(self.fingerprint, now.fingerprint):
            cause = "they have changed" + ", or an earlier release misread them" * (
                self.config_version == 1
            )
            lines.append(f"the training examples are not those that it was trained on: {cause}")
        return lines

    def has_other_validation(self, now: "Origin") -> bool:
        if self.validation_fingerprint and now.validation_fingerprint:
            return differ(self.validation_fingerprint, now.validation_fingerprint)
        return self.data != now.data and not agree(self.fingerprint, now.fingerprint)

    def _facts(self) -> dict[str, Any]:
        return {"--data": self.data, "examples": self.examples}


def lasting_path(data: Any) -> str | None:
    """`--data` as `Origin` records it."""
    if data is None:
        return None
    if is_in_python(data):
        return IN_PYTHON
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)


def way_to(data: Any, workdir: Path) -> str | None:
    if data is None or is_in_python(data) or not (path := Path(data).expanduser()).exists():
        return None
    return os.path.relpath(path.resolve(), workdir.resolve())
