"""A group's update: its new weights and optimiser state, in as little memory as it allows."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike

from snugfit._xla._analysis import size_bytes
from snugfit._xla._profile import profile_of
from train.memory._chunks import read_rows, write_rows
from train.step._blueprint import Variables
from train.task._task import Group


class Update:
    """One step of one group. `factor` is what its schedules give.

    An elementwise optimiser can also be applied to any rows alone. These come as a list: some
    weights, and then the same part of each of the state's dicts of moments.
    """

    def __init__(
        self,
        group: Group,
        weights: Variables,
        optimizer: optax.OptState,
        factor: ArrayLike | None,
        platform: str = "cpu",
    ) -> None:
        self._group, self.weights, self._optimizer, self._factor = group, weights, optimizer, factor
        self._slice_bytes = profile_of(platform).slice_bytes
        self._structure: Any
        self._nodes, self._structure = jax.tree.flatten(optimizer, is_leaf=self._by_parameter)
        self._whole = [weights, *filter(self._by_parameter, self._nodes)]
        self._finished: list[Variables] = [{} for _ in self._whole]
        self._squares: Variables = {}
        self._clip: Array | None = None
        self.applied: Array | None = None
        """Whether `complete` changed anything, if it was given a condition."""

    def rows(self, paths: Collection[str]) -> list[Variables]:
        return [{path: arrays[path] for path in paths} for arrays in self._whole]

    def apply(self, rows: list[Variables], gradients: Variables) -> list[Variables]:
        return self._apply(rows, gradients)[0]

    def finish(self, rows: list[Variables], squares: Variables) -> None:
        self._finished = [done | new for done, new in zip(self._finished, rows, strict=True)]
        self._squares |= squares

    def complete(
        self, gradients: Variables, only_if: Array | None = None
    ) -> tuple[Variables, optax.OptState, Variables]:
        """Updates what is not yet finished. Also gives each gradient's sum of squares.

        A clipped group waits for its whole gradient anyway, so it also asks that this is finite.
        Any other would have to hold all gradients just for that.
        """
        gradients = {path: gradients[path] for path in self.weights if path not in self._squares}
        squares = self._squares | {path: _sum_of_squares(g) for path, g in gradients.items()}
        self.applied = only_if
        if (bound := self._group.clip_norm) is not None:
            norm = jnp.sqrt(sum(squares.values()))
            self._clip = bound / jnp.maximum(norm, bound)
            self.applied = None if only_if is None else only_if & jnp.isfinite(norm)
        if self._group.elementwise:
            return *self._in_slices(gradients), squares
        return _tie_by_parameter((*self._rule(self.weights, gradients, self._optimizer), squares))

    def _in_slices(self, gradients: Variables) -> tuple[Variables, optax.OptState]:
        """Updates each large array in place, some rows at a time, which bounds the temporaries.

        Adadelta's would otherwise be three times the largest array.
        """
        small = {p: g for p, g in gradients.items() if size_bytes(g) <= 4 * self._slice_bytes}
        rows, nodes = self._apply(self.rows(small), small)
        self.finish(rows, {})
        for path in (path for path in gradients if path not in small):
            rows, gradient = self.rows([path]), {path: gradients[path]}
            self.finish(_over_rows(self.apply, rows, gradient, self._slice_bytes), {})
        weights, *moments = self._finished
        return weights, self._state(moments, nodes)

    def _apply(self, rows: list[Variables], gradients: Variables) -> tuple[list[Variables], Any]:
        """Also the new nodes of the state, such as its count of steps."""
        weights, state = self._rule(rows[0], gradients, self._state(rows[1:], self._nodes))
        nodes = self._structure.flatten_up_to(state)
        pairs = zip(nodes, self._nodes, strict=True)
        return [weights, *(new for new, old in pairs if self._by_parameter(old))], nodes

    def _state(self, moments: list[Variables], nodes: list[Any]) -> optax.OptState:
        pairs, remaining = zip(nodes, self._nodes, strict=True), iter(moments)
        return self._structure.unflatten(
            [next(remaining) if self._by_parameter(old) else new for new, old in pairs]
        )

    def _rule(self, weights: Variables, gradients: Variables, state: Any) -> tuple[Variables, Any]:
        if self._clip is not None:
            gradients = optax.tree.scale(self._clip, gradients)
        updates, new_state = self._group.optimizer.update(gradients, state, weights)
        if self._factor is not None:
            updates = optax.tree.scale(self._factor, updates)
        new = optax.apply_updates(weights, updates), new_state
        return new if self.applied is None else either(self.applied, new, (weights, state))

    def _by_parameter(self, node: Any) -> bool:
        return isinstance(node, dict) and node.keys() == self.weights.keys()


def either(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), new, old)


def _over_rows(
    function: Callable[[Any, Any], Any], arrays: Any, gradient: Any, slice_bytes: int
) -> Any:
    """`function(arrays, gradient)`, written over `arrays` one slice of rows after another."""
    (shape,) = (g.shape for g in gradient.values())
    if len(shape) > 2:
        flat = jax.tree.map(lambda x: x.reshape(-1, shape[-1]), (arrays, gradient))
        return jax.tree.map(
            lambda x: x.reshape(shape), _over_rows(function, flat[0], flat[1], slice_bytes)
        )
    length = shape[0]
    size = max(1, length * slice_bytes // size_bytes(gradient))

    def overwrite(start: Any, size: int, arrays: Any) -> Any:
        part = read_rows((arrays, gradient), start, size)
        # All rows are read before any is written, or XLA would copy the whole arrays.
        rows = lax.optimization_barrier(function(*lax.optimization_barrier(part)))
        return write_rows(arrays, rows, start)

    count, rest = divmod(length, size)
    arrays = lax.fori_loop(0, count, lambda i, arrays: overwrite(i * size, size, arrays), arrays)
    return overwrite(count * size, rest, arrays) if rest else arrays


def _sum_of_squares(gradient: Array) -> Array:
    """The barrier keeps XLA from storing all the squares, to share them with the optimiser."""
    gradient = jax.lax.optimization_barrier(gradient)
    return (gradient * gradient).sum()


def _tie_by_parameter(results: Any) -> Any:
    """Joins everything that is computed from one gradient, so that it is scheduled together.

    XLA would otherwise finish all first moments, then all second moments and so on, and keep
    every gradient alive meanwhile. The values do not change.
    """
    entries, structure = jax.tree.flatten_with_path(results)
    by_parameter: dict[Any, dict[int, Array]] = {}
    for index, (path, leaf) in enumerate(entries):
        by_parameter.setdefault(path[-1], {})[index] = leaf
    tied: dict[int, Array] = {}
    for leaves in by_parameter.values():
        tied |= jax.lax.optimization_barrier(leaves)
    return jax.tree.unflatten(structure, [tied[index] for index in range(len(entries))])
