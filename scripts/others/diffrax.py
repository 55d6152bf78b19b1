"""A neural ODE. Its solver is a `while` loop with checkpoints, callbacks and its own primitives."""

from typing import Any

import diffrax
import equinox as eqx
import jax

from ._problem import Problem, normal
from .equinox import of_module


def ode() -> Problem:
    field = eqx.nn.MLP(16, 16, 256, 2, jax.nn.tanh, key=jax.random.key(0))

    def loss(field: Any, batch: Any) -> jax.Array:
        starts, ends = batch
        term = diffrax.ODETerm(lambda t, y, args: jax.vmap(field)(y))
        solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.25, starts, max_steps=16)
        return ((solution.ys[-1] - ends) ** 2).mean()

    return of_module(loss, field, tuple(normal(2, 65536, 16)))
