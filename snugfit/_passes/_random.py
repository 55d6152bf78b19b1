"""Random bits as an elementwise function of their place, so that any chunk of them can be drawn.

JAX's default generator hashes the key with each element's flat index. A draw of a smaller shape
would give other numbers; hashing the same indices gives the same. Other generators are left whole.
"""

import math
from typing import Any

import jax
import numpy as np
from jax import lax

from snugfit import _compat
from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value

_LEAST_SIZE = 64
_WORD = 2**32


def expand_random_bits(graph: Graph) -> Graph:
    return rewrite(graph, _expanded)


def _expanded(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name != "random_bits" or not op.params["shape"] or op.outputs[0].size < _LEAST_SIZE:
        return None
    (keys,), (bits,) = op.inputs, op.outputs
    with op.origin.context.manager:
        if not _compat.has_counted_bits(keys.dtype):
            return None

    def draw(keys: Any) -> Any:
        data, batch = jax.random.key_data(keys), range(keys.ndim)
        words = (lax.index_in_dim(data, word, keys.ndim, keepdims=False) for word in (0, 1))
        key = [lax.broadcast_in_dim(word, bits.shape, batch) for word in words]
        first, second = _compat.threefry(*key, *flat_index(bits.shape, keys.ndim))
        if op.params["bit_width"] == 64:
            return first.astype(bits.dtype) << 32 | second.astype(bits.dtype)
        return (first ^ second).astype(bits.dtype)

    return builder.trace(draw, keys)


def flat_index(shape: tuple[int, ...], first_axis: int) -> tuple[jax.Array, jax.Array]:
    """The high and the low word of each element's index among the axes from `first_axis` on."""
    high = low = lax.full(shape, 0, np.uint32)
    for axis in range(first_axis, len(shape)):
        upper, lower = map(np.uint32, divmod(math.prod(shape[axis + 1 :]), _WORD))
        place = lax.iota(np.uint32, shape[axis])
        term = lax.broadcast_in_dim(place * lower, shape, [axis])
        low = low + term
        if math.prod(shape[first_axis:]) > _WORD:
            above = lax.broadcast_in_dim(place * upper + _high_word(place, lower), shape, [axis])
            high = high + above + (low < term).astype(np.uint32)
    return high, low


def _high_word(a: jax.Array, b: np.uint32) -> jax.Array:
    """Of a 64-bit product, by halves, because JAX may have no 64-bit integers."""
    half, mask = np.uint32(16), np.uint32(0xFFFF)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)
