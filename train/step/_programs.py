"""Every program of a run, from initialisation to evaluation, as a plain function and its shapes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from train.common._errors import InputError
from train.runtime._arrays import share_bytes
from train.step._bounds import TooLargeError, bounded_trace, check_arguments, check_program
from train.step._layers import naming_layers
from train.step._model import AbstractModel, Variables, variables_of
from train.step._opt_ins import OptIns
from train.step._step import Clock, State, Step
from train.task._batches import check_batch
from train.task._chunks import leading_size, near_divisor
from train.task._mistakes import checked_shapes, checked_stages
from train.task._sites import Sites
from train.task._task import Batch, Context, Group, Program, Stage, Task
from train.task._terms import SCALAR
from train.task._validation import CannotValidateError

INITIALISE = "initialise weights"
_MAX_STEPS = 256
"""Each batch shape of each stage is a program to compile."""
_MOST_NAMED = 12
_SPLIT_FACTOR = 4
"""Each way to split a program has parts this many times smaller than the one before."""


class Split(NamedTuple):
    """How a program is cut up in ways that only the task can vouch for. The results stay."""

    pieces: int = 1
    """Of each axis that `Sites.map` or `Sites.sum` declares."""
    microbatch_size: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchProgram:
    """A step or an evaluation, which takes the state or the variables, a batch and the clock."""

    name: str
    build: Callable[[Split], Callable[..., Any]]
    splits: Sequence[Split]
    """The alternatives that the planner is offered, from none to the finest."""
    state: State
    """The shapes of all that stays in memory while it runs."""
    batch: Batch
    trains: bool = False
    """Whether it takes the whole state and overwrites it. Otherwise it reads the variables."""
    ties_examples: bool = False
    """Whether microbatches would change its results."""
    caller_bytes: int = 0

    @property
    def arguments(self) -> tuple[Any, Batch, Clock]:
        return self.state if self.trains else self.state.variables, self.batch, Clock.at(0)


class Programs:
    def __init__(self, task: Task, opt_ins: OptIns | None = None) -> None:
        self.task, self.opt_ins = task, opt_ins or OptIns()
        with bounded_trace(INITIALISE):
            self.model = AbstractModel(task)
        check_arguments(INITIALISE, self.model.shapes)
        self.stages = checked_stages(task.stages())
        self._optimizer_shapes: dict[tuple[str, int], Any] = {}
        self._batch_shapes: dict[str, Sequence[Batch]] = {}
        self._check_groups()
        self.cannot_validate: CannotValidateError | None = None
        """Why `training` has left out the programs of `val_loss`, if it has."""

    def stage_at(self, steps_done: int) -> Stage:
        return [stage for stage in self.stages if stage.start <= steps_done][-1]

    def batch_shapes(self, stage: Stage) -> Sequence[Batch]:
        if stage.name not in self._batch_shapes:
            shapes = stage.batch_shapes or self.task.batch_shapes()
            self._batch_shapes[stage.name] = checked_shapes(shapes)
        return self._batch_shapes[stage.name]

    def started_groups(self, stage: Stage) -> list[Group]:
        """The groups that the stage before did not have."""
        before = [earlier for earlier in self.stages if earlier.start < stage.start][-1:]
        kept = {group.name for earlier in before for group in groups_of(earlier)}
        return [group for group in groups_of(stage) if group.name not in kept]

    def state_shapes(self, stage: Stage) -> State:
        """A group that goes on through stages has the very same shapes, so it lies alike in all."""
        started, optimizers = {group.name for group in self.started_groups(stage)}, {}
        for group in groups_of(stage):
            if (key := (group.name, stage.start)) not in self._optimizer_shapes:
                self._optimizer_shapes[key] = (
                    jax.eval_shape(self.start([group]), self.model.shapes)
                    if group.name in started
                    else self.state_shapes(self.stage_at(stage.start - 1)).optimizers
                )[group.name]
            optimizers[group.name] = self._optimizer_shapes[key]
        return State(self.model.shapes, optimizers)

    def start_name(self, stage: Stage) -> str:
        return f"start {stage.name}"

    def step_name(self, stage: Stage, batch: Batch) -> str:
        """The program that takes a batch of this shape."""
        place = check_batch(batch, known := self.batch_shapes(stage))
        bucket = f", shape {place + 1}" if len(known) > 1 else ""
        return f"{stage.name} step{bucket}"

    def initialise(self, clock: Clock) -> Variables:
        key = jax.random.fold_in(jax.random.key(clock.seed), 0)
        return variables_of(self.task.model(nnx.Rngs(key)))

    def start(self, groups: Sequence[Group]) -> Callable[[Variables], dict[str, Any]]:
        """A function that creates the optimiser state of these groups."""

        def state_of(group: Group, variables: Variables) -> Any:
            weights = {path: variables[path] for path in self.model.select(group.parameters)}
            return self.opt_ins.optimizer(group.optimizer, 0).init(weights)

        def start(variables: Variables) -> dict[str, Any]:
            return {group.name: state_of(group, variables) for group in groups}

        return start

    def training(self, devices: int = 1, platform: str = "cpu") -> list[BatchProgram]:
        """The steps and the evaluations of a training run."""
        batches = [(stage, batch) for stage in self.stages for batch in self.batch_shapes(stage)]
        if len(batches) > _MAX_STEPS:
            raise TooLargeError(f"The stages have over {_MAX_STEPS} batch shapes to compile.")
        steps = [self._step(stage, batch, devices, platform) for stage, batch in batches]
        largest = max((step.state for step in steps), key=share_bytes)
        for program in self.task.evaluation_programs():
            try:
                steps.append(self.inference(program, devices, platform, largest.optimizers))
            except CannotValidateError as error:
                self.cannot_validate = error
        return steps

    def evaluation_names(self) -> Sequence[str] | None:
        """What the evaluations may log, or None if the task does not say."""
        if type(self.task).evaluate is Task.evaluate:
            return [f"val_{name}" for name in self._loss_names]
        return self.task.metric_names()

    @functools.cached_property
    def _loss_names(self) -> list[str]:
        """`loss`, and the terms of every stage."""
        names = ["loss"]
        for stage in self.stages:
            totals, _ = self._forward(stage.name, stage, Sites(), self.batch_shapes(stage)[0])
            names += [name for name in totals if name not in (SCALAR, *names)]
        return names

    def _forward(self, name: str, stage: Stage, sites: Sites, batch: Batch) -> Any:
        forward = Step(self.model, stage, sites, self.opt_ins).forward
        return self._checked(name, jax.jit(lambda *args: forward(*args)), batch)

    def _step(self, stage: Stage, batch: Batch, devices: int, platform: str) -> BatchProgram:
        name, state, size = (
            self.step_name(stage, batch),
            self.state_shapes(stage),
            leading_size(batch),
        )
        sites, opt_ins = Sites(_platform=platform), self.opt_ins
        totals, changes = self._forward(name, stage, sites, batch)
        # State that the forward pass changes, such as running statistics, ties the examples.
        # So does a scalar loss, which does not say how the losses of parts would add up.
        independent = stage.independent_examples and not changes and SCALAR not in totals
        if independent or (opt_ins.norm_batch_size or 0) >= size:
            opt_ins = dataclasses.replace(opt_ins, norm_batch_size=None)  # It would change nothing.

        def build(split: Split) -> Callable[..., Any]:
            sites = Sites(_pieces=split.pieces, _devices=devices, _platform=platform)
            pure = Step(self.model, stage, sites, opt_ins, split.microbatch_size, devices)

            def step(state: State, batch: Batch, clock: Clock) -> Any:
                return pure(state, batch, clock)

            return step

        splits = _declared_splits(sites)
        if independent:
            sizes = [near_divisor(size // parts, size) for parts in _part_counts(size)]
            splits += [Split(splits[-1].pieces, each) for each in sizes]
        return BatchProgram(
            name=name,
            build=build,
            splits=splits,
            state=state,
            batch=batch,
            trains=True,
            ties_examples=not independent and size > 1,
        )

    def inference(
        self,
        program: Program,
        devices: int = 1,
        platform: str = "cpu",
        optimizers: dict[str, Any] | None = None,
    ) -> BatchProgram:
        """`optimizers` is the state that waits in memory meanwhile."""

        def run(sites: Sites, variables: Variables, batch: Batch, clock: Clock) -> Any:
            # One key for all, so that a result depends on neither its place nor its neighbours.
            key = jax.random.fold_in(jax.random.key(clock.seed), 2)
            context = Context(sites, jnp.broadcast_to(key, (leading_size(batch),)))
            model = self.model.build(variables)
            model.eval()
            with naming_layers(model):
                return program.function(model, batch, context)

        @functools.cache
        def build(split: Split) -> Callable[..., Any]:
            own = (
                sites
                if split == Split()
                else Sites(_pieces=split.pieces, _devices=devices, _platform=platform)
            )
            return jax.jit(functools.partial(run, own))  # The check and the plan share its trace.

        sites = Sites(_devices=devices, _platform=platform)
        self._checked(program.name, build(Split()), program.batch)
        return BatchProgram(
            name=program.name,
            build=build,
            splits=_declared_splits(sites),
            state=State(self.model.shapes, optimizers or {}),
            batch=program.batch,
            caller_bytes=program.caller_bytes,
        )

    def _checked(self, name: str, forward: Any, batch: Batch) -> Any:
        """The shapes of a jitted forward pass's results, unless it is too large to compile."""
        check_arguments(name, (self.model.shapes, batch))
        with bounded_trace(name):
            traced = forward.trace(self.model.shapes, batch, Clock.at(0))
        check_program(name, traced.jaxpr)
        return traced.out_info

    def _check_groups(self) -> None:
        paths = self.model.select(...)
        for group in (group for stage in self.stages for group in groups_of(stage)):
            if not paths:
                raise InputError("The model has no parameters. Keep its weights in nnx.Param.")
            if not self.model.select(group.parameters):
                parts = list(self.model.parameter_counts())
                raise InputError(
                    f"The filter of the group {group.name!r} selects nothing. The parameters have "
                    f"paths such as {paths[0]}, under {', '.join(parts[:_MOST_NAMED])}. Use "
                    f"nnx.PathContains({parts[0]!r}) for one part, or nnx.Param for all."
                )


def groups_of(stage: Stage) -> list[Group]:
    return [group for phase in stage.phases for group in phase.groups]


def _declared_splits(sites: Sites) -> list[Split]:
    """For a program that has been traced with these `sites`."""
    return [Split(pieces) for pieces in (1, *_part_counts(sites._longest))]


def _part_counts(length: int) -> list[int]:
    """Rising, up to one item a part."""
    counts = [_SPLIT_FACTOR**power for power in (1, 2, 3)]
    return [count for count in counts if 2 * count <= length] + [length] * (length > 1)
