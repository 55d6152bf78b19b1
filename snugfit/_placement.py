"""The devices that a function runs on, found as `jax.jit` finds them."""

import collections
import dataclasses
import operator
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.experimental.layout import Format
from jax.sharding import (
    AbstractMesh,
    AxisType,
    Mesh,
    NamedSharding,
    PartitionSpec,
    Sharding,
    make_single_device_sharding,
)

from snugfit._compat_calls import setting
from snugfit._keywords import Keywords
from snugfit._xla._cards import Card, stand_ins

MAX_DEVICES = 1024
AXIS = "devices"
"""The one axis of the mesh that the library makes for `devices=N`."""


@dataclasses.dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]
    mesh: Mesh | None = None
    """None for one device, or for shardings that do not share a mesh."""
    chooses: bool = False
    """Whether the library places what the user has not."""
    committed: bool = False
    """Whether the results are committed to the devices."""
    card: Card | None = None
    """Set if the devices only stand in for this card: they compile, and run nothing."""

    @property
    def platform(self) -> str:
        return "gpu" if self.card else self.devices[0].platform

    @property
    def own(self) -> tuple[Any, ...]:
        """The devices of this process."""
        mine = (device for device in self.devices if device.process_index == jax.process_index())
        return self.devices if self.card else tuple(mine)

    @property
    def is_real_accelerator(self) -> bool:
        return self.platform != "cpu" and self.card is None

    @property
    def spans_processes(self) -> bool:
        return len(self.own) < len(self.devices)

    def on(self, card: Card) -> "Placement":
        """The same arrangement of cards that are not here."""
        devices, mesh = stand_ins(card, len(self.devices)), self.mesh
        if len(devices) > 1:
            if mesh is None or mesh.explicit_axes or not jax.sharding.get_mesh().empty:
                raise ValueError(
                    "A target cannot take the place of the devices that the function's own mesh "
                    "names. Give shapes with no shardings, and devices=N."
                )
            mesh = _mesh(np.reshape(devices, mesh.devices.shape), mesh.axis_names)
        return Placement(devices, mesh, self.chooses, True, card)


def check_devices(devices: Any) -> None:
    if devices is not None and (type(devices) is not int or not 1 <= devices <= MAX_DEVICES):
        raise ValueError(
            f"devices must be a whole number from 1 to {MAX_DEVICES}, not {devices!r}."
        )


def requested_device(keywords: Keywords) -> Any:
    """The device that `device=` or `backend=` names, to which the arguments are moved."""
    if keywords.backend is None:
        return keywords.device
    try:
        return jax.local_devices(backend=keywords.backend)[0]
    except RuntimeError as error:
        raise ValueError(f"backend={keywords.backend!r} cannot be used. {error}") from None


def find_placement(
    shardings: Iterable[tuple[str, Any]], count: int | None, card: Card | None = None
) -> Placement:
    """Where these named shardings and the current mesh put a function, for `devices=count`."""
    mesh = jax.sharding.get_mesh()
    named = [("the current mesh", None if mesh.empty else NamedSharding(mesh, PartitionSpec()))]
    found: dict[Any, str] = {}
    for name, sharding in (*named, *shardings):
        sharding = plain_sharding(sharding)
        if sharding and not isinstance(getattr(sharding, "mesh", None), AbstractMesh):
            found.setdefault(sharding, name)
    several = count is not None and count > 1
    if several:  # What lies on one device is moved.
        found = {sharding: name for sharding, name in found.items() if sharding.num_devices > 1}
    owners = {frozenset(sharding.device_set): name for sharding, name in reversed(found.items())}
    if len(owners) > 1:
        places = (f"{name} is on {_listed(devices)}" for devices, name in reversed(owners.items()))
        raise ValueError(f"A function runs on one set of devices, but {' and '.join(places)}.")
    if owners:
        ((devices, name),) = owners.items()
        if count not in (None, len(devices)):
            raise ValueError(f"devices={count} was asked for, but {name} lies on {len(devices)}.")
        placement = _placement_of(list(found), several)
    elif count is None or count == 1:
        placement = Placement((default_device(),))
    else:
        present = stand_ins(card, count) if card else _devices_beside(default_device())
        if len(present) < count:
            raise ValueError(
                f"devices={count} was asked for, but JAX has {len(present)}. Without a GPU, call "
                f"snugfit.configure_process(devices={count}) before any array is made."
            )
        placement = Placement(tuple(present[:count]), _mesh(present[:count], (AXIS,)), True, True)
    return placement.on(card) if card else placement


