"""A training run from top to bottom: check, plan, restore, train, sum up."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Mapping, Sequence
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
from train.short._task import ShortConfig
from train.task._config import Config
from train.task._config_files import load_config
from train.training._callbacks import Callback, Callbacks
from train.training._checks import refuse_mistakes
from train.training._going_on import command_for
from train.training._schedule_end import refuse_idle_steps
from train.training._setup import Setup
from train.training._start import Start, begin, resume
from train.training._training import Training
from train.workdir._code import Code
from train.workdir._origin import Flags
from train.workdir._workdir import Workdir

_MOST_STEPS = 2**31


@processes.naming_losses()
def fit(
    config: Config | str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data: Any = None,
    workdir: str | Path | None = None,
    memory_limit: str | int | None = None,
    steps: int | None = None,
    init_from: str | Path | None = None,
    allow_changes: bool = False,
    skip_bad: bool = False,
    callbacks: Sequence[Callback] = (),
    devices: int | None = None,
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """Trains inside a memory limit, or resumes the run in `workdir`, as `python -m train` does.

    Args:
        config: A Config, a built-in name or a Python file. Without one, the run in `workdir` goes
            on with its built-in config, and with its own values for the arguments left out.
        overrides: Config keys to change, such as `{"batch_size": 8}`.
        data: A path, or examples in memory: arrays, anything with a length and an index, or a
            mapping of `train`, `validation` and `test` to these. The default is the config's own
            data, or a brief run on a family's sample.
        workdir: The run's folder. The default is a new one in `runs`.
        memory_limit: For each device, such as `"2GiB"`. The default is what the device has free.
        steps: The step at which to stop.
        init_from: A workdir or a file of weights to start from.
        allow_changes: Resumes although the config, the code or the data differ, or although a
            callback has stopped the run.
        skip_bad: Goes on without unreadable files, and counts them.
        callbacks: They are called after those of the config.
        devices: How many devices to spread over, in all processes together.
        coordinator: For several processes, the `HOST:PORT` at which process 0 listens.
        num_processes: How many processes there are.
        process_id: This one's number, from 0.

    Returns:
        The content of `summary.json`: the last metrics, the steps and the memory.

    Raises:
        InputError: The config, the data or the workdir cannot be used.
        DoesNotFitError: No plan fits the limit. Nothing has been written or allocated.
        DivergedError: The loss or the weights stopped being finite.
    """
    if steps is not None and not (0 < steps < _MOST_STEPS and steps == int(steps)):
        raise InputError(f"--steps must be at least 1, whole and below {_MOST_STEPS:,}: {steps}.")
    given = Flags(steps and int(steps), memory_limit, devices, skip_bad)
    command = command_for(config, data, workdir, given, init_from)
    flags, source = command.flags, command.source
    processes.join(coordinator, num_processes, process_id, flags.devices, flags.memory_limit)
    found = start_devices(flags.devices, flags.memory_limit)
    limit_bytes = min(processes.from_all(found.limit_bytes(flags.memory_limit)))
    if workdir is None and jax.process_count() > 1:
        raise InputError("Several processes need a --workdir that all of them can reach.")
    named = load_config(command.config)
    folder = Workdir(workdir or _new_folder(source or type(named).__name__))
    processes.by_leader(folder.refuse_if_busy)

    with contextlib.ExitStack() as held:
        setup = Setup(folder, source, named, overrides or {}, init_from, held)
        with reading(Request(limit_bytes)):
            data, bound = command.opened(lambda place: setup.bind(place, skip_bad=flags.skip_bad))
        config, examples, vocabulary = bound
        last_step, saved_step = flags.steps or examples.steps, setup.saved_step
        with naming_sizes(config):
            origin = dataclasses.replace(setup.origin(config, data, examples), flags=flags)
        code, called = Code.of(source), Callbacks(config.callbacks(), callbacks)
        facts = (origin.config, origin.examples, last_step)
        processes.require_same("the config or the data", facts)
        processes.require_same("what they find in the workdir", saved_step)
        for note in examples.notes:
            say(note)
        if not allow_changes:
            processes.together(lambda: folder.refuse_changes(origin, config, code))

        if summary := _finished(folder, saved_step or 0, last_step, allow_changes):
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
            options = {
                "pretrained": data is not None or isinstance(config, ShortConfig),
                "allow_changes": allow_changes,
            }
            return begin(planning, setup.donor, **options)

        start_at(saved_step)  # This checks its files, which should not wait for the plan.
        processes.together(lambda: refuse_mistakes(planning, examples, called))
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
                called,
            ).run(report, executables)


def _finished(
    folder: Workdir, saved_step: int, last_step: int, allow_changes: bool
) -> dict[str, Any] | None:
    """The summary of a run that this command would take no further."""
    if not (summary := folder.summary()):
        return None
    if "stopped" in summary and summary["steps"] == saved_step and not allow_changes:
        reason = summary["stopped"]
        say(f"{folder.path} stopped at step {saved_step}: {reason} --allow_changes trains it on.")
    elif saved_step >= last_step:
        say(f"{folder.path} is already at step {saved_step}. Raise --steps to train further.")
    else:
        return None
    return summary


def _choices(function: Any) -> tuple[Any, ...]:
    return function.graph, function.alternative, sorted(function.recipe.items())


def _new_folder(name: str) -> Path:
    stem = f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    folders = (Path("runs", f"{stem}{f'-{n}' if n else ''}") for n in itertools.count())
    return next(folder for folder in folders if not folder.exists())
