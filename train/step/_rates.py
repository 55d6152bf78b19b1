"""The learning rate of an Optax optimiser, for the log.

Optax keeps no record of it, except under `inject_hyperparams`. Every optimiser that Optax builds
applies it by `scale` or `scale_by_schedule`, so it is read from the closures of those.
"""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

LEARNING_RATE = "learning_rate"
_MOST_NESTED = 32


def rate_names(groups: Sequence[str]) -> list[str]:
    """What the rates of a stage's groups are logged as."""
    return [f"{LEARNING_RATE}/{name}" if at else LEARNING_RATE for at, name in enumerate(groups)]


def is_rate(name: str) -> bool:
    return name.partition("/")[0] == LEARNING_RATE


def learning_rate(optimizer: Any, before: optax.OptState, after: optax.OptState) -> Any:
    """That of the update between these states, or None if the optimiser shows none."""
    for state in _states(after, lambda node: hasattr(node, "hyperparams")):
        if LEARNING_RATE in state.hyperparams:
            return state.hyperparams[LEARNING_RATE]
    schedules = _states(before, lambda node: isinstance(node, optax.ScaleByScheduleState))
    return _scaling(optimizer.update, schedules[0].count if schedules else None, _MOST_NESTED)


def _states(state: optax.OptState, wanted: Any) -> list[Any]:
    return list(filter(wanted, jax.tree.leaves(state, is_leaf=wanted)))


def _scaling(part: Any, count: Any, depth: int) -> Any:
    """The product of the factors along a chain, and the largest among a partition's."""
    if not depth:
        return None
    if inspect.ismethod(part):  # As in MultiSteps.
        part = tuple(vars(part.__self__).values()) if hasattr(part.__self__, "__dict__") else ()
    elif isinstance(part, optax.GradientTransformation):
        part = (part.update,)
    elif inspect.isfunction(part):
        try:
            held = inspect.getclosurevars(part).nonlocals
        except ValueError:
            return None
        maker = part.__qualname__.partition(".")[0] if part.__module__.startswith("optax") else ""
        if maker == "scale":
            return abs(held["step_size"])
        if maker == "scale_by_schedule":
            return None if count is None else abs(held["step_size_fn"](count))
        part = tuple(held.values())
    elif not isinstance(part, Mapping | tuple | list):
        return None
    parts = part.values() if isinstance(part, Mapping) else part
    factors = [f for each in parts if (f := _scaling(each, count, depth - 1)) is not None]
    if not factors:
        return None
    return (
        functools.reduce(jnp.maximum, factors) if isinstance(part, Mapping) else math.prod(factors)
    )
