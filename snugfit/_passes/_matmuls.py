"""Matmuls take their operands as they lie, so that no transposed copy is made."""

import math
from collections.abc import Callable
from typing import Any, Literal

from jax import lax

from snugfit._cpu._matmul import prefers_exchange, transposed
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


def cpu_form(op: Op) -> Callable[..., Any]:
    """A matmul as XLA's CPU back end runs it fastest, with a barrier after it.

    Without the barrier, a reduction draws the matmul into a library call with hidden buffers.
    """
    multiply = _as_matrices(op) or (lambda *operands: call(op, list(operands))[0])
    return lambda left, right: lax.optimization_barrier(multiply(left, right))


def _as_matrices(op: Op) -> Callable[..., Any] | None:
    """A form with one axis of each kind. With more, XLA's CPU back end transposes a copy."""
    layouts = layout(op, 0), layout(op, 1)
    contracted, batched = op.params["dimension_numbers"]
    if op.params.get("out_sharding") or not all(x.size for x in op.inputs):
        return None
    batch, depth = (
        math.prod(op.inputs[0].shape[a] for a in axes[0]) for axes in (batched, contracted)
    )
    sides = [x.size // (batch * depth) for x in op.inputs]
    precision = op.params["precision"]
    plain = batch == 1 and layouts[1] == "depth last" and isinstance(precision, tuple | None)
    exchanged = (
        plain and layouts[0] != "depth first" and prefers_exchange(sides[0], sides[1], depth)
    )
    if "depth first" not in layouts and not exchanged:
        return None

    def matrices(array: Any, side: int) -> Any:
        if layouts[side] is None:
            used = (*batched[side], *contracted[side])
            free = [axis for axis in range(array.ndim) if axis not in used]
            array = lax.transpose(array, [*batched[side], *free, *contracted[side]])
        shape = (depth, sides[side]) if layouts[side] == "depth first" else (sides[side], depth)
        return lax.reshape(array, (batch,) * (batch > 1) + shape)

    def product(left: Any, right: Any, axes: Any, **changes: Any) -> Any:
        leading = (0,) * (batch > 1)
        numbers = tuple((len(leading) + axis,) for axis in axes), (leading, leading)
        flat = op.replace(params={**op.params, "dimension_numbers": numbers, **changes})
        return call(flat, [left, right])[0]

    def multiply(left: Any, right: Any) -> Any:
        left, right = matrices(left, 0), matrices(right, 1)
        if exchanged:
            turned = precision and precision[::-1]
            result = transposed(product(right, transposed(left), (1, 0), precision=turned))
        else:
            result = product(left, right, [int(lies != "depth first") for lies in layouts])
        return lax.reshape(result, op.outputs[0].shape)

    return multiply


def _folded(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
    if op.name == "transpose":
        return _undone(op, producers.get(op.inputs[0]))
    if op.name != "dot_general":
        return None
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


def _undone(op: Op, maker: Op | None) -> list[Value] | None:
    if maker is None or maker.name != "transpose":
        return None
    order = [maker.params["permutation"][axis] for axis in op.params["permutation"]]
    return list(maker.inputs) if order == sorted(order) else None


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
