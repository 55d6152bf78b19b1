import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import TIGHT, assert_close, assert_same_step, random_variables, take_step
from tests.tasks import toy
from train import Context, Group, Phase, Sites
from train.step._model import AbstractModel
from train.step._programs import Programs, Split
from train.step._step import Clock, State, Step

TASK = toy.config.task()


@functools.cache
def unplanned():
    return take_step(TASK, TASK.batch())


@settings(max_examples=3)
@given(st.builds(Split, st.integers(1, 12), st.none() | st.integers(1, 5)), st.none())
@example(Split(pieces=4), None)
@example(Split(microbatch_size=4), None)
@example(Split(), TIGHT)
@example(Split(3, 2), TIGHT)
def test_any_split_and_the_librarys_levers_match_the_unplanned_step(split, recipe):
    """With dropout, and with a different number of tokens in every example."""
    assert_same_step(take_step(TASK, TASK.batch(), split, recipe=recipe), unplanned())


def test_the_unplanned_step_is_the_plain_gradient():
    batch, keys = TASK.batch(), Clock.at(1, 3).keys(TASK.batch())

    def objective(variables):
        model = AbstractModel(TASK).build(variables)
        shared_keys = jax.vmap(lambda key: jax.random.fold_in(key, 0))(keys)
        shared = toy.encode(model, batch, Context(Sites(), shared_keys))
        terms = toy.loss(model, batch, Context(Sites(), keys, shared))
        return terms["tokens"].total / 21 + 0.1 * terms["size"].total / 6

    before = random_variables(TASK)
    loss, gradients = jax.jit(jax.value_and_grad(objective))(before)
    state, metrics = unplanned()
    assert_close(state.optimizers["head"] | state.optimizers["encoder"], gradients)
    assert_close(state.variables, {path: before[path] - 0.01 * gradients[path] for path in before})
    assert metrics["loss"] == pytest.approx(float(loss), rel=1e-5)
    norm = np.sqrt(sum(np.square(gradient).sum() for gradient in gradients.values()))
    assert metrics["grad_norm"] == pytest.approx(norm, rel=1e-5)


def test_a_batch_of_nothing_but_padding_stays_finite():
    batch = TASK.batch()
    _, metrics = take_step(TASK, batch | {"mask": 0 * batch["mask"]})
    assert metrics["tokens"] == 0
    assert np.isfinite(metrics["grad_norm"])


def test_running_statistics_move_once_and_survive_recomputation():
    task = dataclasses.replace(toy.config, batch_norm=True).task()
    plain = take_step(task, task.batch())
    recomputed = take_step(task, task.batch(), recipe=TIGHT)
    assert_same_step(recomputed, plain)
    means = [step[0].variables["encoder/1/norm/mean"] for step in (plain, recomputed)]
    assert np.abs(means[0]).min() > 0
    assert_close(*means)


@pytest.mark.parametrize(
    ("values", "allowed"),
    [({}, True), ({"independent": False}, False), ({"batch_norm": True}, False)],
)
def test_microbatches_need_a_declaration_and_no_changing_state(values, allowed):
    step, _ = Programs(dataclasses.replace(toy.config, **values).task()).training()
    assert any(split.microbatch_size for split in step.splits) == allowed
    assert step.splits[0] == Split()
    assert step.splits[-1] == Split(11, 1 if allowed else None)


def test_a_group_is_clipped_before_its_optimiser_and_scaled_after_it():
    stage, before = TASK.stages()[0], random_variables(TASK)
    group = Group("all", ..., optax.sgd(1.0), step_schedule=lambda step: 1 / step, clip_norm=1e-3)
    stage = dataclasses.replace(stage, phases=[Phase(toy.loss, [group])])
    step = Step(AbstractModel(TASK), stage).__call__
    state = State(before, {"all": group.optimizer.init(before)})
    after, metrics = jax.jit(step)(state, TASK.batch(), Clock.at(1, 3))
    gradients = unplanned()[0].optimizers["head"] | unplanned()[0].optimizers["encoder"]
    scale = 1e-3 / metrics["grad_norm"] / 3
    moved = {path: before[path] - after.variables[path] for path in before}
    assert_close(moved, {path: scale * gradients[path] for path in before}, 1e-2)
