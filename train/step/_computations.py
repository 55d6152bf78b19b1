"""Every program of a run, from initialisation to evaluation, described by shapes alone."""

import collections
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from train.common._errors import InputError
from train.memory._analysis import Computation
from train.memory._bounds import TooLargeError, bounded_trace, check_arguments
from train.memory._chunks import EXAMPLES, leading_size
from train.memory._device import Device
from train.memory._early import scanned_weights
from train.memory._placement import Placement
from train.memory._plan import Layout, Levers
from train.memory._sites import Sites
from train.memory._slots import Slot, device_bytes
from train.memory._submodules import marks_sites, watching
from train.memory._survey import streamed_weights
from train.step._blueprint import Blueprint, Variables, variables_of
from train.step._opt_ins import OptIns
from train.step._step import Clock, State, Step
from train.task._task import Batch, Context, Group, Program, Stage, Task

INITIALISE = "initialise weights"
_MOST_STEPS = 256
"""Each batch shape of each stage is a program to compile."""


class Computations:
    def __init__(
        self, task: Task, device: Device | None = None, opt_ins: OptIns | None = None
    ) -> None:
        self.task, self.device = task, device or Device.default()
        self.opt_ins = opt_ins or OptIns()
        self.placement = Placement(self.device.members)
        with bounded_trace(INITIALISE):
            self.blueprint = Blueprint(task)
        check_arguments(INITIALISE, self.blueprint.shapes)
        self.stages = list(task.stages())
        self._check_stages()

    def under(self, device: Device, layout: Layout) -> "Computations":
        """The same programs, with their arrays laid out in another way."""
        split_axes = self.streamed_weights if layout.sharding == "layers" else {}
        other = copy.copy(self)
        other.device, other.placement = device, Placement(device.members, layout, split_axes)
        return other

    @functools.cached_property
    def streamed_weights(self) -> dict[str, int]:
        exact = copy.copy(self)
        exact.opt_ins = OptIns()  # A weight that is cast on its way would not be recognised.
        steps = (exact._step(stage, self.batch_shapes(stage)[0]) for stage in self.stages)
        return {path: axis for step in steps for path, axis in streamed_weights(step).items()}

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

    def state_slots(self, stage: Stage, placement: Placement | None = None) -> State:
        placement, (variables, optimizers) = placement or self.placement, self.state_shapes(stage)
        return State(placement.variables(variables), placement.optimizers(optimizers, variables))

    def variable_slots(self) -> dict[str, Slot]:
        return self.placement.variables(self.blueprint.shapes)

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
        if sum(len(self.batch_shapes(stage)) for stage in self.stages) > _MOST_STEPS:
            raise TooLargeError(f"The stages have over {_MOST_STEPS} batch shapes to compile.")
        computations = [self._initialise()]
        for stage in self.stages:
            computations.append(self._stage_start(stage))
            computations += [self._step(stage, batch) for batch in self.batch_shapes(stage)]
        idle_bytes = max(device_bytes(self.state_slots(s).optimizers) for s in self.stages)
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
            mesh=self.placement.mesh,
            inputs=(None,),
            outputs=self.variable_slots(),
            state_bytes=device_bytes(self.variable_slots()),
        )

    def _start(self, groups: Sequence[Group]) -> Callable[[Variables], dict[str, Any]]:
        def start(group: Group, variables: Variables) -> Any:
            weights = {path: variables[path] for path in self.blueprint.select(group.parameters)}
            return self.opt_ins.optimizer(group.optimizer, 0).init(weights)

        return lambda variables: {group.name: start(group, variables) for group in groups}

    def _stage_start(self, stage: Stage) -> Computation:
        """Creates the optimiser state of the stage's new groups."""
        state, started = self.state_slots(stage), self.started_groups(stage)
        kept = state.optimizers.keys() - {group.name for group in started}
        return Computation(
            name=self.start_name(stage),
            build=lambda _: self._start(started),
            arguments=(self.blueprint.shapes,),
            mesh=self.placement.mesh,
            inputs=(state.variables,),
            outputs={group.name: state.optimizers[group.name] for group in started},
            state_bytes=device_bytes(state),
            idle_bytes=device_bytes([state.optimizers[name] for name in kept]),
        )

    def _step(self, stage: Stage, batch: Batch) -> Computation:
        name = self.step_name(stage, batch)
        check_arguments(name, (self.blueprint.shapes, batch))
        placement = self.placement.for_batch(batch)
        state, batch_slots = self.state_slots(stage, placement), placement.batch(batch)

        def plain(sites: Sites) -> Step:
            return Step(self.blueprint, stage, sites, None, self._unsharded, opt_ins=self.opt_ins)

        @functools.cache
        def unmarked() -> bool:
            with bounded_trace(name):
                return not marks_sites(lambda sites: plain(sites).forward, *arguments)

        def build(levers: Levers) -> Callable[..., Any]:
            sites, size = self._sites(levers), levers.microbatch_size
            blocks = bool(levers.recompute) and unmarked()
            scans = levers.early_updates if size is None else ()
            early = [path for path, scan in scanned().items() if scan in scans] if scans else []
            return Step(
                self.blueprint, stage, sites, size, placement, blocks, opt_ins, early
            ).__call__

        @functools.cache
        def scanned() -> dict[str, str]:
            allowed = self._may_update_early(stage)
            found = scanned_weights(lambda s: plain(s).forward, arguments) if allowed else {}
            return {path: scan for path, scan in found.items() if path in allowed}

        @functools.cache
        def early_bytes() -> dict[str, int]:
            sizes = collections.Counter[str]()
            for path, scan in scanned().items():
                sizes[scan] += device_bytes(gradients[path])
            return sizes

        def gradient_bytes(groups: Sequence[Group]) -> int:
            return device_bytes([gradients[path] for path in self._paths(groups)])

        def forward(sites: Sites) -> Callable[..., Any]:
            return dataclasses.replace(plain(sites), submodule_blocks=unmarked()).forward

        arguments = (self.state_shapes(stage), batch, Clock.at(0))
        gradients = placement.gradients(self.blueprint.shapes)
        # State that the forward pass changes, such as running statistics, ties the examples.
        with bounded_trace(name):
            independent = stage.independent_examples and not (
                self.blueprint.has_state and jax.eval_shape(plain(Sites()).forward, *arguments)[1]
            )
        opt_ins = self.opt_ins
        if independent or (opt_ins.norm_batch_size or 0) >= leading_size(batch):
            opt_ins = dataclasses.replace(opt_ins, norm_batch_size=None)  # It would change nothing.
        return Computation(
            name=name,
            build=build,
            forward=forward,
            arguments=arguments,
            mesh=placement.mesh,
            inputs=(state, batch_slots, None),
            outputs=(state, None),
            state_bytes=device_bytes(state),
            batch_bytes=device_bytes(batch_slots),
            trains=True,
            gradient_bytes=gradient_bytes(groups_of(stage)),
            clipped_bytes=gradient_bytes([g for g in groups_of(stage) if g.clip_norm is not None]),
            batch_size=leading_size(batch),
            independent_examples=independent,
            early_bytes=early_bytes,
            may_offload=self.device.platform != "cpu",
            loop_work=self.device.profile.iteration_flops,
            faults_pages=self.device.platform == "cpu",
            stream_shares=self._stream_shares(placement),
        )

    def _may_update_early(self, stage: Stage) -> set[str]:
        """The weights whose update needs nothing but their own gradient on this one device."""
        alone = self.placement.layout == Layout() and not self.opt_ins.norm_batch_size
        if not alone or stage.shared or len(stage.phases) > 1:
            return set()
        return self._paths([g for g in groups_of(stage) if g.elementwise and g.clip_norm is None])

    def _paths(self, groups: Sequence[Group]) -> set[str]:
        return {path for group in groups for path in self.blueprint.select(group.parameters)}

    def _inference(self, program: Program, idle_bytes: int) -> Computation:
        def run(
            placement: Placement, sites: Sites, variables: Variables, batch: Batch, clock: Clock
        ) -> Any:
            # One key for all, so that a result depends on neither its place nor its neighbours.
            key = jax.random.fold_in(jax.random.key(clock.seed), 2)
            context = Context(sites, jnp.broadcast_to(key, (leading_size(batch),)))
            model = self.blueprint.build(placement.gather(variables))
            model.eval()
            with watching(model, sites, as_blocks=False):
                return program.function(model, batch, context)

        check_arguments(program.name, (self.blueprint.shapes, program.batch))
        placement = self.placement.for_batch(program.batch)
        variables, batch = (
            placement.variables(self.blueprint.shapes),
            placement.batch(program.batch),
        )
        return Computation(
            name=program.name,
            build=lambda levers: functools.partial(run, placement, self._sites(levers)),
            forward=lambda sites: functools.partial(run, self._unsharded, sites),
            arguments=(self.blueprint.shapes, program.batch, Clock.at(0)),
            mesh=placement.mesh,
            inputs=(variables, batch, None),
            state_bytes=device_bytes(variables) + idle_bytes,
            idle_bytes=idle_bytes,
            batch_bytes=device_bytes(batch),
            caller_bytes=program.caller_bytes,
            batch_size=leading_size(program.batch),
            stream_shares=self._stream_shares(placement),
        )

    def _sites(self, levers: Levers) -> Sites:
        return Sites(levers, _split=self.placement.layout.sharding == "layers")

    def _stream_shares(self, placement: Placement) -> int:
        """A split stream gives each device chunks of its own, for the whole batch."""
        return 1 if placement.layout.sharding == "layers" else placement.mesh.shape[EXAMPLES]

    @property
    def _unsharded(self) -> Placement:
        """For the traces that only look at a model."""
        return Placement(self.device.members[:1])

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
