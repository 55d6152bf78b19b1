"""Where a run's state comes from. Files are checked at once, and loaded only after planning."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from train.common._console import say
from train.common._errors import InputError
from train.common._sizes import format_size
from train.planning._planning import Planning
from train.runtime._arrays import Place, share_bytes
from train.step._executables import Executables
from train.step._model import Variables
from train.step._programs import Programs
from train.step._step import State
from train.task._config import Config, config_values, default_values, keys_of
from train.weights._transfer import Part, describe, transfer
from train.weights._weight_files import WeightFile
from train.weights._weights import SavedStep, Weights, load_into
from train.workdir._checkpoints import Checkpoints, Position
from train.workdir._origin import UNRECORDED, Origin
from train.workdir._workdir import Workdir

Start = Callable[[Executables], tuple[State, Position]]


def donor_at(path: str | Path, held: contextlib.ExitStack) -> Weights:
    """What `--init_from` names: a file, or a workdir's newest checkpoint."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check --init_from.")
    if not path.is_dir():
        return WeightFile(path)
    workdir = Workdir(path)
    return SavedStep(workdir, workdir.checkpoints, workdir.trained(held)[1])


def refuse_other_donor(origin: Origin, path: str | Path, workdir: Path) -> None:
    """A resume loads its own checkpoint, so `--init_from` must be what the run began with."""
    path = Path(path).expanduser()
    if origin.init_from == UNRECORDED:
        say(f"{workdir} goes on from its own checkpoint, and does not load {path}.")
        return
    if not path.exists() and path.name == origin.init_from_name:
        return
    with contextlib.ExitStack() as held:
        if donor_at(path, held).digest() != origin.init_from:
            began = "other weights" if origin.init_from else "new weights"
            raise InputError(
                f"The run in {workdir} began from {began}, so --init_from={path} would be "
                "ignored. Leave it out to go on, or choose another --workdir to start from it."
            )


def refuse_other_start(config: Config, donor: Weights) -> None:
    """A key that chooses the first weights is of no effect, unless it made the donor's too."""
    values, defaults = config_values(config), default_values(config)
    for key in keys_of(config, "start_keys"):
        # An export leaves out a key that holds a path, so then it cannot be told.
        if values[key] not in (defaults[key], donor.keys().get(key, values[key])):
            raise InputError(f"--init_from and {key} both choose the first weights. Drop one.")


def resume(programs: Programs, checkpoints: Checkpoints, step: int, allow_changes: bool) -> Start:
    stage = programs.stage_at(max(0, step - 1))
    shapes = programs.state_shapes(stage)
    if allow_changes:
        # The stage may have been moved back, as when an encoder is unfrozen from now on.
        for group in programs.started_groups(stage):
            if not checkpoints.has_optimizer(step, group.name):
                del shapes.optimizers[group.name]
    checkpoints.check(step, shapes)
    _refuse_dropping(checkpoints.unused(step, shapes.variables), "the checkpoint", allow_changes)
    position = checkpoints.position(step)

    def start(executables: Executables) -> tuple[State, Position]:
        variables, optimizers = executables.state_places(stage)
        places = State(variables, {name: optimizers[name] for name in shapes.optimizers})
        state = checkpoints.restore(step, places)
        executables.enter(stage, state)
        return state, position

    return start


def begin(
    planning: Planning, donor: Weights | None, *, pretrained: bool, allow_changes: bool
) -> Start:
    """Step 0, with another run's weights, a file's, or else new ones."""
    programs = planning.programs
    task, shapes = programs.task, programs.model.shapes
    whole: Collection[str]
    fill: Callable[[Variables, Mapping[str, Place]], Variables]
    parts: Mapping[str, Part] = {}
    if donor is None or (isinstance(donor, WeightFile) and donor.description is None):
        loaders = donor.loaders(task, shapes) if donor else {}
        if pretrained and not donor:
            loaders = task.pretrained_variables()
        whole, fill = loaders, lambda variables, places: load_into(variables, loaders, places)
    else:
        kept = transfer(donor, planning.config, task, shapes, allow_changes=allow_changes)
        _refuse_dropping(donor.unused(shapes), "--init_from", allow_changes)
        _refuse_over_limit(planning, kept.reading_bytes)
        whole, parts, fill = kept.whole, kept.parts, kept.into
    for line in describe(shapes, whole, parts) if donor else ():
        say(line)

    def start(executables: Executables) -> tuple[State, Position]:
        new = executables.initialise(planning.config.seed) if shapes.keys() - whole else {}
        state = State(fill(new, executables.variable_places), {})
        executables.enter(programs.stages[0], state)
        return state, Position()

    return start


def _refuse_over_limit(planning: Planning, reading_bytes: int) -> None:
    """The plan leaves room for reading the run's own arrays, and the donor's may be far larger."""
    devices = planning.devices
    sizes = list(map(share_bytes, planning.programs.model.shapes.values()))
    if devices.platform != "cpu" or reading_bytes <= 2 * max(sizes):
        return
    needed_bytes = sum(sizes) + reading_bytes // devices.sharing + devices.allowance_bytes()
    if needed_bytes > planning.limit_bytes:
        raise InputError(
            f"Taking rows from the arrays of --init_from needs {format_size(needed_bytes)}, over "
            f"the limit of {format_size(planning.limit_bytes)}. Raise --memory_limit for the first "
            "step. The run can then resume under a lower one."
        )


def _refuse_dropping(unused: list[str], holder: str, allow_changes: bool) -> None:
    if not unused:
        return
    problem = f"This model has no use for {len(unused)} of the arrays of {holder}, such as "
    if not allow_changes:
        raise InputError(
            f"{problem}{unused[0]}. Use the config that they were trained with, or pass "
            "--allow_changes to go on without them."
        )
    say(f"{problem}{unused[0]}.")
