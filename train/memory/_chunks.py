"""The one loop over chunks of a leading axis, behind sites and microbatches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def leading_size(items: Any) -> int:
    """The length of the first axis, which every array in `items` must share."""
    sizes = {leaf.shape[:1] for leaf in jax.tree.leaves(items)}
    if len(sizes) != 1 or sizes == {()}:
        raise ValueError(f"expected arrays with one common first axis, got {sorted(sizes)}")
    return int(sizes.pop()[0])


def near_divisor(size: int, length: int) -> int:
    """`size`, or a divisor of `length` that is not much smaller: a rest is more code."""
    return next((n for n in range(size, size // 2, -1) if length % n == 0), size)


def scan_chunks(
    body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, items: Any, size: int
) -> tuple[Any, Any]:
    """Scans `body` over chunks of `size` items, and joins its outputs along their first axis.

    What is left over runs as one shorter chunk, so nothing is padded or masked.
    """
    count, rest = divmod(leading_size(items), size)
    whole = jax.tree.map(lambda x: x[: count * size].reshape(count, size, *x.shape[1:]), items)
    carry, outputs = jax.lax.scan(body, carry, whole)
    outputs = jax.tree.map(lambda y: y.reshape(count * size, *y.shape[2:]), outputs)
    if rest:
        carry, tail = body(carry, jax.tree.map(lambda x: x[count * size :], items))
        outputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, tail)
    return carry, outputs


def sum_chunks(function: Callable[[Any], Any], items: Any, size: int) -> Any:
    """Adds up `function` over chunks of `size` items."""
    function = jax.jit(function)  # The shape query and the loop then share one trace.
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[:size], items))

    def add(total: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(chunk)), None

    return scan_chunks(add, jax.tree.map(jnp.zeros_like, shapes), items, size)[0]
