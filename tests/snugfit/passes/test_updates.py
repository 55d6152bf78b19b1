"""Updates that are moved up to their gradients and made in slices, against `jax.jit`."""

import jax
import jax.numpy as jnp
import optax

from snugfit._search._recipe import UNPLANNED
from tests.snugfit.passes.support import normal
from tests.snugfit.passes.test_scan_updates import planned


def training_step(optimiser, shapes):
    def loss(weights, x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return (x**2).mean()

    def step(weights, state, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        updates, state = optimiser.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, value, optax.tree.norm(gradients)

    weights = [normal(*shape, seed=i) / shape[0] ** 0.5 for i, shape in enumerate(shapes)]
    return step, (weights, optimiser.init(weights), normal(2, shapes[0][0]))


def test_adadelta_needs_no_whole_temporary_beside_a_clipped_gradient():
    """The number of rows is prime, so the last slice is a shorter one."""
    optimiser = optax.chain(optax.clip_by_global_norm(1e-3), optax.adadelta(1.0))
    step, args = training_step(optimiser, [(4001, 1000)])
    _, temporary_bytes = planned(step, args, UNPLANNED)
    assert temporary_bytes < 1.5 * args[0][0].nbytes


def test_each_gradient_is_used_up_before_the_next_ones_are_made():
    step, args = training_step(optax.adamw(1e-2, eps=1e-3), [(300, 300)] * 8)
    _, temporary_bytes = planned(step, args, UNPLANNED)
    assert temporary_bytes < 4 * args[0][0].nbytes


def test_an_optimiser_that_needs_each_whole_array_agrees_too():
    planned(*training_step(optax.lamb(1e-2, eps=1e-3), [(1200, 1200), (1200, 7)]), UNPLANNED)
