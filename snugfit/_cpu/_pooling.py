"""Max-pooling with windows that do not overlap, as elementwise work on their corners.

XLA's own forms are several times slower, and its gradient holds an index for every axis of every
pixel.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_MOST_CORNERS = 9


def choose(
    name: str, params: Mapping[str, Any], operands: Sequence[Any]
) -> Callable[..., list[jax.Array]] | None:
    """A form of `reduce_window_max` or of its gradient, or None to keep the primitive."""
    window, shape = tuple(params["window_dimensions"]), operands[-1].shape
    dilations = (*params.get("base_dilation", ()), *params.get("window_dilation", ()))
    plain = all(n == 1 for n in dilations) and not np.any(params["padding"])
    tiles = window == tuple(params["window_strides"]) and all(np.greater_equal(shape, window))
    if not (plain and tiles and 1 < math.prod(window) <= _MOST_CORNERS):
        return None
    if name == "reduce_window_max":
        return lambda x: [_largest(_corners(x, window))]
    return functools.partial(_gradient, window) if params["select_prim"] is lax.ge_p else None


def _corners(x: jax.Array, window: tuple[int, ...]) -> list[jax.Array]:
    ends = [side - side % n for side, n in zip(x.shape, window, strict=True)]
    tiled = lax.slice(x, [0] * x.ndim, ends).reshape(_tiled(x.shape, window))
    return [tiled[tuple(s for i in at for s in (slice(None), i))] for at in np.ndindex(window)]


def _tiled(shape: Sequence[int], window: tuple[int, ...]) -> list[int]:
    return [size for side, n in zip(shape, window, strict=True) for size in (side // n, n)]


def _largest(corners: list[jax.Array]) -> jax.Array:
    return lax.optimization_barrier(functools.reduce(lax.max, corners))


def _gradient(window: tuple[int, ...], cotangents: jax.Array, x: jax.Array) -> list[jax.Array]:
    """Each window's cotangent goes to the first of its largest elements."""
    best, *others = _corners(x, window)
    chosen = jnp.zeros(best.shape, np.uint8)
    for place, corner in enumerate(others, start=1):
        stays = best >= corner
        best, chosen = jnp.where(stays, best, corner), jnp.where(stays, chosen, np.uint8(place))
    inner = range(1, 2 * x.ndim, 2)
    places = np.expand_dims(
        np.arange(math.prod(window), dtype=np.uint8).reshape(window), tuple(range(0, 2 * x.ndim, 2))
    )
    hit = lax.expand_dims(lax.optimization_barrier(chosen), inner) == places
    spread = jnp.where(hit, lax.expand_dims(cotangents, inner), 0)
    rests = [side % n for side, n in zip(x.shape, window, strict=True)]
    covered = spread.reshape([side - rest for side, rest in zip(x.shape, rests, strict=True)])
    return [jnp.pad(covered, [(0, rest) for rest in rests])]
