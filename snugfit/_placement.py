"""The device that a function runs on, found as `jax.jit` finds it."""

import collections
from collections.abc import Iterable
from typing import Any

import jax
from jax.experimental.layout import Format
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, Sharding

from snugfit._compat_calls import setting
from snugfit._keywords import Keywords

ONE_DEVICE = "snugfit plans a function for one device"


def check_devices(devices: Any) -> None:
    if devices is None:
        return
    if type(devices) is not int or devices < 1:
        raise ValueError(f"devices must be a whole number from 1 up, not {devices!r}.")
    if devices > 1:
        raise ValueError(f"devices={devices} is not supported: {ONE_DEVICE}.")


def requested_device(keywords: Keywords) -> Any:
    """The device that `device=` or `backend=` names, to which the arguments are moved."""
    if keywords.backend is None:
        return keywords.device
    try:
        return jax.local_devices(backend=keywords.backend)[0]
    except RuntimeError as error:
        raise ValueError(f"backend={keywords.backend!r} cannot be used. {error}") from None


def committed_device(shardings: Iterable[tuple[str, Any]]) -> Any:
    """The one device that these named shardings and the current mesh share, or None if none."""
    mesh = jax.sharding.get_mesh()
    found = {} if mesh.empty else {"the current mesh": set(mesh.devices.flat)}
    for name, sharding in shardings:
        sharding = sharding.sharding if isinstance(sharding, Format) else sharding
        if sharding and not isinstance(getattr(sharding, "mesh", None), AbstractMesh):
            found.setdefault(name, set()).update(sharding.device_set)
    owners: dict[Any, str] = {}
    for name, devices in found.items():
        if len(devices) > 1:
            raise ValueError(f"{ONE_DEVICE}, but {name} lies on {len(devices)}.")
        owners.setdefault(devices.pop(), name)
    if len(owners) > 1:
        places = " and ".join(f"{name} is on {device}" for device, name in owners.items())
        raise ValueError(f"{ONE_DEVICE}, but {places}.")
    return next(iter(owners), None)


def default_device() -> Any:
    chosen = setting("default_device")
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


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
