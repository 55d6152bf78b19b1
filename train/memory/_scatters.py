"""Keeps the gradient of a lookup from holding a table of zeros for longer than it must.

JAX scatters each lookup's gradient into zeros as large as the table, and then adds the tables.
XLA makes those zeros at the start of the backward pass.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core

T = TypeVar("T")


def with_scatters_merged(function: Callable[[], T]) -> T:
    """`function()`, in which `x + scatter(zeros, ...)` has become `scatter(x, ...)`."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    makers = {result: equation for equation in traced.jaxpr.eqns for result in equation.outvars}

    def made_by(value: Any, primitive: str) -> Any:
        maker = makers.get(value) if isinstance(value, core.Var) else None
        return maker if maker and maker.primitive.name == primitive else None

    def into_zeros(value: Any) -> Any:
        scatter = made_by(value, "scatter-add")
        fill = scatter and made_by(scatter.invars[0], "broadcast_in_dim")
        zeros = fill and isinstance(fill.invars[0], core.Literal) and not fill.invars[0].val
        return scatter if zeros else None

    def merged(equation: core.JaxprEqn) -> core.JaxprEqn:
        if equation.primitive.name == "add_any":
            for other, value in (equation.invars, equation.invars[::-1]):
                if scatter := into_zeros(value):
                    operands = [other, *scatter.invars[1:]]
                    return scatter.replace(invars=operands, outvars=equation.outvars)
        return equation

    def delayed(equation: core.JaxprEqn) -> list[core.JaxprEqn]:
        if not (equation.outvars and into_zeros(equation.outvars[0])):
            return [equation]
        zeros, indices, updates = equation.invars
        late = jax.make_jaxpr(_zeros_after)(zeros.aval, updates.aval).jaxpr
        names = dict(zip(late.invars, (zeros, updates), strict=True))
        steps = [
            step.replace(
                invars=[x if isinstance(x, core.Literal) else names.get(x, x) for x in step.invars]
            )
            for step in late.eqns
        ]
        return [*steps, equation.replace(invars=[late.outvars[0], indices, late.outvars[1]])]

    equations = [step for equation in traced.jaxpr.eqns for step in delayed(merged(equation))]
    jaxpr = traced.jaxpr.replace(eqns=equations)
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(jaxpr, traced.consts))


def _zeros_after(zeros: jax.Array, updates: jax.Array) -> tuple[jax.Array, jax.Array]:
    zero, updates = jax.lax.optimization_barrier((jnp.zeros((), zeros.dtype), updates))
    return jnp.full(zeros.shape, zero), updates
