"""A group's update: its new weights and optimiser state, in as little memory as it allows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from train._blueprint import Variables
from train._task import Group
from train.memory._analysis import size_bytes

_SLICE_BYTES = 2**20
"""How much of a large array an elementwise optimiser works on at a time."""

Rule = Callable[[Variables, Variables, optax.OptState], tuple[Variables, optax.OptState]]


def update(
    group: Group,
    weights: Variables,
    gradients: Variables,
    optimizer: optax.OptState,
    factor: ArrayLike | None,
) -> tuple[Variables, optax.OptState, Variables]:
    """Also each gradient's sum of squares. `factor` is what the group's schedules give."""
    squares = {path: _sum_of_squares(gradient) for path, gradient in gradients.items()}
    clip = None
    if group.clip_norm is not None:
        clip = group.clip_norm / jnp.maximum(jnp.sqrt(sum(squares.values())), group.clip_norm)

    def rule(weights: Variables, gradients: Variables, state: Any) -> tuple[Variables, Any]:
        if clip is not None:
            gradients = optax.tree.scale(clip, gradients)
        updates, state = group.optimizer.update(gradients, state, weights)
        if factor is not None:
            updates = optax.tree.scale(factor, updates)
        return optax.apply_updates(weights, updates), state

    if group.elementwise:
        return *_in_slices(rule, weights, gradients, optimizer), squares
    return _tie_by_parameter((*rule(weights, gradients, optimizer), squares))


def _in_slices(
    rule: Rule, weights: Variables, gradients: Variables, optimizer: optax.OptState
) -> tuple[Variables, optax.OptState]:
    """Updates each large array in place, some rows at a time, which bounds the temporaries.

    Adadelta's would otherwise be three times the largest array.
    """

    def by_parameter(node: Any) -> bool:
        return isinstance(node, dict) and node.keys() == weights.keys()

    structure: Any
    nodes, structure = jax.tree.flatten(optimizer, is_leaf=by_parameter)

    def apply(arrays: list[Variables], gradients: Variables) -> tuple[list[Variables], list[Any]]:
        """`arrays` are some of the weights, and then the same part of each of the state's dicts."""
        some, *moments = arrays
        state = [moments.pop(0) if by_parameter(node) else node for node in nodes]
        some, state = rule(some, gradients, structure.unflatten(state))
        state = structure.flatten_up_to(state)
        return [some, *(s for s, n in zip(state, nodes, strict=True) if by_parameter(n))], state

    def pick(paths: list[str]) -> tuple[list[Variables], Variables]:
        *arrays, slopes = ({p: d[p] for p in paths} for d in [*whole, gradients])
        return arrays, slopes

    whole = [weights, *filter(by_parameter, nodes)]
    large = [p for p, w in weights.items() if size_bytes(w) > 4 * _SLICE_BYTES]
    results, state = apply(*pick([path for path in weights if path not in large]))
    for path in large:
        found = _over_rows(lambda *part: apply(*part)[0], *pick([path]))
        results = [a | b for a, b in zip(results, found, strict=True)]
    updated, *moments = results
    state = [moments.pop(0) if by_parameter(n) else s for s, n in zip(state, nodes, strict=True)]
    return updated, structure.unflatten(state)


def _over_rows(function: Callable[[Any, Any], Any], arrays: Any, gradient: Any) -> Any:
    """`function(arrays, gradient)`, written over `arrays` one slice of rows after another."""
    (length,) = map(len, gradient.values())
    size = max(1, length * _SLICE_BYTES // size_bytes(gradient))

    def overwrite(start: Any, size: int, arrays: Any) -> Any:
        part = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), (arrays, gradient))
        # All rows are read before any is written, or XLA would copy the whole arrays.
        rows = lax.optimization_barrier(function(*lax.optimization_barrier(part)))
        return jax.tree.map(
            lambda x, r: lax.dynamic_update_slice_in_dim(x, r, start, 0), arrays, rows
        )

    count, rest = divmod(length, size)
    arrays = lax.fori_loop(0, count, lambda i, arrays: overwrite(i * size, size, arrays), arrays)
    return overwrite(count * size, rest, arrays) if rest else arrays


def _sum_of_squares(gradient: Array) -> Array:
    """The barrier keeps XLA from storing all the squares, to share them with the optimiser."""
    gradient = jax.lax.optimization_barrier(gradient)
    return (gradient * gradient).sum()


def _tie_by_parameter(results: Any) -> Any:
    """Joins everything that is computed from one gradient, so that it is scheduled together.

    XLA would otherwise finish all first moments, then all second moments and so on, and keep
    every gradient alive meanwhile. The values do not change.
    """
    entries, structure = jax.tree.flatten_with_path(results)
    by_parameter: dict[Any, dict[int, Array]] = {}
    for index, (path, leaf) in enumerate(entries):
        by_parameter.setdefault(path[-1], {})[index] = leaf
    tied: dict[int, Array] = {}
    for leaves in by_parameter.values():
        tied |= jax.lax.optimization_barrier(leaves)
    return jax.tree.unflatten(structure, [tied[index] for index in range(len(entries))])
