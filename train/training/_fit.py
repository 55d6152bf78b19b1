"""A training run from top to bottom: check, plan, restore, train, sum up."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from train.advice._advice import with_fewest_devices
from train.common._console import say
from train.common._errors import InputError
from train.common._outputs import refuse_unwritable
from train.data._request import Request, reading
from train.planning._planning import Planning
from train.planning._size_keys import naming_sizes
from train.reports._report import refusal
from train.reports._terminal import print_report
from train.runtime import _processes as processes
from train.runtime._devices import start_devices
from train.task._config import Config
from train.task._config_files import lasting_source, load_config
from train.training._schedule_end import refuse_idle_steps
from train.training._setup import Setup
from train.training._start import Start, begin, resume
from train.training._training import Training
from train.workdir._code import Code
from train.workdir._workdir import Workdir

_MOST_STEPS = 2**31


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
    if steps is not None and not 0 < steps < _MOST_STEPS:
        raise InputError(f"--steps must be at least 1 and below {_MOST_STEPS:,}, not {steps}.")
    processes.join(coordinator, num_processes, process_id, devices, memory_limit)
    found = start_devices(devices, memory_limit)
    limit_bytes = min(processes.from_all(found.limit_bytes(memory_limit)))
    if workdir is None and jax.process_count() > 1:
        raise InputError("Several processes need a --workdir that all of them can reach.")
    source, named = lasting_source(config), load_config(config)
    folder = Workdir(workdir or _new_folder(source or type(named).__name__))
    processes.by_leader(folder.refuse_if_busy)

    with contextlib.ExitStack() as held:
        setup = Setup(folder, source, named, overrides or {}, init_from, held)
        with reading(Request(limit_bytes)):
            config, examples, vocabulary = setup.bind(data, skip_bad=skip_bad)
        last_step, saved_step = steps or examples.steps, setup.saved_step
        with naming_sizes(config):
            origin, code = setup.origin(config, data, examples), Code.of(source)
        facts = (origin.config, origin.examples, last_step)
        processes.require_same("the config or the data", facts)
        processes.require_same("what they find in the workdir", saved_step)
        for note in examples.notes:
            say(note)
        if not allow_changes:
            processes.together(lambda: folder.refuse_changes(origin, config, code))

        if (saved_step or 0) >= last_step and (summary := folder.summary()):
            say(f"{folder.path} is already at step {saved_step}. Raise --steps to train further.")
            return summary
        refuse_unwritable(folder.path, "--workdir")
        planning = Planning(
            config, found, f"{limit_bytes} bytes", vocabulary, examples.reader_bytes
        )
        programs = planning.programs

        @functools.lru_cache(maxsize=1)
        def start_at(step: int | None) -> Start:
            if step is not None:
                return resume(programs, folder.checkpoints, step, allow_changes)
            options = {"pretrained": data is not None, "allow_changes": allow_changes}
            return begin(planning, setup.donor, **options)

        start_at(saved_step)  # This checks its files, which should not wait for the plan.
        refuse_idle_steps(programs, config, examples, setup.position(), last_step)
        report, executables = planning.training(earlier=folder.plan())
        if executables is None:
            raise refusal(with_fewest_devices(planning, report))
        processes.require_same("their plan", [*map(_choices, report.plan.functions.values())])
        print_report(report)

        trained_on = setup.trained_on(origin, examples)
        examples = dataclasses.replace(examples, cache=folder.path / "cache")
        with folder.naming_a_full_disk():
            processes.by_leader(setup.claim)
            return Training(
                planning,
                examples,
                vocabulary,
                origin,
                code,
                trained_on,
                folder,
                start_at,
                last_step,
            ).run(report, executables)


def _choices(function: Any) -> tuple[Any, ...]:
    return function.graph, function.alternative, sorted(function.recipe.items())


def _new_folder(name: str) -> Path:
    stem = f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    folders = (Path("runs", f"{stem}{f'-{n}' if n else ''}") for n in itertools.count())
    return next(folder for folder in folders if not folder.exists())
