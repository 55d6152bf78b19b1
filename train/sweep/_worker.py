"""What runs in a job's process. It answers in JSON files, so the sweep unpickles nothing."""

import contextlib
import faulthandler
import inspect
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import psutil

import train
from train.common._errors import (
    DiskFullError,
    DivergedError,
    InputError,
    OutOfMemoryError,
    is_disk_full,
)
from train.common._formats import Format
from train.sweep._objects import unpacked
from train.workdir._code import Code

OUTCOME_FORMAT = Format()
"""A job's answer about one trial: changes to its `State`."""
_STOPPED = (128 + signal.SIGHUP, 128 + signal.SIGTERM)
_FIGURES = ("parameters", "limit_bytes", "peak_bytes", "unplanned_peak_bytes", "min_bytes")
_WATCH_SECONDS = 0.5

Work = Callable[[Path, Mapping[str, Mapping[str, Any]]], None]
"""Takes the job's folder and, by trial, the arguments of `train.fit` and the sweep's `code`."""


def job(
    work: Work, folder: Path, trials: Mapping[str, Mapping[str, Any]], lock: Path, owner: int | None
) -> None:
    """Does `work` while holding `lock`. It stops as for SIGTERM once the process `owner` ends."""
    faulthandler.enable()
    # submitit ignores SIGTERM, and answers Slurm's warning of the time limit without saving.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    with filelock.FileLock(lock):
        if owner is not None:
            if not _is_alive(owner):
                return
            threading.Thread(target=_stop_without, args=[owner], daemon=True).start()
        work(folder, trials)


def survey_trials(folder: Path, trials: Mapping[str, Mapping[str, Any]]) -> None:
    for name, arguments in trials.items():
        _answer(folder, name, outcome := _attempt(_survey, arguments))
        if "survey" not in outcome:
            return


def plan_trials(folder: Path, trials: Mapping[str, Mapping[str, Any]]) -> None:
    """Plans trials that have the same `devices`, for as long as one process can."""
    capped_to: list[str | None] = []
    for name, arguments in trials.items():
        if capped_to and arguments["memory_limit"] not in capped_to:
            return  # An accelerator's allocator keeps the cap that it started with.
        _answer(folder, name, {"status": "running"})
        outcome = _attempt(_plan, arguments)
        _answer(folder, name, outcome)
        if outcome.get("platform") not in (None, "cpu"):
            capped_to = [arguments["memory_limit"]]


def train_trials(folder: Path, trials: Mapping[str, Mapping[str, Any]]) -> None:
    for name, arguments in trials.items():
        started = time.monotonic()
        outcome = _attempt(_fit, arguments)
        _answer(folder, name, outcome | {"seconds": round(time.monotonic() - started, 1)})


def ask(
    question: str, details: Mapping[str, Any], folder: Path, trials: Mapping[str, Mapping[str, Any]]
) -> None:
    """With its first two arguments given, this is work: a function of `_questions` answers."""
    from train.sweep import _questions

    for name, arguments in trials.items():
        _answer(folder, name, _attempt(getattr(_questions, question), {**arguments, **details}))


def _survey(arguments: Mapping[str, Any]) -> dict[str, Any]:
    from train.sweep._survey import survey

    return {"survey": survey(arguments)}


def _plan(arguments: Mapping[str, Any]) -> dict[str, Any]:
    import jax

    accepted = inspect.signature(train.plan).parameters
    report = train.plan(**{key: value for key, value in arguments.items() if key in accepted})
    devices = jax.local_devices()
    hardware = {"platform": devices[0].platform, "visible_devices": len(devices)}
    return _verdict(report) | hardware | (_survey(arguments) if report.fits else {})


def _fit(arguments: Mapping[str, Any]) -> dict[str, Any]:
    if edited := Code.of(arguments["config"]).changes(arguments["code"]):
        raise InputError(
            f"The code of {', '.join(edited)} was edited while the sweep ran, so this trial "
            "would not compare with the others. Undo the edit, and repeat the command."
        )
    train.fit(**{key: value for key, value in arguments.items() if key != "code"})
    return {"status": "finished"}


def _verdict(report: "train.Report") -> dict[str, Any]:
    figures = {key: getattr(report, key) for key in _FIGURES}
    return {"status": "planned" if report.fits else "does_not_fit", **figures}


def _attempt(
    action: Callable[[Mapping[str, Any]], dict[str, Any]], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    from snugfit import DoesNotFitError

    try:
        return action(unpacked(arguments))
    except (Exception, SystemExit) as error:
        if isinstance(error, DoesNotFitError) and isinstance(error.report, train.Report):
            return _verdict(error.report)
        if isinstance(error, SystemExit) and error.code in _STOPPED:
            return {"status": "interrupted"}
        if isinstance(error, DiskFullError) or (isinstance(error, OSError) and is_disk_full(error)):
            return {"status": "interrupted", "error": str(error), "disk_full": True}
        if isinstance(error, InputError | DivergedError | OutOfMemoryError):
            print(f"error: {error}")
            bad_input = isinstance(error, InputError)
            return {"status": "failed", "error": str(error), "bad_input": bad_input}
        traceback.print_exc()
        return {"status": "failed", "error": f"{type(error).__name__}: {error}"}


def _answer(folder: Path, name: str, outcome: Mapping[str, Any]) -> None:
    OUTCOME_FORMAT.write(folder / f"{name}.json", outcome)


def _is_alive(owner: int) -> bool:
    """Whether it is still the parent of submitit's controller, which started this process."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(os.getppid()).ppid() == owner
    return False


def _stop_without(owner: int) -> None:
    while _is_alive(owner):
        time.sleep(_WATCH_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