def is_own_mesh(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.axis_names == (AXIS,) and not mesh.explicit_axes


def plain_sharding(sharding: Any) -> Any:
    return sharding.sharding if isinstance(sharding, Format) else sharding


def is_on_host(sharding: Any) -> bool:
    return getattr(plain_sharding(sharding), "memory_kind", None) == "pinned_host"


def lies_in(array: Any, sharding: Any) -> bool:
    own, sharding = getattr(array, "sharding", None), plain_sharding(sharding)
    if own is None or sharding is None:
        return sharding is None
    return own == sharding or (
        is_on_host(own) == is_on_host(sharding) and own.is_equivalent_to(sharding, array.ndim)
    )


def put(array: Any, place: Any, *, may_alias: bool) -> Any:
    """As `jax.device_put`, which may keep one device's buffer even when it is told not to.

    On several hosts, each takes its own shares from its own copy.
    """
    one_to_many = getattr(place, "num_devices", 1) > 1 and _device_count(array) == 1
    if not one_to_many or (may_alias and place.is_fully_addressable):
        return jax.device_put(array, place, may_alias=may_alias)
    whole = array if hasattr(array, "shape") else jax.numpy.asarray(array)
    parts = place.addressable_devices_indices_map(whole.shape).items()
    shares = []
    for device, index in parts:
        share = make_single_device_sharding(device, memory_kind=place.memory_kind)
        shares.append(jax.device_put(whole[index], share, may_alias=False))
    return jax.make_array_from_single_device_arrays(whole.shape, place, shares)


def default_device() -> Any:
    chosen = setting("default_device")
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _devices_beside(device: Any) -> list[Any]:
    """`Devices.with_count` may have made a second set of CPU devices, to plan for."""
    usual = jax.devices(device.platform)
    return usual if device in usual else device.client.devices()


def _device_count(array: Any) -> int:
    return array.sharding.num_devices if isinstance(array, jax.Array) else 1


def _placement_of(shardings: list[Sharding], chooses: bool) -> Placement:
    meshes = {getattr(sharding, "mesh", None) for sharding in shardings}
    mesh = meshes.pop() if len(meshes) == 1 and shardings[0].num_devices > 1 else None
    by_id = sorted(shardings[0].device_set, key=operator.attrgetter("id"))
    return Placement(tuple(mesh.devices.flat if mesh else by_id), mesh, chooses, True)


def _mesh(devices: Any, names: tuple[str, ...]) -> Mesh:
    return Mesh(np.asarray(devices), names, axis_types=(AxisType.Auto,) * len(names))


def _listed(devices: frozenset[Any]) -> str:
    return str(next(iter(devices))) if len(devices) == 1 else f"{len(devices)} devices"


def flat_shardings(keyword: str, prefix: Any, tree: Any, arrays: list[Any]) -> list[Any]:
    """The sharding, or None, that a prefix of `tree` gives to each of its `arrays`."""
    if prefix is None:
        return [None] * len(arrays)
    given = collections.defaultdict(list)

    def assign(sharding: Any, subtree: Any) -> None:
        for leaf in jax.tree.leaves(subtree):
            given[id(leaf)].append(sharding)

    try:
        jax.tree.map(assign, prefix, tree, is_leaf=lambda node: node is None)
    except ValueError as error:
        raise ValueError(f"{keyword} does not match the structure of its values: {error}") from None
    return [_checked(keyword, (given[id(array)] or [None]).pop(0)) for array in arrays]


def _checked(keyword: str, sharding: Any) -> Any:
    if isinstance(sharding, PartitionSpec):
        if (mesh := jax.sharding.get_mesh()).empty:
            raise ValueError(f"A PartitionSpec in {keyword} needs a mesh from jax.set_mesh.")
        return NamedSharding(mesh, sharding)
    if not isinstance(sharding, Sharding | Format | None):
        raise ValueError(f"{keyword} must hold shardings, not {sharding!r}.")
    return sharding
