"""A stream whose axis is split over the devices, so that its weights are never gathered."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from train.memory._chunks import EXAMPLES, ROWS
from train.memory._stream import Stream


class SplitStream:
    """Each device streams its own share of the axis, and their sums are then added up.

    The arrays get a first axis for the devices, over which the function is mapped.
    """

    def __init__(self, items: Any, axes: Sequence[int] | None, size: int | None) -> None:
        length = Stream(items, axes).length
        leaves, structure = jax.tree.flatten(items)
        axes = [axis % x.ndim for x, axis in zip(leaves, axes or [0] * len(leaves), strict=True)]
        self._count = count = jax.sharding.get_abstract_mesh().size
        share = -(-length // count)

        def spread(x: jax.Array, axis: int) -> jax.Array:
            padding = [(0, (count * share - length) * (i == axis)) for i in range(x.ndim)]
            x = jnp.pad(x, padding).reshape(*x.shape[:axis], count, share, *x.shape[axis + 1 :])
            return _by_device(jnp.moveaxis(x, axis, 0))

        shares = jax.tree.unflatten(structure, map(spread, leaves, axes))
        self._stream = Stream(shares, [axis + 1 for axis in axes], size)
        # The last shares end in padding: one device has `partial` real items, and later ones none.
        full, partial = divmod(length, share)
        parts = [(range(partial), full + 1), (range(partial, share), full)]
        self._parts = [(places, devices) for places, devices in parts if places]

    def __call__(self, function: Callable[[Any], Any], *, logs: bool = False) -> Any:
        def on_each(chunk: Any) -> Any:
            return jax.tree.map(_by_device, jax.vmap(function)(chunk))

        def add_up(devices: int, sums: jax.Array) -> jax.Array:
            real = (jnp.arange(self._count) < devices).reshape(-1, *[1] * (sums.ndim - 1))
            sums = jnp.where(real, sums, -jnp.inf if logs else 0)
            return jax.nn.logsumexp(sums, axis=0) if logs else sums.sum(0)

        totals = [
            jax.tree.map(functools.partial(add_up, n), self._stream.over(places, on_each, logs))
            for places, n in self._parts
        ]
        return jax.tree.map(
            lambda *t: functools.reduce(jnp.logaddexp if logs else jnp.add, t), *totals
        )


def _by_device(x: jax.Array) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, PartitionSpec((EXAMPLES, ROWS)))
