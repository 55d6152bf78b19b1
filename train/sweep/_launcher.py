"""What the sweep asks of a place that runs jobs."""

import abc
import functools
import os
import pickle
import shlex
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import submitit

import _snugfit
from train.sweep import _worker
from train.sweep._trial import Trial

Job = submitit.Job[Any]

_IMPORT_PATH = os.pathsep.join(map(os.path.abspath, sys.path))
"""Taken before a config file adds its folder, whose files could hide a library."""


class Launcher(abc.ABC):
    def obstacle(self, trial: Trial) -> str | None:
        """Why a trial that fits its own limit could not run here, even alone."""
        return None

    def scratch(self, root: Path) -> Path | None:
        """A folder that its jobs can read, or None if the system's temporary folder will do."""
        return None

    @abc.abstractmethod
    def has_room(self, trial: Trial, running: Collection[Trial]) -> bool: ...

    @abc.abstractmethod
    def prepare(self, work: _worker.Work, trials: Sequence[Trial]) -> Job:
        """Starts one job that surveys or plans them all, or answers a question about one."""

    @abc.abstractmethod
    def train(self, trial: Trial, running: Collection[Trial]) -> Job: ...


def python_command(*environment: str) -> str:
    """Starts a Python that imports what this one does, whatever the current folder holds."""
    return shlex.join(["env", *environment, f"PYTHONPATH={_IMPORT_PATH}", sys.executable, "-P"])


def new_folder(parent: Path) -> Path:
    """A job starts by unpickling a file from its folder, so no folder is used twice."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    folder.chmod(parent.stat().st_mode)
    return folder


def submit(
    executor: submitit.Executor, work: _worker.Work, trials: Sequence[Trial], owner: int | None
) -> Job:
    folder = executor.folder
    lock = (trials[0].jobs if work is _worker.train_trials else folder) / ".lock"
    arguments = {trial.name: trial.arguments for trial in trials}
    job = functools.partial(_worker.job, work, folder, arguments, lock, owner)
    return executor.submit(_snugfit.call, pickle.dumps(job))
