"""A training run from top to bottom: check, plan, restore, train, sum up."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train._binding import bind
from train._config import Config, config_values, default_values
from train._config_files import lasting_source, load_config
from train._errors import DoesNotFitError, InputError
from train._history import History
from train._loop import Loop
from train._planning import Planning
from train._start import begin, resume
from train._workdir import Origin, Workdir, lasting_path
from train.memory._device import Device
from train.reports._console import say
from train.reports._report import observations, observed
from train.reports._terminal import describe_observed, print_report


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
) -> dict[str, Any]:
    """Trains, or resumes the run in `workdir`, and returns the content of `summary.json`.

    The arguments are the flags of `python -m train`; `config` may also be a Config. It raises
    InputError or DoesNotFitError before it writes or allocates anything.
    """
    if steps is not None and steps < 1:
        raise InputError(f"--steps must be at least 1, not {steps}.")
    source, config = lasting_source(config), load_config(config, overrides)
    folder = Workdir(workdir or _new_folder(source or type(config).__name__))
    Device.default().limit_bytes(memory_limit)  # A mistyped limit should not wait for the data.
    saved_step = folder.checkpoints.latest_step() if folder.origin() else None
    donor = folder if saved_step is not None else Workdir(init_from) if init_from else None

    known = donor.vocabulary() if donor else {}
    config, task, examples, vocabulary = bind(config, data, known, skip_bad=skip_bad)
    if not len(examples.train):
        raise InputError(f"{data} holds no training examples. Check --data.")
    origin = Origin(source, lasting_path(data), len(examples.train), config_values(config))
    last_step = steps or examples.steps
    if not allow_changes:
        folder.refuse_changes(origin, default_values(config))
    for note in examples.notes:
        say(note)

    if saved_step is not None and saved_step >= last_step and (summary := folder.summary()):
        say(f"{folder.path} is already at step {saved_step}. Raise --steps to train further.")
        return summary
    planning = Planning(config, memory_limit, task)
    if saved_step is not None:
        start = resume(planning.computations, folder.checkpoints, saved_step, allow_changes)
    else:
        start = begin(planning.computations, config.seed, donor, pretrained=data is not None)

    report, executables = planning.training(examples.reader_bytes, folder.plan())
    if executables is None:
        raise DoesNotFitError(report)
    print_report(report)

    with folder.locked(), contextlib.closing(planning.device.watch()) as watch:
        if folder.checkpoints.latest_step() != saved_step:
            raise InputError(f"Another run wrote to {folder.path} meanwhile. Start again.")
        state, position = start(executables)
        say(f"Training in {folder.path} from step {position.step} to {last_step}.")
        folder.begin(origin, report.plan, vocabulary)
        with contextlib.closing(History(folder.path, position.step)) as history:
            loop = Loop(
                config, examples, folder, report, executables, watch, history, state, position
            )
            loop.run(last_step)
        report = observed(report, watch)
        say(describe_observed(report))
        say(f"Curves and samples: {folder.path / 'index.html'}")
        facts = {
            "steps": loop.position.step,
            "examples": origin.examples,
            "limit_bytes": report.limit_bytes,
            "peak_bytes": report.peak_bytes,
        }
        return folder.finish(history.latest() | facts | observations(report))


def _new_folder(name: str) -> Path:
    return Path("runs") / f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
