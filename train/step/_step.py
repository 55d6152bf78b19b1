"""One training step, as a plain function of the state, a batch and the clock."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from train.common._errors import InputError
from train.step._layers import naming_layers
from train.step._model import AbstractModel, Variables
from train.step._opt_ins import OptIns
from train.step._rates import learning_rate, rate_names
from train.task._chunks import leading_size, scan_chunks, sum_chunks
from train.task._sites import Sites
from train.task._task import Batch, Context, Group, Phase, Stage
from train.task._terms import SCALAR, Term, terms_of

Metrics = dict[str, Array]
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
    model: AbstractModel
    stage: Stage
    sites: Sites = field(default_factory=Sites)
    opt_ins: OptIns = field(default_factory=OptIns)
    microbatch_size: int | None = None
    devices: int = 1
    """Each microbatch takes examples from the share of every device."""

    def __call__(self, state: State, batch: Batch, clock: Clock) -> tuple[State, Metrics]:
        keys = clock.keys(batch)
        initial = state.variables
        shared = self._shared_pass(initial, batch, keys)
        in_parts = self.opt_ins.norm_batch_size is not None
        variables = initial | ({} if in_parts else shared.changes)
        optimizers = dict(state.optimizers)
        metrics: Metrics = {}
        rates: dict[str, Any] = {}
        loss = squared_norm = jnp.zeros(())
        finite, changed = jnp.array(True), jnp.array(False)
        for index, phase in enumerate(self.stage.phases):
            if in_parts:
                found = self._in_parts(index, initial, variables, shared, batch, keys)
            elif self.microbatch_size is None:
                found = self._gradient(index, variables, shared, batch, keys)
            else:
                found = self._accumulate(index, initial, variables, shared, batch, keys)
            variables |= found.changes
            finite &= jnp.isfinite(found.loss)
            for group in phase.groups:
                gradients = {p: found.gradients[p] for p in self.model.select(group.parameters)}
                squares = sum(((g * g).sum() for g in gradients.values()), jnp.zeros(()))
                # Only a clipped group waits for its whole gradient anyway. Any other would have to
                # hold all gradients just to ask whether they are finite.
                if (bound := group.clip_norm) is not None:
                    finite &= jnp.isfinite(squares)
                    scale = bound / jnp.maximum(jnp.sqrt(squares), bound)
                    gradients = optax.tree.scale(scale, gradients)
                old = {path: variables[path] for path in gradients}, optimizers[group.name]
                new = self._updated(group, *old, gradients, clock)
                rates[group.name] = _rate(group, old[1], new[1], clock)
                weights, optimizers[group.name] = _either(finite, new, old)
                variables |= weights
                changed |= finite
                squared_norm += squares
            metrics |= {name: mean for name, mean in found.terms.items() if name != SCALAR}
            loss += found.loss
        metrics |= {"loss": loss, "grad_norm": jnp.sqrt(squared_norm), CHANGED: changed}
        variables |= _either(changed, *map(self.model.state, (variables, initial)))
        return State(variables, optimizers), _named_rates(rates) | metrics

    def forward(self, variables: Variables, batch: Batch, clock: Clock) -> tuple[Any, Variables]:
        """The terms' totals by name, and what the pass overwrites, such as running statistics."""
        keys, totals = clock.keys(batch), dict[str, list[Array]]()
        shared, changes = self._shared(variables, batch, keys)
        for index in range(len(self.stage.phases)):
            terms, changed = self._terms(index, variables, shared, batch, keys)
            if taken := sorted(terms.keys() & totals.keys() - {SCALAR}):
                raise InputError(f"Two phases have a term {taken[0]!r}. Give each its own name.")
            for name, term in terms.items():
                totals.setdefault(name, []).append(term.total)
            changes |= changed
        return totals, changes

    def _updated(
        self, group: Group, weights: Variables, state: Any, gradients: Variables, clock: Clock
    ) -> tuple[Variables, optax.OptState]:
        optimizer = self.opt_ins.optimizer(group.optimizer, clock.step)
        updates, state = optimizer.update(gradients, state, weights)
        if (factor := _factor(group, clock)) is not None:
            updates = optax.tree.scale(factor, updates)
        return optax.apply_updates(weights, updates), state

    def _shared(self, variables: Variables, batch: Batch, keys: Array) -> tuple[Any, Variables]:
        if self.stage.shared is None:
            return None, {}
        return self._call(self.stage.shared, variables, batch, Context(self.sites, _fold(keys, 0)))

    def _terms(
        self, index: int, variables: Variables, shared: Any, batch: Batch, keys: Array
    ) -> tuple[Mapping[str, Term], Variables]:
        context = Context(self.sites, _fold(keys, index + 1), shared)
        result, changes = self._call(self.stage.phases[index].loss, variables, batch, context)
        return terms_of(result, leading_size(batch)), changes

    def _call(
        self, function: Callable[..., Any], variables: Variables, batch: Batch, context: Context
    ) -> tuple[Any, Variables]:
        variables = variables | self.opt_ins.operands(self.model.parameters(variables))
        model = self.model.build(variables)
        with naming_layers(model):
            result = function(model, self.opt_ins.operands(batch), context)
        return result, self.model.changes(model, variables)

    def _trained(self, variables: Variables, *phases: Phase) -> Variables:
        groups = [group for phase in phases for group in phase.groups]
        return {p: variables[p] for g in groups for p in self.model.select(g.parameters)}

    def _shared_pass(self, variables: Variables, batch: Batch, keys: Array) -> _SharedPass:
        return _SharedPass(
            *jax.vjp(
                lambda trained: self._shared(variables | trained, batch, keys),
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
        (loss, (terms, changes)), (gradients, cotangent) = jax.value_and_grad(
            objective, argnums=(0, 1), has_aux=True, allow_int=True
        )(trained, shared.result)
        if self.stage.shared is not None:
            # Where the shared pass reads none of this phase's weights, this is dead code.
            (indirect,) = shared.pull_back(cotangent)
            gradients = {path: gradients[path] + indirect[path] for path in trained}
        return _Gradient(gradients, loss, terms, changes)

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

        return sum_chunks(part, (batch, keys), self.microbatch_size, self.devices)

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

        states = self.model.state(initial), self.model.state(variables)
        _, shapes = jax.eval_shape(part, states, jax.tree.map(lambda x: x[:size], (batch, keys)))
        start = states, jax.tree.map(jnp.zeros_like, shapes)
        ((_, own), total), _ = scan_chunks(add, start, (batch, keys), size)
        return total._replace(changes=own)

    def _counts(
        self, index: int, variables: Variables, shared: _SharedPass, batch: Batch, keys: Array
    ) -> dict[str, ArrayLike]:
        """Nothing else of this pass over the whole batch is used, so the compiler drops it."""
        whole, _ = self._terms(index, variables, shared.result, batch, keys)
        return {name: term.count for name, term in whole.items()}


def _either(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def _factor(group: Group, clock: Clock) -> ArrayLike | None:
    schedules = [
        (group.epoch_schedule, clock.epoch),
        (group.step_schedule, jnp.float32(clock.step)),
    ]
    factors = [schedule(time) for schedule, time in schedules if schedule is not None]
    return functools.reduce(jnp.multiply, factors) if factors else None


def _rate(group: Group, before: Any, after: Any, clock: Clock) -> Array | None:
    rate, factor = learning_rate(group.optimizer, before, after), _factor(group, clock)
    if rate is None or jnp.ndim(rate):
        return None
    return jnp.asarray(rate if factor is None else rate * factor, jnp.float32)


def _named_rates(rates: Mapping[str, Array | None]) -> Metrics:
    names = rate_names(list(rates))
    return {n: rate for n, rate in zip(names, rates.values(), strict=True) if rate is not None}


def _fold(keys: Array, stream: int) -> Array:
    return jax.vmap(lambda key: jax.random.fold_in(key, stream))(keys)
