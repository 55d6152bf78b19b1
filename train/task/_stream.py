"""Several sums over the same long arrays, whose gradients all gather in one buffer, in place.

Differentiating a `lax.scan` for each sum would give each its own gradient of the whole arrays.
Here a sum hands the arrays on to the next, so in the backward pass it receives their gradient so
far, and adds to it chunk by chunk.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.extend import core

from train.task._chunks import near_divisor

Leaves = dict[int, Any]


class Stream:
    """What `Sites.stream` gives."""

    def __init__(self, items: Any, axes: Sequence[int] | None, cache_bytes: int) -> None:
        self._items, leaves = items, jax.tree.leaves(items)
        self._axes = dict(enumerate(axes or [0] * len(leaves)))
        lengths = {x.shape[axis] for x, axis in zip(leaves, self._axes.values(), strict=True)}
        if len(lengths) != 1:
            raise ValueError(f"expected arrays with one common axis, got {sorted(lengths)}")
        self.length: int = lengths.pop()
        self._cache_bytes = cache_bytes

    def __call__(self, function: Callable[[Any], Any], *, logs: bool = False) -> Any:
        """The sum of `function` over all chunks. With `logs`, both give logarithms of sums."""
        length, size = self.length, self._chunk_size(function)
        if size == length:
            return function(self._items)
        whole = length - length % size
        total, self._items = _sum(function, self._items, self._axes, range(0, whole, size), logs)
        if whole < length:
            last = range(whole, length, length - whole)
            rest, self._items = _sum(function, self._items, self._axes, last, logs)
            total = _add(total, rest, logs)
        return total

    def _chunk_size(self, function: Callable[[Any], Any]) -> int:
        """That at which its largest temporary stays in the cache.

        Each chunk passes over what the function closes over, so it is never much smaller than that.
        """
        traced = jax.make_jaxpr(lambda items: function(items))(self._items)
        room_bytes = max(self._cache_bytes, 3 * sum(map(_bytes, traced.jaxpr.constvars)))
        if (largest_bytes := _largest_bytes(traced.jaxpr)) <= room_bytes:
            return self.length
        return near_divisor(max(1, self.length * room_bytes // largest_bytes), self.length)


def _largest_bytes(jaxpr: core.Jaxpr) -> int:
    results = {atom for atom in jaxpr.outvars if isinstance(atom, core.Var)}
    made = (_bytes(v) for equation in jaxpr.eqns for v in equation.outvars if v not in results)
    return max([0, *made, *map(_largest_bytes, core.subjaxprs(jaxpr))])


def _bytes(variable: Any) -> int:
    aval = variable.aval
    return aval.size * aval.dtype.itemsize if isinstance(aval, jax.core.ShapedArray) else 0


def _sum(
    function: Callable[[Any], Any], items: Any, axes: Leaves, starts: range, logs: bool
) -> tuple[Any, Any]:
    """The sum over the chunks that begin at `starts`, and `items` again."""
    size = starts.step
    leaves, structure = jax.tree.flatten(items)

    def cut(arrays: Leaves, start: Any) -> Leaves:
        return {i: lax.dynamic_slice_in_dim(x, start, size, axes[i]) for i, x in arrays.items()}

    traced, shapes = jax.make_jaxpr(
        lambda chunk: function(jax.tree.unflatten(structure, jax.tree.leaves(chunk))),
        return_shape=True,
    )(jax.eval_shape(cut, dict(enumerate(leaves)), 0))
    jaxpr, sums = traced.jaxpr, jax.tree.leaves(shapes)

    def loop(body: Callable[[Any, Any], Any], carry: Any) -> Any:
        return lax.fori_loop(0, len(starts), lambda i, c: body(starts.start + i * size, c), carry)

    def part(constants: Leaves, chunk: Leaves) -> Leaves:
        results = jax.core.eval_jaxpr(jaxpr, jax.tree.leaves(constants), *jax.tree.leaves(chunk))
        return dict(enumerate(results))

    def run(constants: Leaves, arrays: Leaves) -> tuple[Leaves, Leaves]:
        def add_chunk(start: Any, total: Leaves) -> Leaves:
            return _add(total, part(constants, cut(arrays, start)), logs)

        nothing = -jnp.inf if logs else 0
        return loop(add_chunk, {i: jnp.full_like(s, nothing) for i, s in enumerate(sums)}), arrays

    def forward(*operands: dict[int, CustomVJPPrimal]) -> tuple[Any, Any]:
        values = [{i: primal.value for i, primal in group.items()} for group in operands]
        varied = [{i: p.value for i, p in group.items() if _varies(p)} for group in operands]
        totals, arrays = run(*values)
        return (totals, arrays), (values, varied, totals)

    def backward(saved: Any, cotangents: tuple[Leaves, Leaves]) -> tuple[Leaves, Leaves]:
        (constants, arrays), (varied_constants, varied_arrays), totals = saved
        wanted, handed_back = (
            {i: c for i, c in group.items() if not isinstance(c, SymbolicZero)}
            for group in cotangents
        )

        def add_chunk(start: Any, gradients: tuple[Leaves, Leaves]) -> tuple[Leaves, Leaves]:
            def again(some_constants: Leaves, some_chunks: Leaves) -> Leaves:
                results = part(constants | some_constants, cut(arrays, start) | some_chunks)
                # A logarithm's slope is the chunk's share of the total.
                return {i: jnp.exp(results[i] - totals[i]) if logs else results[i] for i in wanted}

            _, pull_back = jax.vjp(again, varied_constants, cut(varied_arrays, start))
            for_constants, for_chunk = pull_back(wanted)
            return _add(gradients[0], for_constants), {
                i: lax.dynamic_update_slice_in_dim(gradients[1][i], rows, start, axes[i])
                for i, rows in _add(cut(gradients[1], start), for_chunk).items()
            }

        # A plain zero would let XLA share this buffer's source with others, and keep it for them.
        zero, wanted = lax.optimization_barrier((jnp.zeros(()), wanted))
        so_far = {i: handed_back.get(i, jnp.full_like(x, zero)) for i, x in varied_arrays.items()}
        found = loop(add_chunk, (jax.tree.map(jnp.zeros_like, varied_constants), so_far))
        return dict.fromkeys(constants) | found[0], dict.fromkeys(arrays) | found[1]

    streamed = jax.custom_vjp(run)
    streamed.defvjp(forward, backward, symbolic_zeros=True)
    totals, arrays = streamed(dict(enumerate(traced.consts)), dict(enumerate(leaves)))
    return (
        jax.tree.unflatten(jax.tree.structure(shapes), jax.tree.leaves(totals)),
        jax.tree.unflatten(structure, jax.tree.leaves(arrays)),
    )


def _add(a: Any, b: Any, logs: bool = False) -> Any:
    return jax.tree.map(jnp.logaddexp if logs else jnp.add, a, b)


def _varies(primal: CustomVJPPrimal) -> bool:
    return primal.perturbed and jnp.issubdtype(primal.value.dtype, jnp.inexact)
