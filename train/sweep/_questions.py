"""What only a trial's task can answer. These open the data and trace the model, in a job."""

import tempfile
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax

from train.common._errors import InputError
from train.planning._planning import Planning
from train.reports._report import refusal
from train.runtime._devices import start_devices
from train.step._opt_ins import OptIns
from train.step._programs import Programs, Split
from train.step._rates import is_rate
from train.step._step import CHANGED
from train.sweep._survey import opened
from train.task._binding import task_of
from train.task._config import keys_of
from train.training._schedule_end import refuse_idle_steps
from train.workdir._checkpoints import Position


def metric_names(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The names that the trial's summary would have, as far as it takes to find its `metric`."""
    metric, limit = arguments["metric"], arguments["memory_limit"]
    devices = start_devices(arguments["devices"], limit)
    (config, data, vocabulary), _ = opened(arguments, arguments["overrides"])
    planning = Planning(config, devices, limit, vocabulary, data.reader_bytes)
    task, names = planning.programs.task, set[str]()
    for program in planning.functions.batch_programs.values():
        if program.trains:
            _, metrics = jax.eval_shape(program.build(Split()), *program.arguments)
            names |= {name for name in metrics if name != CHANGED and not is_rate(name)}
    declared = planning.programs.evaluation_names()
    # A task may list a score under two names, and give the `train_` one only without validation.
    on_training_data = not len(data.validation)
    doubtful = metric in (declared or ()) and metric.startswith("train_") != on_training_data
    if declared is not None and not doubtful:
        names.update(declared)
    elif metric not in names:
        report, executables = planning.training()
        if executables is None:
            raise refusal(report)
        run = executables.runner(executables.initialise(config.seed), config.seed)
        with tempfile.TemporaryDirectory() as folder:
            names |= task.evaluate(data, run, Path(folder)).metrics.keys()
        # A score such as a precision may be left out until the model has learnt something.
        names |= {metric} & set(_texts_in(type(task).evaluate, type(task), set()))
    return {"names": sorted(names)}


def longer_run(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The keys to change, and the step to stop at, for a trial that has run its course to go on.

    `steps` is None if its learning rate would stay at 0.
    """
    step, changes = arguments["step"], dict[str, Any]()
    while True:
        (config, data, vocabulary), _ = opened(arguments, arguments["overrides"] | changes)
        programs = Programs(task_of(config, vocabulary), OptIns.of(config))
        last_step = data.steps if data.steps > step else 2 * step
        try:
            position = Position(step, step * config.batch_size)
            refuse_idle_steps(programs, config, data, position, last_step)
        except InputError:
            values = {key: getattr(config, key) for key in keys_of(config, "schedule_keys")}
            doubled = {key: 2 * v for key, v in values.items() if type(v) in (int, float) and v}
            if changes or not doubled:
                return {"changes": {}, "steps": None}
            changes = doubled
        else:
            return {"changes": changes, "steps": last_step}


def _texts_in(function: Any, task: type, seen: set[types.CodeType]) -> Iterator[str]:
    """The strings that are written in a function, and in its helpers in the same module."""
    codes = [function.__code__] if isinstance(function, types.FunctionType) else []
    while codes:
        if (code := codes.pop()) in seen:
            continue
        seen.add(code)
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        yield from (each for each in code.co_consts if isinstance(each, str))
        for name in code.co_names:
            helper = function.__globals__.get(name, getattr(task, name, None))
            if getattr(helper, "__module__", None) == function.__module__:
                yield from _texts_in(helper, task, seen)
