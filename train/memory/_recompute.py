"""Recomputation of a block that also finishes the block's whole gradient in one go.

Under `jax.checkpoint`, XLA may hurry on to the block before and leave the weights' gradients for
later, which keeps the recomputed activations of many blocks alive at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from flax import nnx
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero


def recompute(function: Callable[..., Any], *args: Any, offload: bool = False) -> Any:
    """`function(*args)`. Changes to the modules among these reach the caller's modules.

    With `offload`, the arrays among `args` wait for the backward pass in the host's memory.
    """
    items = [function, *args]
    modules = {i: item for i, item in enumerate(items) if isinstance(item, nnx.Module)}
    graph, state = nnx.split(modules)
    leaves, structure = jax.tree.flatten(state)

    def pure() -> tuple[Any, dict[int, Any]]:
        copies = nnx.merge(graph, jax.tree.unflatten(structure, leaves))
        function, *args = (copies.get(i, item) for i, item in enumerate(items))
        result, after = function(*args), jax.tree.leaves(nnx.state(copies))
        return result, {i: leaf for i, leaf in enumerate(after) if leaf is not leaves[i]}

    result, changes = _without_residuals(pure, kept_inputs(args) if offload else [])
    if changes:
        updated = [changes.get(i, leaf) for i, leaf in enumerate(leaves)]
        nnx.update(modules, jax.tree.unflatten(structure, updated))
    return result


def kept_inputs(args: Sequence[Any]) -> list[Any]:
    """The activations among a block's arguments. Weights come in modules or other containers."""
    return [x for x in args if isinstance(x, jax.Array) and x.ndim > 1]


def _without_residuals(function: Callable[[], Any], offloaded: list[Any]) -> Any:
    """Calls a closure, and keeps nothing for its gradient but the arrays that it closes over."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    jaxpr = traced.jaxpr
    away = {i for i, x in enumerate(traced.consts) if any(x is y for y in offloaded)}

    def move(groups: Any, space: Any) -> list[dict[int, Any]]:
        return [
            {i: jax.device_put(x, space) if i in away else x for i, x in group.items()}
            for group in groups
        ]

    def run(operands: list[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(jaxpr, operands)

    def forward(primals: list[CustomVJPPrimal]) -> tuple[list[Any], Any]:
        varied = {i: primal.value for i, primal in enumerate(primals) if primal.perturbed}
        fixed = {i: primal.value for i, primal in enumerate(primals) if not primal.perturbed}
        return run([primal.value for primal in primals]), move(
            (varied, fixed), jax.memory.Space.Host
        )

    def backward(saved: Any, cotangents: list[Any]) -> tuple[list[Any]]:
        wanted = {i: c for i, c in enumerate(cotangents) if not isinstance(c, SymbolicZero)}
        # Nothing is recomputed before the cotangents exist, or merged with the forward pass.
        saved, wanted = jax.lax.optimization_barrier((saved, wanted))
        varied, fixed = move(saved, jax.memory.Space.Device)
        places = range(len(varied) + len(fixed))

        def again(varied: dict[int, Any]) -> dict[int, Any]:
            results = run([(varied | fixed)[i] for i in places])
            return {i: results[i] for i in wanted}

        (gradients,) = jax.lax.optimization_barrier(jax.vjp(again, varied)[1](wanted))
        return ([gradients.get(i) for i in places],)

    recomputed = jax.custom_vjp(run)
    recomputed.defvjp(forward, backward, symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(shapes), recomputed(list(traced.consts)))
