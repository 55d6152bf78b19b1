"""The one loop over chunks of a leading axis, behind sites and microbatches."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_TRIED_DIVISORS = 2**14


def leading_size(items: Any) -> int:
    """The length of the first axis, which every array in `items` must share."""
    sizes = {leaf.shape[:1] for leaf in jax.tree.leaves(items)}
    if len(sizes) != 1 or sizes == {()}:
        raise ValueError(f"expected arrays with one common first axis, got {sorted(sizes)}")
    return int(sizes.pop()[0])


def near_divisor(size: int, length: int) -> int:
    """`size`, or a divisor of `length` that is not much smaller: a rest is more code."""
    return next((n for n in range(size, size // 2, -1)[:_TRIED_DIVISORS] if length % n == 0), size)


def scan_chunks(
    body: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    items: Any,
    size: int,
    devices: int = 1,
) -> tuple[Any, Any]:
    """Scans `body` over chunks of `size` items, and joins its outputs along their first axis.

    What is left over runs as one shorter chunk, so nothing is padded or masked. A chunk takes
    some items from the share of each of the `devices`, so that none is idle.
    """
    count, rest = divmod(leading_size(items), size)
    shares = math.gcd(size, devices)

    def cut(x: jax.Array) -> jax.Array:
        x = x[: count * size].reshape(shares, count, size // shares, *x.shape[1:])
        return x.swapaxes(0, 1).reshape(count, size, *x.shape[3:])

    def join(y: jax.Array) -> jax.Array:
        y = y.reshape(count, shares, size // shares, *y.shape[2:])
        return y.swapaxes(0, 1).reshape(count * size, *y.shape[3:])

    carry, outputs = jax.lax.scan(body, carry, jax.tree.map(cut, items))
    outputs = jax.tree.map(join, outputs)
    if rest:
        carry, tail = body(carry, jax.tree.map(lambda x: x[count * size :], items))
        outputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, tail)
    return carry, outputs


def sum_chunks(function: Callable[[Any], Any], items: Any, size: int, devices: int = 1) -> Any:
    """Adds up `function` over chunks of `size` items."""
    function = jax.jit(function)  # The shape query and the loop then share one trace.
    shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[:size], items))

    def add(total: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(chunk)), None

    return scan_chunks(add, jax.tree.map(jnp.zeros_like, shapes), items, size, devices)[0]
