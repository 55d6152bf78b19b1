"""Turning arguments and results into flat lists of arrays, and back.

Most pytrees need only `jax.tree.flatten`. An Equinox module also holds leaves that are not arrays.
An NNX object is a graph with shared references, and changes to it must reach the caller's copy.
Neither library is imported here: an object of theirs can only exist once the user has done so.
"""

import contextlib
import enum
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

_TAG = "snugfit"
_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)
_NO_CONTEXT = contextlib.nullcontext()


class Kind(enum.Enum):
    ARRAY = enum.auto()
    NNX_OBJECT = enum.auto()
    NNX_STATE = enum.auto()
    """It holds variables, but is passed by value like any pytree."""
    EQUINOX_MODULE = enum.auto()


class Node(NamedTuple):
    """An array, or an object that is flattened by its own library's rules."""

    kind: Kind
    treedef: Any
    extra: Hashable
    """The graph of an NNX object, or the type and value of each leaf that is not an array."""
    arrays: int


_ARRAY = Node(Kind.ARRAY, None, None, 1)


class Structure(NamedTuple):
    """Everything about a pytree but its arrays. Equal structures trace alike."""

    treedef: Any
    special_nodes: tuple[Node, ...]
    """One for each leaf of `treedef`, or none if they are all arrays."""

    def nodes(self) -> tuple[Node, ...]:
        return self.special_nodes or (_ARRAY,) * self.treedef.num_leaves

    def paths(self) -> list[tuple[Any, ...]]:
        """The place of each node in the pytree."""
        tree = self.treedef.unflatten([0] * self.treedef.num_leaves)
        return [path for path, _ in jax.tree.leaves_with_path(tree)]

    def kinds(self) -> list[Kind]:
        """For each array, the kind of node that holds it."""
        return [node.kind for node in self.nodes() for _ in range(node.arrays)]

    def filled(self, items: Iterable[Any]) -> Any:
        """The pytree with an item in the place of each array, and a list for an object."""
        rest = iter(items)

        def node_of(node: Node) -> Any:
            own = list(itertools.islice(rest, node.arrays))
            if node.kind is Kind.NNX_STATE:
                return node.treedef.unflatten(own)
            return own[0] if node.kind is Kind.ARRAY else own

        return self.treedef.unflatten(map(node_of, self.nodes()))


class Boundary:
    """The crossings of one call: arguments go out of the caller and into the function, and results
    come back. NNX follows its objects across all of them, so that it can update them in place.
    """

    def __enter__(self) -> "Boundary":
        self._nnx: Any = sys.modules.get("flax.nnx")
        self._context = self._nnx.update_context(_TAG) if self._nnx else _NO_CONTEXT
        self._context.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._context.__exit__(*error)

    def flatten(self, tree: Any) -> tuple[list[Any], Structure]:
        nnx = sys.modules.get("flax.nnx")  # The function may have imported it since.
        if nnx is None and "equinox" not in sys.modules:
            arrays, treedef = jax.tree.flatten(tree)
            return arrays, Structure(treedef, ())
        with nnx.split_context(_TAG if self._nnx else None) if nnx else _NO_CONTEXT as splitter:
            leaves, treedef = jax.tree.flatten(tree, _is_special)
            if all(_kind(cls) is Kind.ARRAY for cls in set(map(type, leaves))):
                return leaves, Structure(treedef, ())
            arrays = []
            nodes = tuple(_open(leaf, splitter, arrays) for leaf in leaves)
            return arrays, Structure(treedef, nodes)

    def unflatten(self, structure: Structure, arrays: Iterable[Any], *, inside: bool) -> Any:
        """Outside the function, this also writes new values into the caller's NNX objects."""
        if not structure.special_nodes and not inside:
            return structure.treedef.unflatten(arrays)
        nnx, rest = self._nnx or sys.modules.get("flax.nnx"), iter(arrays)
        with (
            nnx.merge_context(_TAG if self._nnx else None, inside) if nnx else _NO_CONTEXT as merger
        ):
            leaves = [_close(node, merger, rest) for node in structure.nodes()]
        return structure.treedef.unflatten(leaves)


def nnx_objects(tree: Any) -> list[Any]:
    leaves = jax.tree.leaves(tree, _is_special)
    return [leaf for leaf in leaves if _kind(type(leaf)) is Kind.NNX_OBJECT]


def _open(leaf: Any, splitter: Any, arrays: list[Any]) -> Node:
    """Appends the leaf's arrays to `arrays`."""
    kind, extra = _kind(type(leaf)), None
    if kind is Kind.ARRAY:
        arrays.append(leaf)
        return _ARRAY
    if kind is Kind.NNX_OBJECT:
        extra, leaf = splitter.flatten(leaf, with_paths=False)
    inner, treedef = jax.tree.flatten(leaf)
    if kind is Kind.EQUINOX_MODULE:
        extra = tuple(None if isinstance(x, _ARRAYS) else (type(x), x) for x in inner)
        inner = [x for x, static in zip(inner, extra, strict=True) if static is None]
    arrays += inner
    return Node(kind, treedef, extra, len(inner))


def _close(node: Node, merger: Any, arrays: Iterator[Any]) -> Any:
    if node.kind is Kind.ARRAY:
        return next(arrays)
    if node.kind is Kind.EQUINOX_MODULE:
        statics: Any = node.extra
        return node.treedef.unflatten([static[1] if static else next(arrays) for static in statics])
    tree = node.treedef.unflatten(itertools.islice(arrays, node.arrays))
    return merger.unflatten(node.extra, tree) if node.kind is Kind.NNX_OBJECT else tree


def _is_special(node: Any) -> bool:
    return _kind(type(node)) is not _ARRAY_KIND


_ARRAY_KIND = Kind.ARRAY  # Looking up a member of an enum is slow, and this is done for each leaf.


def _classify(cls: type) -> Kind:
    if nnx := sys.modules.get("flax.nnx"):
        if issubclass(cls, nnx.State):
            return Kind.NNX_STATE
        if issubclass(cls, nnx.Pytree | nnx.Variable):
            return Kind.NNX_OBJECT
    if (equinox := sys.modules.get("equinox")) and issubclass(cls, equinox.Module):
        return Kind.EQUINOX_MODULE
    return Kind.ARRAY


_kind: Callable[[type], Kind] = functools.lru_cache(maxsize=4096)(_classify)
