"""Where a run's state comes from. Files are checked at once, and loaded only after planning."""

from collections.abc import Callable
from pathlib import Path

from train._blueprint import Variables
from train._checkpoints import Checkpoints, Position
from train._computations import Computations
from train._errors import InputError
from train._executables import Executables
from train._step import State
from train._weight_files import WeightFile, load_into
from train._workdir import Workdir

Start = Callable[[Executables], tuple[State, Position]]


def donor_at(path: str | Path) -> Workdir | WeightFile:
    """What `--init_from` names."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check --init_from.")
    return Workdir(path) if path.is_dir() else WeightFile(path)


def resume(
    computations: Computations, checkpoints: Checkpoints, step: int, allow_changes: bool
) -> Start:
    stage = computations.stage_at(max(0, step - 1))
    shapes = computations.state_shapes(stage)
    if allow_changes:
        # The stage may have been moved back, as when an encoder is unfrozen from now on.
        for group in computations.started_groups(stage):
            if not checkpoints.has_optimizer(step, group.name):
                del shapes.optimizers[group.name]
    checkpoints.check(step, shapes)
    position = checkpoints.position(step)

    def start(executables: Executables) -> tuple[State, Position]:
        variables, optimizers = executables.computations.state_slots(stage)
        slots = State(variables, {name: optimizers[name] for name in shapes.optimizers})
        state = checkpoints.restore(step, slots)
        executables.enter(stage, state)
        return state, position

    return start


def begin(
    computations: Computations, seed: int, donor: Workdir | WeightFile | None, *, pretrained: bool
) -> Start:
    """Step 0, with another run's weights, a file's, or else new ones."""
    task, shapes = computations.task, computations.blueprint.shapes
    loaders = task.pretrained_variables() if pretrained and not donor else {}
    if isinstance(donor, WeightFile):
        loaders = donor.loaders(task, shapes)
    elif donor:
        _, donor_step = donor.trained()
        donor.checkpoints.check(donor_step, State(shapes, {}))

    def weights(executables: Executables) -> Variables:
        slots = executables.computations.variable_slots()
        if isinstance(donor, Workdir):
            return donor.checkpoints.restore_variables(donor_step, slots)
        variables = executables.initialise(seed) if shapes.keys() - loaders.keys() else {}
        return load_into(variables, loaders, slots)

    def start(executables: Executables) -> tuple[State, Position]:
        state = State(weights(executables), {})
        executables.enter(computations.stages[0], state)
        return state, Position()

    return start
