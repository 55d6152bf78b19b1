"""The savings that change the maths, against the equations that they promise."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import train
from tests.support import TINY_PIX2PIX, assert_close, read_lines, take_step
from tests.tasks import plain, toy
from train.advice._measure import random_batch
from train.step._opt_ins import OptIns, _round_at_random
from train.task._config_files import load_config


def test_random_rounding_takes_a_neighbour_and_is_right_on_average():
    values = np.float32([1.001, -3.14159e-20, 2.5, 0, np.inf, np.nan])
    rounded = jax.vmap(lambda step: _round_at_random(values, step))(np.arange(4000))
    rounded = np.asarray(rounded, np.float64)
    assert set(rounded[:, 0]) == {1, 1 + 2**-7}
    np.testing.assert_allclose(rounded.mean(0), values, rtol=2e-4)


def test_a_narrow_moment_decays_as_a_wide_one_does():
    """Rounded to the nearest, it would stay at 1."""
    weights = {"matrix": jnp.ones((20, 20)), "vector": jnp.ones(3)}
    inner = optax.scale_by_rms(decay=0.999, initial_scale=1)

    def decay(step, state):
        optimizer = OptIns(bfloat16_optimizer=True).optimizer(inner, step)
        return optimizer.update(optax.tree.zeros_like(weights), state)[1]

    start = OptIns(bfloat16_optimizer=True).optimizer(inner, 0).init(weights)
    moments = jax.lax.fori_loop(0, 1000, decay, start).nu
    assert (moments["matrix"].dtype, moments["vector"].dtype) == (jnp.bfloat16, jnp.float32)
    assert np.float64(moments["matrix"]).mean() == pytest.approx(0.999**1000, rel=0.15)


def test_each_part_is_normalised_alone_and_moves_the_statistics_in_turn():
    config = dataclasses.replace(plain.config, batch_norm=True, batch_size=5, max_length=3)
    batch = np.random.default_rng(0).normal(1, 2, (5, 3, 48)).astype(np.float32)
    state, metrics = take_step(config.task(), batch, opt_ins=OptIns(norm_batch_size=2))

    parts, mean = np.split(batch, [2, 4]), 0
    alone = [take_step(config.task(), part) for part in parts]
    shares = [len(part) / 5 for part in parts]
    gradients = [found.optimizers["all"] for found, _ in alone]
    expected = jax.tree.map(lambda *g: np.average(g, axis=0, weights=shares), *gradients)
    assert_close(state.optimizers["all"], expected)
    assert metrics["loss"] == pytest.approx(np.dot(shares, [m["loss"] for _, m in alone]), 1e-5)
    for part in parts:
        mean = 0.99 * mean + 0.01 * part.mean((0, 1))
    assert_close(state.variables["norm/mean"], mean)


def test_parts_of_one_image_make_a_gans_batch_norm_an_instance_norm():
    """Two phases share the generator's pass. Each part's loss is then that of its image alone."""
    task = load_config("pix2pix", TINY_PIX2PIX | {"batch_size": 2}).task()
    batch = random_batch(task.batch_shapes()[0], np.random.default_rng(0))
    _, metrics = take_step(task, batch, rate=0, opt_ins=OptIns(norm_batch_size=1))
    twice = [jax.tree.map(lambda x, i=i: x[[i, i]], batch) for i in range(2)]
    alone = [take_step(task, pair, rate=0)[1] for pair in twice]
    for term in ("l1", "g_gan", "d_fake"):
        assert metrics[term] == pytest.approx(np.mean([m[term] for m in alone]), rel=1e-4)


def test_opt_ins_are_recorded_resume_exactly_and_can_be_dropped(tmp_path):
    opt_ins = {"bfloat16_compute": True, "bfloat16_optimizer": True, "norm_batch_size": 4}
    config = dataclasses.replace(toy.config, batch_norm=True)
    for name, steps in (("whole", 4), ("parts", 2), ("parts", 4)):
        train.fit(config, overrides=opt_ins, workdir=tmp_path / name, steps=steps)
    whole, parts = (read_lines(tmp_path / name / "metrics.jsonl") for name in ("whole", "parts"))
    assert whole == parts
    assert (
        opt_ins.items()
        <= json.loads((tmp_path / "parts/config.json").read_text())["config"].items()
    )
    with pytest.raises(train.InputError, match="bfloat16_optimizer: True -> False"):
        train.fit(config, workdir=tmp_path / "parts", steps=5)
    assert train.fit(config, workdir=tmp_path / "parts", steps=5, allow_changes=True)["steps"] == 5
