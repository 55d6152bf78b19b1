"""How a loop builds an operation's whole results from its chunks.

Each kind of split has a start, a way to take one chunk in, and an end.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._parts import Chunk, put
from snugfit._passes._chunking._splits import Split

COMBINERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "sum": ("add", lax.add),
    "prod": ("mul", lax.mul),
    "max": ("max", lax.max),
    "min": ("min", lax.min),
    "and": ("and", lax.bitwise_and),
    "or": ("or", lax.bitwise_or),
    "xor": ("xor", lax.bitwise_xor),
}


def start(builder: Builder, op: Op, split: Split) -> list[Value]:
    """The loop's carry for this operation."""
    result, reduction = op.outputs[0], split.reduction
    if reduction == "scatter":
        return [op.inputs[0]]
    if reduction in ("argmax", "argmin"):
        dtype = op.inputs[0].dtype
        best = builder.full(result.shape, identity(reduction[3:], dtype), dtype)
        return [best, builder.full(result.shape, 0, result.dtype)]
    if reduction in COMBINERS:
        dtype = _widened(result.dtype, reduction)
        return [builder.full(result.shape, identity(reduction, dtype), dtype)]
    return [builder.full(value.shape, 0, value.dtype) for value in op.outputs]


def take_in(
    builder: Builder,
    op: Op,
    split: Split,
    carry: list[Value],
    operands: list[Value],
    parts: list[Value],
    chunk: Chunk,
) -> list[Value]:
    """The next carry, from one chunk's `operands` and the `parts` that they gave."""
    if split.axis is not None:
        return [put(builder, *pair, split.axis, chunk) for pair in zip(carry, parts, strict=True)]
    if split.reduction == "scatter":  # It has written into the carry.
        return parts
    if split.reduction == "lookup":
        found, inside = parts
        return [builder.emit("select_n", lax.select_n, [inside, *carry, found], found.like())]
    if split.reduction in COMBINERS:
        name, function = COMBINERS[split.reduction]
        if carry[0].dtype == np.bool_ and name == "add":  # A matmul of booleans.
            name, function = COMBINERS["or"]
        inputs = [carry[0], builder.convert(parts[0], carry[0].dtype)]
        return [builder.emit(name, function, inputs, carry[0].like())]
    axis, largest = op.params["axes"][0], split.reduction == "argmax"

    def keep_better(best: Any, place: Any, values: Any, found: Any, index: Any) -> tuple[Any, Any]:
        """The first of equals wins, and so does the first NaN."""
        rival = (values.max if largest else values.min)(axis)
        better = (rival > best if largest else rival < best) | ((rival != rival) & (best == best))
        found = found + (index * chunk.step(op.inputs[0], axis)).astype(found.dtype)
        return lax.select(better, rival, best), lax.select(better, found, place)

    return builder.trace(keep_better, *carry, *operands, *parts, chunk.number)


def end(builder: Builder, op: Op, carry: list[Value]) -> list[Value]:
    results = zip(carry[-len(op.outputs) :], op.outputs, strict=True)
    return [builder.convert(total, value.dtype) for total, value in results]


def _widened(dtype: Any, reduction: str) -> Any:
    """A running sum in 16 bits would soon stop growing."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow and reduction in ("sum", "prod") else dtype


def identity(reduction: str, dtype: Any) -> Any:
    """The number that changes no result of that reduction."""
    if reduction == "and":
        return ~np.zeros((), dtype)
    if reduction not in ("max", "min"):
        return reduction == "prod"
    if dtype == np.bool_:
        return reduction == "min"
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).max if reduction == "min" else jnp.iinfo(dtype).min
    finite = np.isnan(np.asarray(np.inf, dtype))  # Some 8-bit floats have no infinity.
    largest = jnp.finfo(dtype).max if finite else np.inf
    return largest if reduction == "min" else -largest
