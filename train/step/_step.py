"""One training step, as a pure function of the state, for any levers."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from train.memory._chunks import leading_size, scan_chunks, sum_chunks
from train.memory._early import EarlySites
from train.memory._placement import Placement
from train.memory._scatters import with_scatters_merged
from train.memory._sites import Sites
from train.memory._submodules import watching
from train.step._blueprint import Blueprint, Variables
from train.step._opt_ins import OptIns
from train.step._update import Update, either
from train.task._task import Batch, Context, Group, Phase, Stage, Term

Metrics = dict[str, Array]
_RESERVED_NAMES = ("step", "loss", "grad_norm")
CHANGED = "(changed the state)"
"""Among a step's metrics. It is 0 if a value was seen not to be finite before any update."""


class State(NamedTuple):
    variables: Variables
    optimizers: dict[str, optax.OptState]
    """By the name of the group."""


class Clock(NamedTuple):
    """Where a run stands. These are arguments, so that one executable serves every run."""

    seed: Any
    step: Any
    epoch: Any

    @staticmethod
    def at(seed: int, step: int = 0, epoch: float = 0.0) -> "Clock":
        return Clock(np.uint32(seed), np.uint32(step), np.float32(epoch))

    def keys(self, batch: Batch) -> Array:
        """One key per example, which depends on the seed, the step and its place in the batch."""
        # Stream 0 of the seed initialises the weights, and stream 2 serves inference.
        stream = jax.random.fold_in(jax.random.key(self.seed), 1)
        return jax.random.split(jax.random.fold_in(stream, self.step), leading_size(batch))


class _SharedPass(NamedTuple):
    result: Any
    pull_back: Callable[[Any], tuple[Variables]]
    changes: Variables


class _Gradient(NamedTuple):
    gradients: Variables
    loss: Array
    terms: Metrics
    changes: Variables


