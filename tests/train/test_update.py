import functools

import jax
import numpy as np
import optax
import pytest
from train.memory._device import Device
from train.step._update import Update

from tests.support import assert_close, compiled
from train import Group


@pytest.mark.parametrize(
    "optimizer", [optax.adadelta(1.0), optax.adamw(optax.linear_schedule(0.1, 0.5, 3))]
)
def test_clipping_and_updating_in_slices_equals_optax(optimizer):
    rng = np.random.default_rng(0)
    shapes = {"table": (2003, 600), "bias": (7,), "scalar": ()}
    weights, *gradients = (
        {name: np.float32(scale * rng.standard_normal(shape)) for name, shape in shapes.items()}
        for scale in (1e-3, 1, 1e-3)  # The first gradient is clipped, and the second is not.
    )
    sliced = Group("all", ..., optimizer, clip_norm=50.0, elementwise=True)
    plain = Group("all", ..., optax.chain(optax.clip_by_global_norm(50.0), optimizer))

    def two_steps(group, weights, gradients):
        state = group.optimizer.init(weights)
        for gradient in gradients:
            weights, state, _ = Update(group, weights, state, 0.5).complete(gradient)
        return [weights, *jax.tree.leaves(state)]

    results = (
        compiled(functools.partial(two_steps, g), weights, gradients) for g in (sliced, plain)
    )
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


def test_slices_bound_adadeltas_temporaries():
    weights = {"table": jax.ShapeDtypeStruct((30_001, 620), np.float32)}

    def temporaries(elementwise):
        group = Group("all", ..., optax.adadelta(1.0), clip_norm=1.0, elementwise=elementwise)
        step = jax.jit(lambda w, g, s: Update(group, w, s, None).complete(g), donate_argnums=(0, 2))
        lowered = step.lower(weights, weights, jax.eval_shape(group.optimizer.init, weights))
        return (
            lowered.compile(Device.default().compiler_options())
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert temporaries(elementwise=True) < 16 * 2**20 < 70 * 2**20 < temporaries(elementwise=False)
