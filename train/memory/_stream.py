"""Several sums over the same long arrays, whose gradients all gather in one buffer, in place.

Differentiating a `lax.scan` for each sum would give each its own gradient of the whole arrays.
Here a sum hands the arrays on to the next, so in the backward pass it receives their gradient so
far, and adds to it chunk by chunk.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from train.memory._chunks import leading_size

Leaves = dict[int, Any]


class Stream:
    """Call it with a function of a chunk, and it gives that function's sum over all chunks."""

    def __init__(self, items: Any, size: int) -> None:
        self._items, self._size = items, size

    def __call__(self, function: Callable[[Any], Any]) -> Any:
        length, size = leading_size(self._items), self._size
        whole = length - length % size
        total, self._items = _sum(function, self._items, range(0, whole, size))
        if whole < length:
            rest, self._items = _sum(function, self._items, range(whole, length, length - whole))
            total = jax.tree.map(jnp.add, total, rest)
        return total


def _sum(function: Callable[[Any], Any], items: Any, starts: range) -> tuple[Any, Any]:
    """The sum over the chunks that begin at `starts`, and `items` again."""
    size = starts.step
    chunk = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), items)
    traced, shapes = jax.make_jaxpr(lambda chunk: function(chunk), return_shape=True)(chunk)
    jaxpr, sums = traced.jaxpr, jax.tree.leaves(shapes)

    def loop(body: Callable[[Any, Any], Any], carry: Any) -> Any:
        return lax.fori_loop(0, len(starts), lambda i, c: body(starts.start + i * size, c), carry)

    def cut(arrays: Any, start: Any) -> Any:
        return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), arrays)

    def part(constants: Leaves, chunk: Leaves) -> Leaves:
        results = jax.core.eval_jaxpr(jaxpr, jax.tree.leaves(constants), *jax.tree.leaves(chunk))
        return dict(enumerate(results))

    def run(constants: Leaves, arrays: Leaves) -> tuple[Leaves, Leaves]:
        zeros = {i: jnp.zeros(shape.shape, shape.dtype) for i, shape in enumerate(sums)}
        return loop(lambda at, total: _add(total, part(constants, cut(arrays, at))), zeros), arrays

    def forward(*operands: dict[int, CustomVJPPrimal]) -> tuple[Any, Any]:
        values = [{i: primal.value for i, primal in group.items()} for group in operands]
        varied = [{i: p.value for i, p in group.items() if _varies(p)} for group in operands]
        return run(*values), (values, varied)

    def backward(saved: Any, cotangents: tuple[Leaves, Leaves]) -> tuple[Leaves, Leaves]:
        (constants, arrays), (varied_constants, varied_arrays) = saved
        wanted, handed_back = (
            {i: c for i, c in group.items() if not isinstance(c, SymbolicZero)}
            for group in cotangents
        )

        def add_chunk(start: Any, gradients: tuple[Leaves, Leaves]) -> tuple[Leaves, Leaves]:
            def again(some_constants: Leaves, some_chunks: Leaves) -> Leaves:
                results = part(constants | some_constants, cut(arrays, start) | some_chunks)
                return {i: results[i] for i in wanted}

            _, pull_back = jax.vjp(again, varied_constants, cut(varied_arrays, start))
            for_constants, for_chunk = pull_back(wanted)
            return _add(gradients[0], for_constants), jax.tree.map(
                lambda whole, rows: lax.dynamic_update_slice_in_dim(whole, rows, start, 0),
                gradients[1],
                _add(cut(gradients[1], start), for_chunk),
            )

        so_far = {i: handed_back.get(i, jnp.zeros_like(x)) for i, x in varied_arrays.items()}
        found = loop(add_chunk, (jax.tree.map(jnp.zeros_like, varied_constants), so_far))
        return dict.fromkeys(constants) | found[0], dict.fromkeys(arrays) | found[1]

    streamed = jax.custom_vjp(run)
    streamed.defvjp(forward, backward, symbolic_zeros=True)
    leaves, structure = jax.tree.flatten(items)
    totals, arrays = streamed(dict(enumerate(traced.consts)), dict(enumerate(leaves)))
    return (
        jax.tree.unflatten(jax.tree.structure(shapes), jax.tree.leaves(totals)),
        jax.tree.unflatten(structure, jax.tree.leaves(arrays)),
    )


def _add(a: Leaves, b: Leaves) -> Leaves:
    return jax.tree.map(jnp.add, a, b)


def _varies(primal: CustomVJPPrimal) -> bool:
    return primal.perturbed and jnp.issubdtype(primal.value.dtype, jnp.inexact)
