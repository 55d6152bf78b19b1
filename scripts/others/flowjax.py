"""A normalising flow of splines, fitted by maximum likelihood."""

from typing import Any

import jax
import jax.numpy as jnp
from flowjax.bijections import RationalQuadraticSpline
from flowjax.distributions import StandardNormal
from flowjax.flows import masked_autoregressive_flow

from ._problem import Problem, normal
from .equinox import of_module


def flow() -> Problem:
    model = masked_autoregressive_flow(
        jax.random.key(0),
        base_dist=StandardNormal((16,)),
        transformer=RationalQuadraticSpline(knots=8, interval=4),
        flow_layers=4,
    )

    def loss(model: Any, points: Any) -> jax.Array:
        return -jnp.mean(model.log_prob(points))

    return of_module(loss, model, normal(16384, 16))
