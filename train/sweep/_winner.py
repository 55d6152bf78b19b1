"""How to train the best trial on. That happens in a copy, so that the sweep stays as it ranked."""

import contextlib
import hashlib
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.common._console import say
from train.common._files import partial_in
from train.sweep._experiment import Experiment
from train.sweep._objects import OBJECT_FLAGS, is_object
from train.sweep._schedule import Schedule
from train.sweep._trial import Trial
from train.task._config_files import is_file
from train.workdir._origin import lasting_path


@dataclass(frozen=True)
class Continuation:
    purpose: str
    """A sentence that leads up to the command."""
    arguments: dict[str, Any]
    """Those of `train.fit`, beside the config, the data and the callbacks."""
    command: str
    """For a shell or, where only Python can name the config or the data, a call."""


def continuation(
    trial: Trial, flags: Mapping[str, Any], experiment: Experiment, schedule: Schedule
) -> Continuation | None:
    step, overrides = trial.step(), experiment.overrides_of(trial)
    longer: dict[str, Any] = {"changes": {}, "steps": trial.survey.steps if trial.survey else 0}
    if step >= longer["steps"]:
        longer = schedule.ask("Reading the winner's schedule", trial, "longer_run", step=step)
    if "error" in longer:
        say(f"{trial} is the best, but there is no command to train it on. {longer['error']}")
        return None
    # The same trial gets another copy once the sweep has trained it further, or anew.
    mark = hashlib.sha256(ascii(trial.summary()).encode()).hexdigest()
    workdir = trial.root / "winners" / f"{trial.name}-{mark[:6]}"
    arguments = {"overrides": overrides | longer["changes"], "workdir": str(workdir)}
    if longer["steps"] is None:
        arguments["init_from"] = str(trial.workdir)
        purpose = f"{trial} has ended its schedule. This starts a new one from its weights:"
    else:
        _copy(trial.workdir, workdir)
        stopped = trial.stopped_early()
        arguments |= {"steps": longer["steps"], "allow_changes": stopped or bool(longer["changes"])}
        slower = ", on a schedule twice as long" * bool(longer["changes"])
        until = ", until a callback stops it again" * stopped
        purpose = f"{trial} is at step {step}. This trains a copy of it on{slower}{until}:"
    arguments |= {key: trial.arguments[key] for key in ("memory_limit", "devices", "skip_bad")}
    arguments = {key: value for key, value in arguments.items() if value}
    given = {key: flags[key] for key in OBJECT_FLAGS if flags.get(key) is not None} | arguments
    if longer["steps"] is not None and _workdir_knows(trial, given):
        given = arguments | {"overrides": longer["changes"]}
    return Continuation(purpose, arguments, _command(given))


def _workdir_knows(trial: Trial, given: Mapping[str, Any]) -> bool:
    """Whether `--workdir` alone finds the config and the data."""
    origin = trial.origin()
    if origin is None or _has_objects(given) or is_file(given["config"]):
        return False
    data = lasting_path(given.get("data"))
    same_data = data == origin.data or data in origin.data_places(trial.workdir)
    return same_data and origin.source == given["config"]


def _has_objects(given: Mapping[str, Any]) -> bool:
    return any(is_object(given.get(key)) for key in OBJECT_FLAGS)


def _copy(source: Path, target: Path) -> None:
    """A copy that is there already may have been trained on, so it stays."""

    def copy_file(old: str, new: str) -> None:
        # A checkpoint's files never change, so they need no room of their own.
        if Path(old).relative_to(source).parts[0] in ("checkpoints", "best"):
            with contextlib.suppress(OSError):
                os.link(old, new)
                return
        shutil.copy2(old, new)

    if not target.exists():
        with partial_in(target.parent) as partial:
            left_out = shutil.ignore_patterns("cache", ".lock")
            shutil.copytree(source, partial, ignore=left_out, copy_function=copy_file)
            partial.rename(target)


def _command(given: Mapping[str, Any]) -> str:
    paths = ("config", "data", "workdir", "init_from")
    given = {k: _from_here(v) if k in paths and not is_object(v) else v for k, v in given.items()}
    has_lists = any(isinstance(value, list | dict) for value in given.get("overrides", {}).values())
    if _has_objects(given) or has_lists:  # No flag can say these.
        texts = {k: k if k in OBJECT_FLAGS and is_object(v) else repr(v) for k, v in given.items()}
        parts = [texts.pop("config"), *(f"{key}={text}" for key, text in texts.items())]
        return f"train.fit({', '.join(parts)})"
    words = []
    for key, value in given.items():
        if key == "overrides":
            words += [f"--config.{name}={each}" for name, each in value.items()]
        elif key == "memory_limit" and isinstance(value, int):
            words.append(f"--{key}={value}B")
        else:
            words.append(f"--{key}" if value is True else f"--{key}={value}")
    return shlex.join(["python", "-m", "train", *words])


def _from_here(given: str | Path) -> str:
    path = Path(given)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(given)
