"""Stacked layers that are updated inside the backward scan, against `jax.jit`."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
import pytest
from jax import lax

from snugfit._search._candidates import Candidates
from snugfit._search._recipe import Recipe
from snugfit._xla._platform import compiler_options
from tests.snugfit.passes.support import NEVER, assert_agree, normal

LAYERS, WIDTH = 12, 96
RECIPE = Recipe(large_bytes=200_000, room_bytes=NEVER, budget_bytes=NEVER)
OPTIMISERS = {
    "adamw": (optax.adamw(optax.linear_schedule(1e-2, 0, 10), eps=1e-3), True),
    "momentum": (optax.chain(optax.clip(0.01), optax.sgd(0.1, 0.9, nesterov=True)), True),
    "adadelta": (optax.adadelta(1.0), True),
    "global norm": (optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.1)), False),
    "lamb": (optax.lamb(1e-2, eps=1e-3), False),
}


def training_step(optimiser, penalty=0.0):
    def loss(weights, x):
        def layer(x, w):
            return x + jnp.tanh(x @ w["kernel"] + w["bias"]) * w["gain"], None

        value = (lax.scan(layer, x, weights)[0] ** 2).mean()
        return value + penalty * (weights["kernel"] ** 2).sum() if penalty else value

    def step(weights, state, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        updates, state = optimiser.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, value, optax.tree.norm(gradients)

    shapes = {"kernel": (LAYERS, WIDTH, WIDTH), "bias": (LAYERS, WIDTH), "gain": (LAYERS,)}
    weights = {name: normal(*shape) / 10 for name, shape in shapes.items()}
    return step, (weights, optimiser.init(weights), normal(4, WIDTH))


def planned(step, args, recipe=RECIPE):
    """The candidate and its temporaries, once two steps have given `jax.jit`'s results."""
    jaxpr, arrays = jax.make_jaxpr(step)(*args), jax.tree.map(jnp.array, jax.tree.leaves(args))
    state = len(arrays) - 1
    candidate = Candidates(jaxpr, [True] * state + [False], "cpu").get(recipe)
    lowered = jax.jit(candidate.run, donate_argnums=range(state)).lower(*arrays)
    compiled = lowered.compile(compiler_options("cpu"))
    for _ in range(2):
        found, expected = compiled(*arrays), jax.jit(step)(*args)
        assert_agree(found, expected, 1e-4)
        arrays, args = [*found[:state], arrays[-1]], (*expected[:2], args[-1])
    return candidate, compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("name", OPTIMISERS)
def test_an_elementwise_optimiser_leaves_no_stacked_gradient(name):
    optimiser, elementwise = OPTIMISERS[name]
    step, args = training_step(optimiser)
    candidate, temporary_bytes = planned(step, args)
    assert any("inside the scan" in lever.detail for lever in candidate.levers) == elementwise
    assert (temporary_bytes < args[0]["kernel"].nbytes) == elementwise


@pytest.mark.parametrize("room_bytes", [NEVER, 4096])
def test_it_agrees_beside_a_penalty_on_the_weights_and_the_other_levers(room_bytes):
    recipe = dataclasses.replace(RECIPE, large_bytes=8192, room_bytes=room_bytes, budget_bytes=0)
    planned(*training_step(OPTIMISERS["adamw"][0], penalty=1e-3), recipe)
