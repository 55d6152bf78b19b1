"""`report`: plans a whole run without allocating the model, and says what would help."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train.advice._advice import BRIEF_SECONDS, with_advice, with_fewest_devices
from train.advice._explain import explained
from train.advice._measure import measure as measure_steps
from train.common._errors import InputError
from train.planning._planning import Planning
from train.planning._size_keys import naming_sizes
from train.reports._report import Report
from train.runtime._devices import start_devices
from train.task._binding import bind
from train.task._config import Config
from train.task._config_files import load_config

_FULL_SECONDS = 600


def plan(
    config: Config | str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    memory_limit: str | int | None = None,
    data: str | Path | None = None,
    measure: bool = False,
    devices: int | None = None,
    target: str | None = None,
    explain: bool = False,
    full: bool = False,
    search_seconds: float | None = None,
) -> Report:
    """Plans a whole training run without allocating the model. See `Report.fits`.

    `config` is a Config, a built-in name or a Python file, and `overrides` changes its keys.
    `data` is optional: it gives the sizes that a data set decides, and the room needed to read
    unusually large examples. With `measure`, a run that fits also takes a few steps on random
    batches. The limit holds for each of `devices`. `target` names a GPU to compile for.

    `explain` adds what the `report` command shows: the parts of the peak, its largest buffers and,
    if the run does not fit, remedies. `full` adds the plans and sizes that would also fit.
    """
    if search_seconds is None:
        search_seconds = _FULL_SECONDS if full else BRIEF_SECONDS
    if not search_seconds >= 0:
        raise InputError(f"--search_seconds must be 0 or more, not {search_seconds}.")
    if measure and target:
        raise InputError("--measure needs the card itself. Leave out --target or --measure.")
    found = start_devices(devices, memory_limit, target)
    config, vocabulary, reader_bytes = load_config(config, overrides), None, 0
    if data is not None:
        with naming_sizes(config):
            config, examples, vocabulary = bind(config, data, {}, skip_bad=True)
        reader_bytes = examples.reader_bytes
    planning = Planning(config, found, memory_limit, vocabulary, reader_bytes)
    report, executables = planning.training() if measure else (planning.report(), None)
    if executables is not None:
        report = measure_steps(report, executables, found, config.seed)
    elif report.kept_to_machine:
        planning.limit_bytes = report.limit_bytes
    if explain or full:
        report = explained(report)
    deadline = time.monotonic() + search_seconds
    if not report.fits:
        report = with_fewest_devices(planning, report, deadline)
    if full or (explain and not report.fits):
        report = with_advice(planning, report, deadline, full=full)
    return report
