import dataclasses
import functools

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support import assert_close, assert_same_step, random_variables, take_step
from tests.tasks import toy
from train import Context, Levers, Sites
from train.step._model import AbstractModel
from train.step._programs import Programs
from train.step._step import Clock

TASK = toy.config.task()


@functools.cache
def unplanned():
    return take_step(TASK, TASK.batch())


@settings(max_examples=6)
@given(
    st.builds(
        Levers,
        recompute=st.sets(st.sampled_from(["layer0", "layer1"])).map(tuple),
        chunks=st.dictionaries(
            st.sampled_from(["time", "vocabulary", "examples"]), st.integers(1, 12)
        ),
        microbatch_size=st.none() | st.integers(1, 5),
    )
)
@example(Levers(recompute=("layer0", "layer1")))
@example(Levers(chunks={"time": 3, "vocabulary": 4, "examples": 4}))
@example(Levers(microbatch_size=4))
@example(Levers(("layer1",), {"time": 2, "vocabulary": 1, "examples": 1}, 2))
def test_any_levers_match_the_unplanned_step(levers):
    """With dropout, and with a different number of tokens in every example."""
    assert_same_step(take_step(TASK, TASK.batch(), levers), unplanned())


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
    recomputed = take_step(task, task.batch(), Levers(recompute=("layer0", "layer1")))
    assert_same_step(recomputed, plain)
    means = [step[0].variables["encoder/1/norm/mean"] for step in (plain, recomputed)]
    assert np.abs(means[0]).min() > 0
    assert_close(*means)


@pytest.mark.parametrize(
    ("values", "allowed"),
    [({}, True), ({"independent": False}, False), ({"batch_norm": True}, False)],
)
def test_microbatches_need_a_declaration_and_no_changing_state(values, allowed):
    computations = Programs(dataclasses.replace(toy.config, **values).task()).training()
    assert [c.independent_examples for c in computations if c.trains] == [allowed]
