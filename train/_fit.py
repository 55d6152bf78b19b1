"""A training run from top to bottom: check, plan, restore, train, sum up."""

import contextlib
import functools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from train import _processes as processes
from train._advice import with_fewest_devices
from train._binding import bind
from train._config import Config, config_values, default_values
from train._config_files import lasting_source, load_config
from train._errors import DoesNotFitError, InputError
from train._fingerprint import fingerprint
from train._planning import Planning
from train._start import Start, begin, donor_at, resume
from train._training import Training
from train._workdir import Origin, Workdir, lasting_path
from train.memory._device import Device
from train.reports._console import say
from train.reports._terminal import print_report


@processes.naming_losses()
def fit(
    config: Config | str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    workdir: str | Path | None = None,
    memory_limit: str | int | None = None,
    steps: int | None = None,
    init_from: str | Path | None = None,
    allow_changes: bool = False,
    skip_bad: bool = False,
    devices: int | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Trains, or resumes the run in `workdir`, and returns the content of `summary.json`.

    The arguments are the flags of `python -m train`; `config` may also be a Config. It raises
    InputError or DoesNotFitError before it writes or allocates anything.
    """
    if steps is not None and steps < 1:
        raise InputError(f"--steps must be at least 1, not {steps}.")
    processes.join(coordinator, num_processes, process_id, devices, memory_limit)
    device = Device.default(devices, memory_limit)
    limit_bytes = min(processes.from_all(device.limit_bytes(memory_limit)))
    if workdir is None and jax.process_count() > 1:
        raise InputError("Several processes need a --workdir that all of them can reach.")
    source, config = lasting_source(config), load_config(config, overrides)
    folder = Workdir(workdir or _new_folder(source or type(config).__name__))
    processes.by_leader(folder.refuse_if_busy)
    latest_step = folder.checkpoints.latest_step()
    saved_step = folder.checkpoints.sound_step() if folder.origin() else None
    donor = folder if saved_step is not None else donor_at(init_from) if init_from else None

    known = donor.vocabulary() if donor else {}
    opened = processes.together(functools.partial(bind, config, data, known, skip_bad=skip_bad))
    config, examples, vocabulary = opened
    if not (count := len(examples.train)):
        raise InputError(f"{data} holds no training examples. Check --data.")
    origin = Origin(source, lasting_path(data), count, config_values(config), fingerprint(examples))
    last_step = steps or examples.steps
    processes.require_same("the config or the data", (origin.config, origin.examples, last_step))
    processes.require_same("what they find in the workdir", saved_step)
    if not allow_changes:
        processes.together(lambda: folder.refuse_changes(origin, default_values(config)))
    for note in examples.notes:
        say(note)

    if (saved_step or 0) >= last_step and (summary := folder.summary()):
        say(f"{folder.path} is already at step {saved_step}. Raise --steps to train further.")
        return summary
    planning = Planning(config, f"{limit_bytes} bytes", vocabulary, device)

    @functools.lru_cache(maxsize=1)
    def start_at(step: int | None) -> Start:
        if step is None:
            return begin(planning.computations, config.seed, donor, pretrained=data is not None)
        return resume(planning.computations, folder.checkpoints, step, allow_changes)

    start_at(saved_step)  # This checks its files, which should not wait for the plan.
    report, executables = planning.training(examples.reader_bytes, folder.plan())
    if executables is None:
        raise DoesNotFitError(with_fewest_devices(planning, report, examples.reader_bytes))
    processes.require_same("their plan", report.plan)
    print_report(report)

    with folder.naming_a_full_disk(), contextlib.ExitStack() as held:

        def claim() -> None:
            held.enter_context(folder.locked())
            if folder.checkpoints.latest_step() != latest_step:
                raise InputError(f"Another run wrote to {folder.path} meanwhile. Start again.")
            folder.set_aside_damaged()

        processes.by_leader(claim)
        training = Training(planning, examples, vocabulary, origin, folder, start_at, last_step)
        return training.run(report, executables)


def _new_folder(name: str) -> Path:
    return Path("runs") / f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
