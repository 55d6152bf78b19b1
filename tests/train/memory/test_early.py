import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from train.memory._analysis import compile_program
from train.memory._device import Device

import train
from tests.support import assert_close, trajectory
from train import Levers
from train.step._programs import Programs
from train.task._config_files import load_config

EARLY = Levers(early_updates=("layers",))


@dataclasses.dataclass(frozen=True, kw_only=True)
class StackConfig(train.Config):
    batch_size: int = 5
    width: int = 24
    layers: int = 4
    clip_norm: float | None = None
    elementwise: bool = True
    decayed: bool = False
    """Whether the loss reads the stacked kernels a second time."""

    def task(self):
        return StackTask(self)


class Stack(nnx.Module):
    def __init__(self, config):
        self.kernels = nnx.Param(jnp.zeros((config.layers, config.width, config.width)))
        self.biases = nnx.Param(jnp.zeros((config.layers, config.width)))
        self.shared = nnx.Param(jnp.zeros(config.width))


@dataclasses.dataclass(frozen=True)
class StackTask(train.Task):
    config: StackConfig

    def model(self, rngs):
        return Stack(self.config)

    def batch_shapes(self):
        shape = (self.config.batch_size, self.config.width)
        return [{"x": jax.ShapeDtypeStruct(shape, np.float32)}]

    def loss(self, model, batch, context):
        def layer(x, weights):
            y = jnp.tanh(x @ weights[0] + weights[1]) * model.shared[...]
            return x + y, y.sum()

        weights = model.kernels[...], model.biases[...]
        x, sums = context.sites.scan("layers", layer, batch["x"], weights)
        decay = (weights[0] ** 2).sum() if self.config.decayed else 0
        return {"size": train.Term((x**2).sum() + sums.sum() + decay, len(x))}

    def stages(self):
        weights = train.Group(
            "all",
            nnx.Param,
            optax.adamw(0.01, weight_decay=0.1),
            step_schedule=lambda step: 1 / (1 + step),
            elementwise=self.config.elementwise,
            clip_norm=self.config.clip_norm,
        )
        return [train.Stage("train", [train.Phase(self.loss, [weights])])]

    def data(self, source, *, skip_bad):
        raise NotImplementedError


def step_of(config):
    return next(c for c in Programs(config.task()).training() if c.trains)


def assert_same_run(config, levers):
    (metrics, state), (plain_metrics, plain) = (trajectory(config, None, x) for x in (levers, None))
    for found, wanted in zip(metrics, plain_metrics, strict=True):
        assert found == pytest.approx(wanted, rel=1e-4)
    assert_close(state.variables, plain.variables)
    for moments, wanted in zip(
        *(jax.tree.leaves(s.optimizers) for s in (state, plain)), strict=True
    ):
        np.testing.assert_allclose(moments, wanted, atol=1e-4 * max(1e-3, np.abs(wanted).max()))


@pytest.mark.parametrize("decayed", [False, True])
def test_weights_moments_and_norm_match_the_unplanned_step(decayed):
    assert_same_run(StackConfig(decayed=decayed), EARLY)


def test_the_transformer_matches_with_dropout_and_recomputation():
    sizes = {"layers": 2, "width": 8, "heads": 2, "feed_forward_width": 6, "vocab_size": 6}
    config = load_config("transformer", sizes | {"max_length": 5, "length_buckets": 1})
    stacks = tuple(step_of(config).early_bytes())
    assert sorted(stacks) == ["decoder layers", "encoder layers"]
    assert_same_run(config, Levers(("decoder/feed-forward",), early_updates=stacks))


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        ({}, 4 * 24 * 24 + 4 * 24),
        ({"decayed": True}, 4 * 24),
        ({"clip_norm": 1.0}, 0),
        ({"elementwise": False}, 0),
    ],
)
def test_only_weights_whose_update_needs_nothing_else_are_offered(values, numbers):
    assert sum(step_of(StackConfig(**values)).early_bytes().values()) == 4 * numbers


def test_the_gradient_of_the_whole_stack_never_exists():
    step, layer_bytes = step_of(StackConfig(width=512, layers=32)), 4 * 512**2
    plain, early = (
        compile_program(step, levers, Device.default())[1].device_bytes - step.state_bytes
        for levers in (Levers(), EARLY)
    )
    assert plain > 32 * layer_bytes
    assert early < 8 * layer_bytes
