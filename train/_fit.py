"""A training run from top to bottom: check, plan, restore, train, sum up."""

import collections
import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from train._checkpoints import Position
from train._config import Config, config_values, default_values
from train._config_files import lasting_source, load_config
from train._errors import DoesNotFitError, InputError
from train._history import History
from train._loop import Loop
from train._planning import Planning
from train._step import State
from train._workdir import Origin, Workdir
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
    planning = Planning(config, memory_limit)
    computations = planning.computations

    examples = computations.task.data(None if data is None else str(data), skip_bad=skip_bad)
    if not len(examples.train):
        raise InputError(f"{data} holds no training examples. Check --data.")
    origin = Origin(source, _lasting_path(data), len(examples.train), config_values(config))
    last_step = steps or examples.steps
    if not allow_changes:
        folder.refuse_changes(origin, default_values(config))
    for note in examples.notes:
        say(note)

    # A run goes on from its own checkpoint; failing that, from another run's weights.
    saved_step = folder.checkpoints.latest_step() if folder.origin() else None
    shapes = computations.state_shapes(computations.stage_at(max(0, (saved_step or 0) - 1)))
    donor = Workdir(init_from) if init_from and saved_step is None else None
    if saved_step is not None:
        if saved_step >= last_step and (summary := folder.summary()):
            say(f"{folder.path} is already at step {saved_step}. Raise --steps to train further.")
            return summary
        folder.checkpoints.check(saved_step, shapes)
    elif donor:
        donor.checkpoints.check(donor.trained()[1], State(shapes.variables, {}))

    report, executables = planning.training(examples.reader_bytes, folder.plan())
    if executables is None:
        raise DoesNotFitError(report)
    print_report(report)

    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.locked())
        if folder.checkpoints.latest_step() != saved_step:
            raise InputError(f"Another run wrote to {folder.path} meanwhile. Start again.")
        watch = stack.enter_context(contextlib.closing(planning.device.watch()))
        position = Position()
        if saved_step is not None:
            say(f"Resuming {folder.path} from step {saved_step}.")
            position = folder.checkpoints.position(saved_step)
            state = folder.checkpoints.restore(saved_step, shapes)
        elif donor:
            state = State(
                donor.checkpoints.restore_variables(donor.trained()[1], shapes.variables), {}
            )
        else:
            state = State(executables.initialise(config.seed), {})
        if saved_step is None:
            say(f"Training in {folder.path} for {last_step} steps.")
            executables.enter(computations.stages[0], state)
        folder.begin(origin, report.plan)
        history = stack.enter_context(contextlib.closing(History(folder.path, position.step)))
        loop = Loop(config, examples, folder, report, executables, watch, history, state, position)
        del state  # The loop holds the only reference, so a stage can free what it drops.
        loop.run(last_step)
        report = observed(report, watch)
        say(describe_observed(report))
        say(f"Curves and samples: {folder.path / 'index.html'}")
        (last_row,) = collections.deque(history.steps, maxlen=1) or [{}]
        metrics = {name: float(v) for name, v in {**last_row, **loop.evaluation.metrics}.items()}
        metrics.pop("step", None)
        facts = {
            "steps": loop.position.step,
            "examples": origin.examples,
            "limit_bytes": report.limit_bytes,
            "peak_bytes": report.peak_bytes,
        }
        return folder.finish(metrics | facts | observations(report))


def _new_folder(name: str) -> Path:
    return Path("runs") / f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"


def _lasting_path(data: str | Path | None) -> str | None:
    if data is None:
        return None
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)
