"""The folder of a sweep: what it was started with, and which trial has which number."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from train.common._errors import InputError
from train.common._files import is_partial, make_folder
from train.common._formats import Format
from train.sweep._settings import RESOURCES, Settings, identity
from train.sweep._state import checked
from train.task._config import CONFIG_VERSION

ADVICE = (
    "Use another --workdir. Or pass --allow_changes to go on with the new values: "
    "trials that then do not compare get no rank."
)


@dataclass(frozen=True)
class Register:
    """The content of `sweep.json`."""

    base: dict[str, Any]
    """The settings that all trials share."""
    trials: list[dict[str, Any]]
    """In the order of their numbers: each one's value of every key that was ever swept here."""
    config_version: int = CONFIG_VERSION
    """Whose defaults the sweep began with. Trials that are added later get the same."""
    scoring_keys: list[str] = field(default_factory=list)
    """Every key that `Config.comparable` has set here."""


def _without_paths(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 knew files by their paths. Its trials recorded nothing about `--init_from`."""
    base = dict(stored["base"])
    base.pop("--data", None)
    base["--init_from"] = base.get("--init_from") and Path(base["--init_from"]).name
    return stored | {"base": base, "config_version": 1, "scoring_keys": []}


_FORMAT = Format(_without_paths)


def read_register(root: Path) -> Register:
    """An empty one for a folder that is free. Any other folder must be a sweep's."""
    if placeholder := re.search(r"%[\w%]", str(root)):
        raise InputError(
            f"submitit and Slurm read {placeholder[0]} in {root} as a placeholder. "
            "Choose another --workdir."
        )
    if (file := root / "sweep.json").exists():
        return checked(Register, _FORMAT.read(file), file)
    if root.is_file() or any(p.name[0] != "." and not is_partial(p) for p in root.glob("*")):
        raise InputError(f"{root} holds something other than a sweep. Choose another --workdir.")
    return Register({}, [])


def write_register(root: Path, register: Register) -> None:
    _FORMAT.write(root / "sweep.json", dataclasses.asdict(register))


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Holds the folder for one sweep."""
    _refuse_links_out(root)
    make_folder(root)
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


def _refuse_links_out(root: Path) -> None:
    """Through such a link, a folder from someone else would have the sweep write anywhere."""
    paths = [root / name for name in (".lock", "jobs", "trials", "winners")]
    paths += [*root.glob("jobs/*"), *root.glob("jobs/*/*"), *root.glob("jobs/*/*/*.json")]
    for folder, folders, files in os.walk(root / "trials"):
        paths += [Path(folder, name) for name in (*folders, *files)]
    for path in paths:
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
            raise InputError(
                f"{path} is a link that leads out of the sweep's folder. "
                "Put a copy in its place, or choose another --workdir."
            )


def enrol(
    root: Path,
    stored: Register,
    swept: Sequence[str],
    wanted: Sequence[Settings],
    *,
    init_from: Path | None,
    defaults: Mapping[str, Any],
    data_keys: Collection[str],
    allow_changes: bool,
) -> tuple[dict[str, Settings], Register]:
    """Names the `wanted` trials, once each. One that an earlier command had keeps its name.

    Keys that the folder lacks count as `defaults`. Files are compared later, by their content.
    """
    keys = [key for key in wanted[0] if key in swept or any(key in t for t in stored.trials)]
    before = {**defaults, **stored.base}
    base = {key: value for key, value in wanted[0].items() if key not in keys}
    if "--init_from" in stored.base:
        base["--init_from"] = init_from and init_from.resolve().name
    changes = [
        f"  {key}: {before.get(key)!r} -> {value!r}"
        for key, value in base.items()
        if key not in (*RESOURCES, *data_keys) and before.get(key) != value
    ]
    if changes and any(root.glob("trials/*/config.json")):
        heading = f"The sweep in {root} differs:"
        if "--init_from" in base and base["--init_from"] != before["--init_from"]:
            # Its trials could not say afterwards which weights they had begun with.
            raise InputError("\n".join([heading, *changes, "Use another --workdir."]))
        if not allow_changes:
            raise InputError("\n".join([heading, *changes, ADVICE]))

    trials = [{key: (before | trial).get(key) for key in keys} for trial in stored.trials]
    numbers = {identity(trial): number for number, trial in enumerate(trials, start=1)}
    named: dict[str, Settings] = {}
    for settings in wanted:
        values = {key: settings[key] for key in keys}
        if identity(values) not in numbers:
            trials.append(values)
            numbers[identity(values)] = len(trials)
        named.setdefault(f"{numbers[identity(values)]:03}", settings)
    return named, dataclasses.replace(stored, base=base, trials=trials)
