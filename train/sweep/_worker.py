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
from train._errors import DivergedError, DoesNotFitError, InputError, OutOfMemoryError
from train._files import write_json

FORMAT_VERSION = 1
_FIGURES = ("parameters", "limit_bytes", "peak_bytes", "unplanned_peak_bytes", "min_bytes")
_WATCH_SECONDS = 0.5

Work = Callable[[Path, Mapping[str, Mapping[str, Any]]], None]
"""Takes the job's folder, and the arguments of `train.fit` by trial."""


def job(
    work: Work, folder: Path, trials: Mapping[str, Mapping[str, Any]], lock: Path, owner: int | None
) -> None:
    """Does `work` while holding `lock`. It stops as for SIGTERM once the process `owner` ends."""
    faulthandler.enable()
    # submitit ignores SIGTERM, and answers Slurm's warning of the time limit without saving.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    with filelock.FileLock(lock):
        if owner is not None:
            if not _is_alive(owner):
                return
            threading.Thread(target=_stop_without, args=[owner], daemon=True).start()
        work(folder, trials)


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


def _plan(arguments: Mapping[str, Any]) -> dict[str, Any]:
    import jax

    accepted = inspect.signature(train.plan).parameters
    report = train.plan(**{key: value for key, value in arguments.items() if key in accepted})
    devices = jax.local_devices()
    return _verdict(report) | {"platform": devices[0].platform, "visible_devices": len(devices)}


def _fit(arguments: Mapping[str, Any]) -> dict[str, Any]:
    train.fit(**arguments)
    return {"status": "finished"}


def _verdict(report: "train.Report") -> dict[str, Any]:
    figures = {key: getattr(report, key) for key in _FIGURES}
    return {"status": "planned" if report.fits else "does_not_fit", **figures}


def _attempt(
    action: Callable[[Mapping[str, Any]], dict[str, Any]], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        return action(arguments)
    except DoesNotFitError as error:
        return _verdict(error.report)
    except (InputError, DivergedError, OutOfMemoryError) as error:
        print(f"error: {error}")
        return {"status": "failed", "error": str(error), "bad_input": isinstance(error, InputError)}
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code == 128 + signal.SIGTERM:
            return {"status": "interrupted"}
        traceback.print_exc()
        return {"status": "failed", "error": f"{type(error).__name__}: {error}"}


def _answer(folder: Path, name: str, outcome: Mapping[str, Any]) -> None:
    write_json(folder / f"{name}.json", {"format_version": FORMAT_VERSION, **outcome})


def _is_alive(owner: int) -> bool:
    """Whether it is still the parent of submitit's controller, which started this process."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(os.getppid()).ppid() == owner
    return False


def _stop_without(owner: int) -> None:
    while _is_alive(owner):
        time.sleep(_WATCH_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
