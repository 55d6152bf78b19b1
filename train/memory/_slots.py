"""How one array lies on the devices between programs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@dataclass(frozen=True)
class Slot:
    """A program's arguments must divide evenly, so an axis that does not is stored with padding.

    Inside the program, `open` cuts the padding off, and XLA deals with the uneven shares.
    """

    shape: tuple[int, ...]
    dtype: Any
    mesh: Mesh
    axes: tuple[tuple[str, ...], ...] = ()
    """For each leading axis of the array, the axes of the mesh that it is split over."""
    on_host: bool = False

    @property
    def sharding(self) -> NamedSharding:
        spec = PartitionSpec(*(names or None for names in self.axes))
        return NamedSharding(self.mesh, spec, memory_kind="pinned_host" if self.on_host else None)

    @property
    def stored(self) -> jax.ShapeDtypeStruct:
        ways = [math.prod(self.mesh.shape[name] for name in names) for names in self.axes]
        padded = [side + -side % n for side, n in zip(self.shape, ways, strict=False)]
        shape = (*padded, *self.shape[len(padded) :])
        return jax.ShapeDtypeStruct(shape, self.dtype, sharding=self.sharding)

    @property
    def share_bytes(self) -> int:
        return math.prod(self.sharding.shard_shape(self.stored.shape)) * self.dtype.itemsize

    def open(self, stored: jax.Array) -> jax.Array:
        if self.on_host:
            stored = jax.device_put(stored, jax.memory.Space.Device)
        if stored.shape == self.shape:
            return stored
        return self.pin(jax.lax.slice(stored, (0,) * stored.ndim, self.shape))

    def close(self, array: jax.Array) -> jax.Array:
        if self.stored.shape != self.shape:
            array = jnp.pad(self.pin(array), self._padding(array.shape, self.stored.shape))
        return jax.device_put(self.pin(array), jax.memory.Space.Host) if self.on_host else array

    def pin(self, array: jax.Array) -> jax.Array:
        """Inside a program, has XLA split `array` as this slot is split."""
        if self.mesh.size == 1:
            return array
        return jax.lax.with_sharding_constraint(array, self.sharding.spec)

    def put(self, values: Any, rows: range | None = None) -> jax.Array:
        """Sends each device its share of the whole array, or of this process's `own_rows`."""
        values = np.asarray(values, self.dtype)
        expected = self.shape if rows is None else (len(rows), *self.shape[1:])
        if values.shape != expected:
            raise ValueError(f"expected an array of the shape {expected}, got {values.shape}")
        whole = self.stored.shape

        def share(index: Any) -> np.ndarray:
            if rows is not None:
                own = range(whole[0])[index[0]]
                index = (slice(own.start - rows.start, own.stop - rows.start), *index[1:])
            part, shape = values[index], self.sharding.shard_shape(whole)
            return part if part.shape == shape else np.pad(part, self._padding(part.shape, shape))

        return jax.make_array_from_callback(whole, self.sharding, share)

    def own_rows(self) -> range:
        """The part of the first axis that this process's devices hold, and at least one row."""
        whole, length = self.stored.shape, self.shape[0]
        indices: Any = self.sharding.addressable_devices_indices_map(whole).values()
        rows = [range(whole[0])[index[0]] for index in indices]
        return range(
            min(length - 1, *(r.start for r in rows)), min(length, max(r.stop for r in rows))
        )

    @staticmethod
    def _padding(shape: tuple[int, ...], padded: tuple[int, ...]) -> list[tuple[int, int]]:
        return [(0, whole - side) for side, whole in zip(shape, padded, strict=True)]


def device_bytes(slots: Any) -> int:
    """What a pytree of slots takes of one device's own memory."""
    return sum(slot.share_bytes for slot in jax.tree.leaves(slots) if not slot.on_host)


def each(method: Callable[[Slot, Any], Any], slots: Any, arrays: Any) -> Any:
    """`method(slot, array)` throughout. Where `slots` has None, the arrays stay as they are."""
    return jax.tree.map(
        lambda slot, array: array if slot is None else method(slot, array),
        slots,
        arrays,
        is_leaf=lambda node: node is None,
    )
