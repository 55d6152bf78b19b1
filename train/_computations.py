"""Every program of a run, from initialisation to evaluation, described by shapes alone."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from train._blueprint import Blueprint, Variables, variables_of
from train._errors import InputError
from train._step import Clock, State, Step
from train._task import Batch, Context, Group, Program, Stage, Task
from train.memory._analysis import Computation, size_bytes
from train.memory._chunks import leading_size
from train.memory._plan import Levers
from train.memory._sites import Sites

INITIALISE = "initialise weights"


class Computations:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.blueprint = Blueprint(task)
        self.stages = list(task.stages())
        self._check_stages()

    def stage_at(self, steps_done: int) -> Stage:
        return [stage for stage in self.stages if stage.start <= steps_done][-1]

    def batch_shapes(self, stage: Stage) -> Sequence[Batch]:
        return stage.batch_shapes or self.task.batch_shapes()

    def started_groups(self, stage: Stage) -> list[Group]:
        """The groups that the stage before did not have."""
        before = [earlier for earlier in self.stages if earlier.start < stage.start][-1:]
        kept = {group.name for earlier in before for group in groups_of(earlier)}
        return [group for group in groups_of(stage) if group.name not in kept]

    def state_shapes(self, stage: Stage) -> State:
        shapes = self.blueprint.shapes
        return State(shapes, jax.eval_shape(self._start(groups_of(stage)), shapes))

    def start_name(self, stage: Stage) -> str:
        return f"start {stage.name}"

    def step_name(self, stage: Stage, batch: Batch) -> str:
        """The program that takes a batch of this shape."""
        known = [_signature(shapes) for shapes in self.batch_shapes(stage)]
        if _signature(batch) not in known:
            raise ValueError(f"the batch {_signature(batch)} is not in batch_shapes(): {known}")
        bucket = f", shape {known.index(_signature(batch)) + 1}" if len(known) > 1 else ""
        return f"{stage.name} step{bucket}"

    def training(self) -> list[Computation]:
        """Everything that a training run executes."""
        computations = [self._initialise()]
        for stage in self.stages:
            computations.append(self._stage_start(stage))
            computations += [self._step(stage, batch) for batch in self.batch_shapes(stage)]
        idle_bytes = max(size_bytes(self.state_shapes(s).optimizers) for s in self.stages)
        return computations + self.inference(self.task.evaluation_programs(), idle_bytes)

    def inference(self, programs: Sequence[Program], idle_bytes: int = 0) -> list[Computation]:
        return [self._inference(program, idle_bytes) for program in programs]

    def _initialise(self) -> Computation:
        def initialise(clock: Clock) -> Variables:
            key = jax.random.fold_in(jax.random.key(clock.seed), 0)
            return variables_of(self.task.model(nnx.Rngs(key)))

        return Computation(
            name=INITIALISE,
            build=lambda _: initialise,
            arguments=(Clock.at(0),),
            state_bytes=size_bytes(self.blueprint.shapes),
        )

    def _start(self, groups: Sequence[Group]) -> Callable[[Variables], dict[str, Any]]:
        select = self.blueprint.select
        return lambda variables: {
            group.name: group.optimizer.init({p: variables[p] for p in select(group.parameters)})
            for group in groups
        }

    def _stage_start(self, stage: Stage) -> Computation:
        """Creates the optimiser state of the stage's new groups."""
        state, started = self.state_shapes(stage), self.started_groups(stage)
        kept = state.optimizers.keys() - {group.name for group in started}
        return Computation(
            name=self.start_name(stage),
            build=lambda _: self._start(started),
            arguments=(state.variables,),
            state_bytes=size_bytes(state),
            idle_bytes=size_bytes([state.optimizers[name] for name in kept]),
        )

    def _step(self, stage: Stage, batch: Batch) -> Computation:
        def build(levers: Levers) -> Callable[..., Any]:
            return Step(self.blueprint, stage, Sites(levers), levers.microbatch_size).__call__

        def forward(sites: Sites) -> Callable[..., Any]:
            return Step(self.blueprint, stage, sites).forward

        arguments = (self.state_shapes(stage), batch, Clock.at(0))
        trained = {p for group in groups_of(stage) for p in self.blueprint.select(group.parameters)}
        # State that the forward pass changes, such as running statistics, ties the examples.
        independent = stage.independent_examples and not (
            self.blueprint.has_state and jax.eval_shape(forward(Sites()), *arguments)[1]
        )
        return Computation(
            name=self.step_name(stage, batch),
            build=build,
            forward=forward,
            arguments=arguments,
            state_bytes=size_bytes(arguments[0]),
            batch_bytes=size_bytes(batch),
            trains=True,
            gradient_bytes=size_bytes([self.blueprint.shapes[path] for path in trained]),
            batch_size=leading_size(batch),
            independent_examples=independent,
        )

    def _inference(self, program: Program, idle_bytes: int) -> Computation:
        def run(sites: Sites, variables: Variables, batch: Batch, clock: Clock) -> Any:
            # One key for all, so that a result depends on neither its place nor its neighbours.
            key = jax.random.fold_in(jax.random.key(clock.seed), 2)
            context = Context(sites, jnp.broadcast_to(key, (leading_size(batch),)))
            return program.function(self.blueprint.build(variables), batch, context)

        return Computation(
            name=program.name,
            build=lambda levers: functools.partial(run, Sites(levers)),
            forward=lambda sites: functools.partial(run, sites),
            arguments=(self.blueprint.shapes, program.batch, Clock.at(0)),
            state_bytes=size_bytes(self.blueprint.shapes) + idle_bytes,
            idle_bytes=idle_bytes,
            batch_bytes=size_bytes(program.batch),
        )

    def _check_stages(self) -> None:
        starts = [stage.start for stage in self.stages]
        if starts[:1] != [0] or starts != sorted(set(starts)):
            raise InputError(f"Stages must start at 0 and then at rising steps, not at {starts}.")
        if len({stage.name for stage in self.stages}) < len(self.stages):
            raise InputError("Two stages have the same name. Give each its own.")
        for stage in self.stages:
            names = [group.name for group in groups_of(stage)]
            if len(set(names)) < len(names):
                raise InputError(f"The groups of the stage {stage.name!r} need distinct names.")
            for group in groups_of(stage):
                if not self.blueprint.select(group.parameters):
                    raise InputError(f"The filter of the group {group.name!r} selects nothing.")


def groups_of(stage: Stage) -> list[Group]:
    return [group for phase in stage.phases for group in phase.groups]


def _signature(batch: Batch) -> list[tuple[int, ...]]:
    return [tuple(leaf.shape) for leaf in jax.tree.leaves(batch)]
