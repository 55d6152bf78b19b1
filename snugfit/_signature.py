"""One call's arguments as a flat list, and what about them decides the program."""

import functools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import jax
from jax.sharding import make_single_device_sharding

from snugfit._compat_calls import is_tracing, trace_context
from snugfit._keywords import Arguments, Keywords, Place, is_hashable
from snugfit._placement import Placement, find_placement, flat_shardings, requested_device
from snugfit._pytrees import Boundary
from snugfit._xla._cards import Card


class Origin(NamedTuple):
    """Where an array stands among the user's arguments."""

    place: Place
    argument: str
    path: str
    """Such as `params['w']`. It ends at an NNX or Equinox object."""


class Call:
    def __init__(
        self,
        keywords: Keywords,
        arguments: Arguments,
        boundary: Boundary,
        devices: int | None = None,
        card: Card | None = None,
    ) -> None:
        refuse_transformations(keywords.name)
        self.keywords, self.arguments, self.boundary = keywords, arguments, boundary
        self.devices, self.card = devices, card
        self.arrays, self.structure = boundary.flatten(arguments.dynamic)
        try:
            self.avals, self.shardings = _types_of(self.arrays)
        except TypeError:
            self._check_leaves()
            raise

    def quick_key(self) -> Hashable:
        """Calls with equal keys run the same executable. It is cheap enough for every call."""
        shardings = tuple(self.shardings)
        return self.structure, self.arguments.static, self.avals, shardings, trace_context()

    def signature(self) -> Hashable:
        """All that decides the program, but for how each argument lies on the devices."""
        types = tuple((aval.shape, aval.dtype, aval.weak_type) for aval in self.avals)
        return self.structure, self.arguments.static, types, self.card, trace_context()

    @functools.cached_property
    def origins(self) -> list[Origin]:
        return [
            origin
            for origin, node in zip(self._node_origins(), self.structure.nodes(), strict=True)
            for _ in range(node.arrays)
        ]

    @functools.cached_property
    def in_shardings(self) -> list[Any]:
        given, (args, kwargs) = self.keywords.in_shardings, self.arguments.dynamic
        if given is not None and kwargs:
            raise ValueError("With in_shardings, pass the arguments by position, as for jax.jit.")
        prefix = tuple(given) if isinstance(given, list) else given
        return flat_shardings("in_shardings", prefix, args, self.arrays)

    def placement(self, more: Iterable[tuple[str, Any]] = ()) -> Placement:
        """Where the arguments, and `more` named shardings, commit the function."""
        own: Any = zip((origin.path for origin in self.origins), self.shardings, strict=True)
        if (requested := requested_device(self.keywords)) is not None:
            if (self.devices or 1) > 1 and self.keywords.device is not None:
                raise ValueError(f"Give either device or devices={self.devices}, not both.")
            own = [("the device", make_single_device_sharding(requested))]
        given = (("in_shardings", sharding) for sharding in self.in_shardings)
        return find_placement([*own, *given, *more], self.devices, self.card)

    def check_hashable(self) -> None:
        for origin, node in zip(self._node_origins(), self.structure.nodes(), strict=True):
            if not is_hashable(node):
                raise ValueError(
                    f"The argument {origin.path} holds a value that is not an array "
                    "and cannot be hashed."
                )

    def check_concrete(self) -> None:
        for origin, leaf in zip(self.origins, self.arrays, strict=True):
            if isinstance(leaf, jax.ShapeDtypeStruct):
                raise ValueError(
                    f"The argument {origin.path} is only a shape. A call needs arrays, and "
                    ".report and .lower take shapes."
                )

    def _check_leaves(self) -> None:
        for origin, leaf in zip(self.origins, self.arrays, strict=True):
            try:
                _types_of([leaf])
            except TypeError:
                raise ValueError(
                    f"The argument {origin.path} is a {type(leaf).__name__}, which JAX cannot take "
                    f"as an array. If it is a setting, add static_argnames={origin.argument!r}."
                ) from None

    def _node_origins(self) -> list[Origin]:
        positions, origins = self.arguments.positions(), []
        for group, key, *rest in self.structure.paths():
            place = key.key if group.idx else positions[key.idx]
            name = self.keywords.argument_name(place)
            origins.append(Origin(place, name, name + jax.tree_util.keystr(tuple(rest))))
        return origins


def refuse_transformations(name: str) -> None:
    if is_tracing():
        raise ValueError(
            f"{name} was called under another transformation, such as grad, vmap or jit, where its "
            "memory limit could not be held. Put snugfit.jit outermost, as in "
            "snugfit.jit(jax.grad(f))."
        )


def _types_of(arrays: list[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """For each, its abstract value and the sharding to which it is committed, or None."""
    avals, shardings = [], []
    for array in arrays:
        try:
            aval, sharding = array.aval, array.sharding if array.committed else None
        except AttributeError:  # It is a NumPy array, a Python scalar or a ShapeDtypeStruct.
            aval, sharding = jax.typeof(array), getattr(array, "sharding", None)
        avals.append(aval)
        shardings.append(sharding)
    return tuple(avals), shardings
