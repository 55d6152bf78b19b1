"""A user's dropout and batch norm are in evaluation mode in every program without gradients."""

import dataclasses

import jax
import numpy as np

import train
from tests.support import planning_for
from tests.tasks import toy
from train.step._model import variables_of


def test_a_program_gets_the_model_in_evaluation_mode_unless_it_asks():
    def noisy(model, batch, context):
        model.train()
        return model.encoder[0](batch)

    config = dataclasses.replace(toy.config, batch_norm=True)
    x = np.random.default_rng(0).standard_normal((6, config.width), np.float32) + 3
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    plain = train.Program("plain", lambda model, batch, context: model.encoder[0](batch), shape)
    _, executables = planning_for(config, "1GiB").inference(
        [plain, train.Program("noisy", noisy, shape)], 0
    )
    weights = variables_of(config.task().model(toy.nnx.Rngs(0)))
    run = executables.runner(weights, 0)

    def linear(name, x):
        return x @ np.float64(weights[f"encoder/0/{name}/kernel"])  # The biases start at 0.

    normed = np.float64(x) / np.sqrt(1 + 1e-5)  # The running statistics start at 0 and 1.
    expected = normed + linear("down", np.tanh(linear("up", normed)))
    np.testing.assert_allclose(run("plain", x), expected, rtol=1e-4, atol=1e-5)
    assert abs(run("noisy", x) - expected).mean() > 1