@dataclass(frozen=True)
class Step:
    blueprint: Blueprint
    stage: Stage
    sites: Sites
    microbatch_size: int | None
    placement: Placement
    submodule_blocks: bool = False
    """For a model that marks no sites."""
    opt_ins: OptIns = field(default_factory=OptIns)
    early_weights: Collection[str] = ()
    """Those that their scan updates. The stage then has one phase, and the batch runs whole."""

    def __call__(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        return with_scatters_merged(lambda: self._take(state, batch, clock))

    def _take(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        keys = clock.keys(batch)
        initial = state.variables
        shared = self._shared_pass(initial, batch, keys)
        in_parts = self.opt_ins.norm_batch_size is not None
        variables = initial | ({} if in_parts else shared.changes)
        optimizers = dict(state.optimizers)
        metrics: Metrics = {}
        loss = squared_norm = jnp.zeros(())
        finite, changed = jnp.array(True), jnp.array(bool(self.early_weights))
        for index, phase in enumerate(self.stage.phases):
            updates = [self._update(g, variables, optimizers[g.name], clock) for g in phase.groups]
            if in_parts:
                found = self._in_parts(index, initial, variables, shared, batch, keys)
            elif self.microbatch_size is None:
                found = self._updating(updates)._gradient(index, variables, shared, batch, keys)
            else:
                found = self._accumulate(index, initial, variables, shared, batch, keys)
            variables |= found.changes
            finite &= jnp.isfinite(found.loss)
            for group, update in zip(phase.groups, updates, strict=True):
                updated, optimizers[group.name], squares = update.complete(found.gradients, finite)
                finite = cast(Array, update.applied)
                changed |= finite
                variables |= updated
                squared_norm += sum(squares.values())
            if taken := found.terms.keys() & {*metrics, *_RESERVED_NAMES}:
                raise ValueError(f"the loss terms {sorted(taken)} need names of their own")
            metrics |= found.terms
            loss += found.loss
        metrics |= {"loss": loss, "grad_norm": jnp.sqrt(squared_norm), CHANGED: changed}
        variables |= either(changed, self.blueprint.state(variables), self.blueprint.state(initial))
        return State(variables, optimizers), metrics

    def forward(self, state: State, batch: Batch, clock: Clock) -> tuple[Any, Variables]:
        """Every loss without gradients, and what they overwrite: the trace that lists sites."""
        keys, variables = clock.keys(batch), state.variables
        shared, changes = self._shared(variables, batch, keys)
        totals = []
        for index in range(len(self.stage.phases)):
            terms, changed = self._terms(index, variables, shared, batch, keys)
            totals += [term.total for term in terms.values()]
            changes |= changed
        return totals, changes

    def _update(self, group: Group, variables: Variables, optimizer: Any, clock: Clock) -> Update:
        weights = {path: variables[path] for path in self.blueprint.select(group.parameters)}
        group = replace(group, optimizer=self.opt_ins.optimizer(group.optimizer, clock.step))
        if self.placement.shards_optimizer or self.placement.layout.offload_optimizer:
            # A loop over rows would gather the arrays, or fetch them, whole.
            group = replace(group, elementwise=False)
        platform = self.placement.mesh.devices.flat[0].platform
        return Update(group, weights, optimizer, _factor(group, clock), platform)

    def _updating(self, updates: list[Update]) -> "Step":
        """This step, with sites that apply `updates` to the early weights."""
        owners = {path: u for u in updates for path in u.weights if path in self.early_weights}
        return replace(self, sites=EarlySites(self.sites, owners)) if owners else self

    def _shared(self, variables: Variables, batch: Batch, keys: Array) -> tuple[Any, Variables]:
        if self.stage.shared is None:
            return None, {}
        return self._call(self.stage.shared, variables, batch, Context(self.sites, _fold(keys, 0)))

    def _terms(
        self, index: int, variables: Variables, shared: Any, batch: Batch, keys: Array
    ) -> tuple[Mapping[str, Term], Variables]:
        context = Context(self.sites, _fold(keys, index + 1), shared)
        return self._call(self.stage.phases[index].loss, variables, batch, context)

    def _call(
        self, function: Callable[..., Any], variables: Variables, batch: Batch, context: Context
    ) -> tuple[Any, Variables]:
        variables = self.placement.gather(variables)
        variables |= self.opt_ins.operands(self.blueprint.parameters(variables))
        if isinstance(self.sites, EarlySites):
            self.sites.watch(variables)
        model = self.blueprint.build(variables)
        with watching(model, self.sites, self.submodule_blocks):
            result = function(model, self.opt_ins.operands(batch), context)
        return result, self.blueprint.changes(model, variables)

    def _trained(self, variables: Variables, *phases: Phase) -> Variables:
        groups = [group for phase in phases for group in phase.groups]
        return {p: variables[p] for g in groups for p in self.blueprint.select(g.parameters)}

    def _shared_pass(self, variables: Variables, batch: Batch, keys: Array) -> _SharedPass:
        return _SharedPass(
            *jax.vjp(
                self.placement.regathering(
                    lambda trained: self._shared(variables | trained, batch, keys)
                ),
                self._trained(variables, *self.stage.phases),
                has_aux=True,
            )
        )

    def _gradient(
        self,
        index: int,
        variables: Variables,
        shared: _SharedPass,
        batch: Batch,
        keys: Array,
        counts: Mapping[str, ArrayLike] | None = None,
    ) -> _Gradient:
        """One phase's gradient. `counts` are the whole batch's, where `batch` is part of it."""

        def objective(trained: Variables, result: Any) -> tuple[Array, tuple[Metrics, Variables]]:
            terms, changes = self._terms(index, variables | trained, result, batch, keys)
            means = {}
            for name, term in terms.items():
                count = jnp.asarray(term.count if counts is None else counts[name], jnp.float32)
                means[name] = term.total / jnp.where(count > 0, count, 1)
            loss = sum((terms[name].weight * mean for name, mean in means.items()), jnp.zeros(()))
            return loss, (means, changes)

        trained = self._trained(variables, self.stage.phases[index])
        (loss, (terms, changes)), (direct, cotangent) = jax.value_and_grad(
            self.placement.regathering(objective), argnums=(0, 1), has_aux=True, allow_int=True
        )(trained, shared.result)
        # Where the shared pass reads none of this phase's weights, this is dead code.
        (indirect,) = shared.pull_back(cotangent)
        gradients = {path: direct[path] + indirect[path] for path in trained}
        return _Gradient(self.placement.scatter(gradients), loss, terms, changes)

    def _accumulate(
        self,
        index: int,
        initial: Variables,
        variables: Variables,
        shared: _SharedPass,
        batch: Batch,
        keys: Array,
    ) -> _Gradient:
        """One phase's gradient, summed over microbatches that each repeat the shared pass."""
        assert self.microbatch_size is not None
        counts = self._counts(index, variables, shared, batch, keys)

        def part(examples: tuple[Batch, Array]) -> _Gradient:
            shared = self._shared_pass(initial, *examples)
            return self._gradient(index, variables, shared, *examples, counts)._replace(changes={})

        return sum_chunks(
            lambda x: with_scatters_merged(lambda: part(x)), (batch, keys), self.microbatch_size
        )

    def _in_parts(
        self,
        index: int,
        initial: Variables,
        variables: Variables,
        shared: _SharedPass,
        batch: Batch,
        keys: Array,
    ) -> _Gradient:
        """The same for `norm_batch_size`: each part is a batch of its own, and moves the state.

        The shared pass has a state apart, so that it repeats exactly in every phase.
        """
        size = self.opt_ins.norm_batch_size
        assert size is not None
        counts = self._counts(index, variables, shared, batch, keys)

        @jax.jit
        def part(states: tuple[Variables, Variables], examples: tuple[Batch, Array]) -> Any:
            of_shared, own = states
            shared = self._shared_pass(initial | of_shared, *examples)
            own = own | (shared.changes if index == 0 else {})
            found = self._gradient(index, variables | own, shared, *examples, counts)
            return (of_shared | shared.changes, own | found.changes), found._replace(changes={})

        def add(carry: Any, examples: tuple[Batch, Array]) -> tuple[Any, None]:
            states, found = part(carry[0], examples)
            return (states, jax.tree.map(jnp.add, carry[1], found)), None

        states = self.blueprint.state(initial), self.blueprint.state(variables)
        _, shapes = jax.eval_shape(part, states, jax.tree.map(lambda x: x[:size], (batch, keys)))
        start = states, jax.tree.map(jnp.zeros_like, shapes)
        ((_, own), total), _ = scan_chunks(add, start, (batch, keys), size, in_order=True)
        return total._replace(changes=own)

    def _counts(
        self, index: int, variables: Variables, shared: _SharedPass, batch: Batch, keys: Array
    ) -> dict[str, ArrayLike]:
        """Nothing else of this pass over the whole batch is used, so the compiler drops it."""
        whole, _ = self._terms(index, variables, shared.result, batch, keys)
        return {name: term.count for name, term in whole.items()}


def _factor(group: Group, clock: Clock) -> ArrayLike | None:
    schedules = [
        (group.epoch_schedule, clock.epoch),
        (group.step_schedule, jnp.float32(clock.step)),
    ]
    factors = [schedule(time) for schedule, time in schedules if schedule is not None]
    return functools.reduce(jnp.multiply, factors) if factors else None


def _fold(keys: Array, stream: int) -> Array:
    return jax.vmap(lambda key: jax.random.fold_in(key, stream))(keys)
