"""`report`: plans a whole run without allocating the model, and says what would help."""

import dataclasses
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
from train.reports._subject import Subject
from train.runtime._devices import start_devices
from train.task._binding import bind
from train.task._config import Config, with_values
from train.task._config_files import is_file, load_config
from train.task._task import Vocabulary

_FULL_SECONDS = 600


def plan(
    config: Config | str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    memory_limit: str | int | None = None,
    data: Any = None,
    measure: bool = False,
    devices: int | None = None,
    target: str | None = None,
    explain: bool = False,
    full: bool = False,
    search_seconds: float | None = None,
) -> Report:
    """Plans a whole training run without allocating the model, as the `report` command does.

    Args:
        config: A Config, a built-in name or a Python file.
        overrides: Changes to its keys.
        memory_limit: For each device. The default is what the device has free.
        data: Gives the sizes that a data set decides, and the room to read its largest example.
        measure: Whether a run that fits also takes a few steps on random batches.
        devices: How many devices to plan for.
        target: A GPU that is not here, such as `"t4"`.
        explain: Adds the parts of the peak, its largest buffers and, if it does not fit, remedies.
        full: Also finds the largest jobs that fit, what each opt-in allows, and other plans.
        search_seconds: How long to look for those. The default is 600 with `full`, or else 30.

    Returns:
        The report, whether or not the run `fits`.

    Raises:
        InputError: If the config, the data or an argument is wrong.
    """
    if search_seconds is None:
        search_seconds = _FULL_SECONDS if full else BRIEF_SECONDS
    if not search_seconds >= 0:
        raise InputError(f"--search_seconds must be 0 or more, not {search_seconds}.")
    if measure and target:
        raise InputError("--measure needs the card itself. Leave out --target or --measure.")
    found = start_devices(devices, memory_limit, target)
    asked = load_config(config, overrides)
    bound, vocabulary, reader_bytes = _sizes_from(data, asked, {})
    planning = Planning(bound, found, memory_limit, vocabulary, reader_bytes)
    report, executables = planning.training() if measure else (planning.report(), None)
    if executables is not None:
        report = measure_steps(report, executables, found, bound.seed)
    elif report.kept_to_machine:
        planning.limit_bytes = report.limit_bytes
    subject = Subject(
        source=config,
        overrides=overrides or {},
        data=data,
        memory_limit=memory_limit,
        devices=devices,
        config=bound,
    )
    report = dataclasses.replace(report, subject=subject)
    if explain or full:
        report = explained(report)

    def planning_with(values: Mapping[str, Any]) -> Planning:
        """The room for reading depends on the sizes, so it is found as the command would."""
        changed, _, reader_bytes = _sizes_from(data, with_values(asked, values), vocabulary)
        if data is None and not isinstance(config, Config) and not is_file(config):
            reader_bytes = bind(changed, None, {}, skip_bad=True).data.reader_bytes
        return Planning(changed, found, f"{planning.limit_bytes} bytes", vocabulary, reader_bytes)

    deadline = time.monotonic() + search_seconds
    if not report.fits:
        report = with_fewest_devices(planning, report, search_seconds)
    if full or (explain and not report.fits):
        report = with_advice(
            planning, report, planning_with, deadline - time.monotonic(), full=full
        )
    return report


def _sizes_from(
    data: Any, config: Config, vocabulary: Vocabulary
) -> tuple[Config, Vocabulary, int]:
    """The config as the data decides it, the vocabulary, and the room to read an example."""
    if data is None:
        return config, vocabulary, 0
    with naming_sizes(config):
        config, examples, vocabulary = bind(config, data, vocabulary, skip_bad=True)
    return config, vocabulary, examples.reader_bytes
