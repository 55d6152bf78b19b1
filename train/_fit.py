"""A training run from top to bottom: check, plan, restore, train, sum up."""

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from train._checkpoints import Position
from train._config import Config, config_values, default_values
from train._config_files import lasting_source, load_config
from train._errors import DoesNotFitError, InputError
from train._executables import Executables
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

    task = planning.computations.task
    examples = task.data(None if data is None else str(data), skip_bad=skip_bad)
    if not len(examples.train):
        raise InputError(f"{data} holds no training examples. Check --data.")
    origin = Origin(source, _lasting_path(data), len(examples.train), config_values(config))
    last_step = steps or examples.steps
    if not allow_changes:
        folder.refuse_changes(origin, default_values(config))
    for note in examples.notes:
        say(note)

    saved_step = folder.checkpoints.latest_step() if folder.origin() else None
    if saved_step is not None and saved_step >= last_step and (summary := folder.summary()):
        say(f"{folder.path} is already at step {saved_step}. Raise --steps to train further.")
        return summary
    start = _starting_point(planning, folder, saved_step, init_from)

    report, executables = planning.training(examples.reader_bytes, folder.plan())
    if executables is None:
        raise DoesNotFitError(report)
    print_report(report)

    with folder.locked(), contextlib.closing(planning.device.watch()) as watch:
        if folder.checkpoints.latest_step() != saved_step:
            raise InputError(f"Another run wrote to {folder.path} meanwhile. Start again.")
        state, position = start(executables)
        say(f"Training in {folder.path} from step {position.step} to {last_step}.")
        folder.begin(origin, report.plan)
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


def _starting_point(
    planning: Planning, folder: Workdir, saved_step: int | None, init_from: str | Path | None
) -> Callable[[Executables], tuple[State, Position]]:
    """The run's own checkpoint; failing that, another run's weights; failing that, new ones.

    Checkpoints are checked now, before the time goes into planning, and are loaded later.
    """
    computations, checkpoints = planning.computations, folder.checkpoints
    if saved_step is not None:
        shapes = computations.state_shapes(computations.stage_at(max(0, saved_step - 1)))
        checkpoints.check(saved_step, shapes)
        position = checkpoints.position(saved_step)
        return lambda _: (checkpoints.restore(saved_step, shapes), position)
    weights = computations.blueprint.shapes
    if donor := Workdir(init_from) if init_from else None:
        _, donor_step = donor.trained()
        donor.checkpoints.check(donor_step, State(weights, {}))

    def begin(executables: Executables) -> tuple[State, Position]:
        if donor:
            state = State(donor.checkpoints.restore_variables(donor_step, weights), {})
        else:
            state = State(executables.initialise(planning.config.seed), {})
        executables.enter(computations.stages[0], state)
        return state, Position()

    return begin


def _new_folder(name: str) -> Path:
    return Path("runs") / f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}"


def _lasting_path(data: str | Path | None) -> str | None:
    if data is None:
        return None
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)
