"""`report`: plans a whole run without allocating the model, and says what would help."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train._advice import with_fewest_devices
from train._binding import bind
from train._config import Config
from train._config_files import load_config
from train._errors import InputError
from train._measure import measure as measure_steps
from train._planning import Planning
from train.memory._device import Device
from train.reports._report import Report


def plan(
    config: Config | str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    memory_limit: str | int | None = None,
    data: str | Path | None = None,
    measure: bool = False,
    devices: int | None = None,
    target: str | None = None,
) -> Report:
    """Plans a whole training run without allocating the model. See `Report.fits`.

    `config` is a Config, a built-in name or a Python file, and `overrides` changes its keys.
    `data` is optional: it gives the sizes that a data set decides, and the room needed to read
    unusually large examples. With `measure`, a run that fits also takes a few steps on random
    batches. The limit holds for each of `devices`. `target` names a GPU to compile for.
    """
    if measure and target:
        raise InputError("--measure needs the card itself. Leave out --target or --measure.")
    device = Device.default(devices, memory_limit, target)
    config, task, reader_bytes = load_config(config, overrides), None, 0
    if data is not None:
        config, task, examples, _ = bind(config, data, {}, skip_bad=True)
        reader_bytes = examples.reader_bytes
    planning = Planning(config, memory_limit, task, device)
    report, executables = planning.training(reader_bytes, compile_all=measure)
    if not report.fits:
        return with_fewest_devices(planning, report, reader_bytes)
    if executables is None:
        return report
    return measure_steps(report, executables, planning.device, planning.config.seed)
