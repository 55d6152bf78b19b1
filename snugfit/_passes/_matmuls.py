"""Matmuls take their operands as they lie, so that no transposed copy is made."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
from jax import lax

from snugfit._cpu._matmul import Product, transposed
from snugfit._cpu._sums import short_sum
from snugfit._graph._builder import Builder, merge_pairs, rewrite
from snugfit._graph._evaluate import call
from snugfit._graph._ir import Graph, Op, Value


def fold_transposes(graph: Graph) -> Graph:
    return merge_pairs(rewrite(graph, _folded), _exchanged)


def layout(op: Op, side: int) -> Literal["depth first", "depth last"] | None:
    """How an operand reads as a batch of matrices, or None if it must be rearranged for that."""
    shape = op.inputs[side].shape
    contracted, batched = (list(axes[side]) for axes in op.params["dimension_numbers"])
    free = [axis for axis in range(len(shape)) if axis not in contracted + batched]

    def in_order(axes: list[int]) -> bool:
        long = [axis for axis in axes if shape[axis] != 1]
        return long == sorted(long)

    if in_order(batched + free + contracted):
        return "depth last"
    return "depth first" if in_order(batched + contracted + free) else None


def product_of(op: Op) -> Product:
    (contracted, _), (batched, _) = op.params["dimension_numbers"]
    batch, depth = (
        math.prod(op.inputs[0].shape[a] for a in axes) for axes in (batched, contracted)
    )
    rows, columns = (x.size // max(1, batch * depth) for x in op.inputs)
    left, right = (layout(op, side) == "depth first" for side in (0, 1))
    return Product(batch, rows, depth, columns, (left, right))


def cpu_form(op: Op) -> Callable[..., Any]:
    """A matmul as XLA's CPU back end runs it fastest, between barriers.

    Without them, a reduction draws the matmul into a library call with hidden buffers.
    """
    plain = isinstance(op.params["precision"], tuple | None) and not op.params.get("out_sharding")
    if plain and all(x.size for x in op.inputs):
        return functools.partial(_as_matrices, op)
    return lambda *operands: _between_barriers(op, *operands)


def _as_matrices(op: Op, *operands: Any) -> Any:
    """A form with one axis of each kind. With more, XLA's CPU back end transposes a copy."""
    product, precision = product_of(op), op.params["precision"]
    contracted, batched = op.params["dimension_numbers"]
    leading = (0,) * (product.batch > 1)

    def matrices(array: Any, side: int, length: int) -> Any:
        if layout(op, side) is None:
            used = (*batched[side], *contracted[side])
            free = [axis for axis in range(array.ndim) if axis not in used]
            array = lax.transpose(array, [*batched[side], *free, *contracted[side]])
        shape = (product.depth, length) if product.depth_first[side] else (length, product.depth)
        return lax.reshape(array, (product.batch,) * len(leading) + shape)

    left, right = map(matrices, operands, (0, 1), (product.rows, product.columns))
    if product.is_slight and {x.dtype for x in (*op.inputs, *op.outputs)} == {jnp.dtype("float32")}:
        left, right = lax.optimization_barrier((left, right))
        result = lax.optimization_barrier(short_sum(left[:, :, None] * right[:, None]))
        return lax.reshape(result, op.outputs[0].shape)
    if exchanges := product.exchanges:
        left, right, product = right, left, product.exchanged
        precision = precision and precision[::-1]
    if product.turns_left:
        left = transposed(left)
        product = product._replace(depth_first=(False, product.depth_first[1]))
    numbers = tuple((len(leading) + (not first),) for first in product.depth_first), (leading,) * 2
    flat = op.replace(params={**op.params, "dimension_numbers": numbers, "precision": precision})
    # YNNPACK takes no product with a vector, which XLA can then fuse with its neighbours.
    by_vector = min(product.rows, product.columns) == 1
    result = call(flat, [left, right])[0] if by_vector else _between_barriers(flat, left, right)
    return lax.reshape(transposed(result) if exchanges else result, op.outputs[0].shape)


def _between_barriers(op: Op, *operands: Any) -> Any:
    return lax.optimization_barrier(call(op, list(lax.optimization_barrier(operands)))[0])


def _folded(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name != "dot_general":
        return None
    if _is_outer_product(op):
        return builder.trace(functools.partial(_outer_product, op), *op.inputs)
    inputs = list(op.inputs)
    contracted, batched = map(list, op.params["dimension_numbers"])
    for side, value in enumerate(op.inputs):
        if (maker := producers.get(value)) and maker.name == "transpose":
            order = maker.params["permutation"]
            used = (*contracted[side], *batched[side])
            free = [origin for axis, origin in enumerate(order) if axis not in used]
            if free == sorted(free):  # Or the result's axes would change places.
                inputs[side] = maker.inputs[0]
                contracted[side] = tuple(order[axis] for axis in contracted[side])
                batched[side] = tuple(order[axis] for axis in batched[side])
    if inputs == list(op.inputs):
        return None
    params = {**op.params, "dimension_numbers": (tuple(contracted), tuple(batched))}
    return builder.add(op.replace(inputs=inputs, outputs=[op.outputs[0].like()], params=params))


def _is_outer_product(op: Op) -> bool:
    dtypes = {value.dtype for value in (*op.inputs, *op.outputs)}
    real = len(dtypes) == 1 and jnp.issubdtype(dtypes.pop(), jnp.floating)
    return real and product_of(op).depth == 1 and not op.params.get("out_sharding")


def _outer_product(op: Op, *operands: Any) -> Any:
    """It sums nothing, so as a product of broadcasts it fuses into what reads it."""
    contracted, batched = op.params["dimension_numbers"]
    shape, first, factors = op.outputs[0].shape, len(batched[0]), []
    for side, array in enumerate(operands):
        free = [a for a in range(array.ndim) if a not in (*batched[side], *contracted[side])]
        array = lax.transpose(array, [*batched[side], *free, *contracted[side]])
        axes = [*range(len(batched[0])), *range(first, first := first + len(free))]
        factors.append(lax.broadcast_in_dim(array.reshape(array.shape[: len(axes)]), shape, axes))
    return lax.mul(*factors)


def _exchanged(maker: Op, op: Op) -> Op | None:
    """`(a @ b).T` is `b.T @ a.T`. JAX writes the gradient of every weight in the first way."""
    if (maker.name, op.name) != ("dot_general", "transpose") or maker.params.get("out_sharding"):
        return None
    contracted, batched = maker.params["dimension_numbers"]
    first, middle = len(batched[0]), len(maker.inputs[0].shape) - len(contracted[0])
    order = (*range(first), *range(middle, len(op.outputs[0].shape)), *range(first, middle))
    precision = maker.params["precision"]
    if tuple(op.params["permutation"]) != order or not isinstance(precision, tuple | None):
        return None
    numbers = contracted[::-1], batched[::-1]
    changes = {"dimension_numbers": numbers, "precision": precision and precision[::-1]}
    return maker.replace(inputs=maker.inputs[::-1], params={**maker.params, **changes})
