"""Makes a block of a call that was not written to be one, or leaves it plain if that is unsafe.

A block may be traced apart, so only arrays can leave it. The call runs there on copies, and if it
turns out to do more than return arrays and overwrite variables, the copies are dropped.
"""

import dataclasses
import enum
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import errors, nnx
from jax.extend.core import get_opaque_trace_state

from train.memory._sites import Sites

_NODES = (nnx.Pytree, nnx.Variable)
_VALUES = (jax.Array, np.ndarray, np.generic, np.dtype, numbers.Number, str, bytes, enum.Enum, type)


def trace_state() -> Any:
    """Equal for two moments under the same JAX trace."""
    return get_opaque_trace_state()


def call_as_block(
    sites: Sites,
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """`function(*args, **kwargs)`, for arguments and results of any kind."""
    given, outside = _leaves((args, kwargs)), trace_state()
    if not all(map(_can_enter, given)):
        return function(*args, **kwargs)
    nodes = {i: leaf for i, leaf in enumerate(given) if isinstance(leaf, _NODES)}
    finish: Callable[[Any], Any] | None = None

    def block() -> Any:
        nonlocal finish
        if trace_state() == outside:  # The plan keeps this block, so it needs no copies.
            finish = _unchanged
            return function(*args, **kwargs)
        graph, state = nnx.split(nodes)
        before, structure = jax.tree.flatten(state)
        copies = nnx.merge(graph, jax.tree.unflatten(structure, before))
        lent = [copies.get(i, leaf) for i, leaf in enumerate(given)]
        call = _refill((args, kwargs), lent)
        layout = _layout(call)
        try:
            result = function(*call[0], **call[1])
        except errors.TraceContextError:  # It changes a module that it was not given.
            return None
        graph_after, state_after = nnx.split(copies)
        after, structure_after = jax.tree.flatten(state_after)
        returned = _leaves(result)
        if (graph_after, structure_after, _layout(call)) != (graph, structure, layout):
            return None
        if not all(isinstance(leaf, _VALUES) for leaf in returned):
            return None

        def hand_back(outputs: tuple[dict[int, Any], dict[int, Any]]) -> Any:
            arrays, changes = outputs
            if changes:
                updated = [changes.get(i, leaf) for i, leaf in enumerate(before)]
                nnx.update(nodes, jax.tree.unflatten(structure, updated))
            return _refill(result, [arrays.get(i, leaf) for i, leaf in enumerate(returned)])

        finish = hand_back
        return (
            {i: leaf for i, leaf in enumerate(returned) if isinstance(leaf, jax.core.Tracer)},
            {i: leaf for i, leaf in enumerate(after) if leaf is not before[i]},
        )

    outputs = sites.block(name, block)
    return function(*args, **kwargs) if finish is None else finish(outputs)


def _unchanged(result: Any) -> Any:
    return result


def _can_enter(leaf: Any) -> bool:
    """Whether a change to this argument is impossible, or would be noticed."""
    frozen = dataclasses.is_dataclass(leaf) and vars(type(leaf)).get("__dataclass_params__")
    return isinstance(leaf, _NODES + _VALUES) or callable(leaf) or getattr(frozen, "frozen", False)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Unlike `jax.tree.map`, this keeps the order of a dict and does not enter modules."""
    if type(tree) is dict:
        return {key: _map(function, value) for key, value in tree.items()}
    return jax.tree.map(
        lambda x: _map(function, x) if type(x) is dict else function(x),
        tree,
        is_leaf=lambda x: type(x) is dict or isinstance(x, _NODES),
    )


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    _map(leaves.append, tree)
    return leaves


def _refill(tree: Any, leaves: list[Any]) -> Any:
    remaining = iter(leaves)
    return _map(lambda _: next(remaining), tree)


def _layout(tree: Any) -> Any:
    """Equal for the same objects in the same containers."""
    return jax.tree.flatten(_map(id, tree))
