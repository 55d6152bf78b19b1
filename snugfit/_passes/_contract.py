"""Contraction: a product of broadcasts that is summed becomes a matmul.

`(q[:, None] * k[None]).sum(-1)` is `q @ k.T`, but XLA computes it element by element and may store
the whole product. The gradients of such a sum have the same form, so they are found too.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._passes._lever import Lever

_MOST_FACTORS = 5
_LEAST_GAIN = 2
"""The product must be this much larger than every factor and than the sum."""
_LEAST_SIZE = 4096


class _Factor(NamedTuple):
    value: Value
    axes: tuple[int, ...]
    """The product's axes along which it varies."""
    divides: bool = False


def contract(graph: Graph) -> Graph:
    return rewrite(graph, _contracted)


def _contracted(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name != "reduce_sum" or not jnp.issubdtype(op.outputs[0].dtype, jnp.floating):
        return None
    (product,), (total,), summed = op.inputs, op.outputs, set(op.params["axes"])
    if product.size < _LEAST_SIZE:
        return None
    factors = _factors(product, tuple(range(len(product.shape))), producers)
    varying = {axis for factor in factors for axis in factor.axes}
    kept = [axis for axis in range(len(product.shape)) if axis not in summed]
    largest = max(total.size, *(factor.value.size for factor in factors))
    shared = any(sum(axis in factor.axes for factor in factors) > 1 for axis in summed)
    if not shared or len(factors) > _MOST_FACTORS or product.size < _LEAST_GAIN * largest:
        return None
    # Along an axis that no factor has, the sum only repeats.
    repeats = math.prod(product.shape[axis] for axis in summed - varying)
    made = [axis for axis in kept if axis in varying]

    def matmul(*arrays: Any) -> Any:
        operands: list[Any] = []
        scales: list[Any] = [repeats] * (repeats != 1)
        for array, factor in zip(arrays, factors, strict=True):
            array = array.reshape([product.shape[axis] for axis in factor.axes])
            if factor.axes:
                operands += [array, list(factor.axes)]
            else:
                scales.append(1 / array if factor.divides else array)
        # A GPU would otherwise round the factors to TF32, which the user's product never was.
        result = jnp.einsum(*operands, made, precision=lax.Precision.HIGHEST)
        result = math.prod(scales, start=result).astype(total.dtype)
        return lax.broadcast_in_dim(result, total.shape, [kept.index(axis) for axis in made])

    results = builder.trace(matmul, *(factor.value for factor in factors))
    lever = Lever("contract", op.origin.line, str(product), "summed as a matmul")
    for step in [step for step in builder.ops if step.name == "dot_general"][-1:]:
        step.lever = lever
    return results


def _factors(
    value: Value, axes: tuple[int, ...], producers: dict[Value, Op], depth: int = 0
) -> list[_Factor]:
    """The smallest arrays whose broadcast product is `value`, whose axes are `axes`."""
    whole = [_Factor(value, tuple(a for a, n in zip(axes, value.shape, strict=True) if n != 1))]
    op = producers.get(value)
    if op is None or any(operand.dtype != value.dtype for operand in op.inputs):
        return whole
    if op.name == "broadcast_in_dim":
        inner = tuple(axes[axis] for axis in op.params["broadcast_dimensions"])
        return _factors(op.inputs[0], inner, producers, depth)
    if op.name not in ("mul", "div") or depth == _MOST_FACTORS:
        return whole
    left, right = (_factors(x, axes if x.shape else (), producers, depth + 1) for x in op.inputs)
    if op.name == "div":
        if len(right) > 1 or right[0].value.size > 1:  # A reciprocal could overflow.
            return whole
        right = [right[0]._replace(divides=not right[0].divides)]
    expands = all(factor.value.size < value.size for factor in left + right)
    return left + right if expands else whole
