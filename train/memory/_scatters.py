"""Adds the gradient of a lookup into a table's other gradient, in place.

JAX scatters each lookup's gradient into zeros as large as the table, and then adds the tables.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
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

    jaxpr = traced.jaxpr.replace(eqns=[merged(equation) for equation in traced.jaxpr.eqns])
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(jaxpr, traced.consts))
