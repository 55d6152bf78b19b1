"""Arrays in the places that a plan gives them. A place is a shape with its sharding."""

import math
from typing import Any

import jax
import numpy as np

Place = jax.ShapeDtypeStruct


def placed(shapes: Any, shardings: Any) -> Any:
    """The places of two pytrees that are alike."""

    def place(shape: Any, sharding: Any) -> Place:
        dtype = jax.dtypes.canonicalize_dtype(shape.dtype, allow_extended_dtype=True)
        return Place(shape.shape, dtype, sharding=sharding)

    return jax.tree.map(place, shapes, shardings)


def on_device(shapes: Any, device: Any) -> Any:
    """The places of a pytree that lies whole on one device."""
    sharding = jax.sharding.make_single_device_sharding(device)
    return placed(shapes, jax.tree.map(lambda _: sharding, shapes))


def put(place: Place, values: Any, rows: range | None = None) -> jax.Array:
    """Sends each device its share of the whole array, or of this process's `own_rows`."""
    values = np.asarray(values, place.dtype)
    expected = place.shape if rows is None else (len(rows), *place.shape[1:])
    if values.shape != expected:
        raise ValueError(f"expected an array of the shape {expected}, got {values.shape}")

    def share(index: Any) -> np.ndarray:
        if rows is not None:
            own = range(place.shape[0])[index[0]]
            index = (slice(own.start - rows.start, own.stop - rows.start), *index[1:])
        return values[index]

    return jax.make_array_from_callback(place.shape, place.sharding, share)


def own_rows(places: Any) -> range:
    """The part of the first axis that this process's devices hold of any of the arrays."""
    rows = [
        range(place.shape[0])[index[0]]
        for place in jax.tree.leaves(places)
        for index in place.sharding.addressable_devices_indices_map(place.shape).values()
    ]
    return range(min(each.start for each in rows), max(each.stop for each in rows))


def share_bytes(shapes: Any) -> int:
    """What one device holds of a pytree of places, or all of those that have no sharding."""
    total = 0
    for x in jax.tree.leaves(shapes):
        sharding = getattr(x, "sharding", None)
        total += (
            math.prod(sharding.shard_shape(x.shape) if sharding else x.shape) * x.dtype.itemsize
        )
    return total
