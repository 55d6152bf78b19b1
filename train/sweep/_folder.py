"""The folder of a sweep: what it was started with, and which trial has which number."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from train._errors import InputError
from train.sweep._settings import RESOURCES, Settings, identity
from train.sweep._trial import read, write


@dataclass(frozen=True)
class Register:
    """The content of `sweep.json`."""

    base: dict[str, Any]
    """The settings that all trials share."""
    trials: list[dict[str, Any]]
    """In the order of their numbers: each one's value of every key that was ever swept here."""


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Holds the folder for one sweep."""
    if placeholder := re.search(r"%[\w%]", str(root)):
        raise InputError(
            f"submitit and Slurm read {placeholder[0]} in {root} as a placeholder. "
            "Choose another --workdir."
        )
    occupied = root.is_file() or any(path.name[0] != "." for path in root.glob("*"))
    if occupied and not (root / "sweep.json").exists():
        raise InputError(f"{root} holds something other than a sweep. Choose another --workdir.")
    root.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(root / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another sweep is using {root}. Stop it, or choose another --workdir."
        ) from None
    try:
        yield
    finally:
        lock.release()


def enrol(
    root: Path,
    swept: Sequence[str],
    wanted: Sequence[Settings],
    *,
    sources: Mapping[str, Any],
    defaults: Mapping[str, Any],
    allow_changes: bool,
) -> dict[str, Settings]:
    """Names the `wanted` trials, once each. One that an earlier command had keeps its name.

    `sources` are the flags that must stay the same. Keys that the folder lacks count as `defaults`.
    """
    file = root / "sweep.json"
    stored = read(file, Register) if file.exists() else Register({}, [])
    keys = [key for key in wanted[0] if key in swept or any(key in t for t in stored.trials)]
    before = {**defaults, **stored.base}
    base = {key: value for key, value in wanted[0].items() if key not in keys} | dict(sources)
    changes = [
        f"  {key}: {before.get(key)!r} -> {value!r}"
        for key, value in base.items()
        if key not in RESOURCES and before.get(key) != value
    ]
    if changes and not allow_changes and any(root.glob("trials/*/config.json")):
        advice = "Use another --workdir, or pass --allow_changes to go on with the new values."
        raise InputError("\n".join([f"The sweep in {root} differs:", *changes, advice]))

    trials = [{key: (before | trial).get(key) for key in keys} for trial in stored.trials]
    numbers = {identity(trial): number for number, trial in enumerate(trials, start=1)}
    named: dict[str, Settings] = {}
    for settings in wanted:
        values = {key: settings[key] for key in keys}
        if identity(values) not in numbers:
            trials.append(values)
            numbers[identity(values)] = len(trials)
        named.setdefault(f"{numbers[identity(values)]:03}", settings)
    write(file, Register(base, trials))
    return named
