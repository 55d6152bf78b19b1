"""Fences, which keep CPU devices from waiting for one another for ever.

A collective blocks one thread of a pool that may have only one for each device. XLA starts them
in the order of its schedule, but runs a loop beside them as soon as its operands exist. So a device
can block two threads, and leave none for the collective in which the others are waiting for it.

A scalar, the baton, is passed from each communicating operation to the next, which fixes their
order. A loop that communicates gets a tiny collective on either side: one whose result it reads,
and one that reads its result.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._ir import Graph, Op, Value, scalar
from snugfit._passes._barriers import together

_LOOPS = ("scan", "while", "cond")


def add_fences(graph: Graph) -> Graph:
    """`graph` is fused, and is the program of one device among several."""
    graph = graph.with_ops(
        [op.replace(body=add_fences(op.body)) if op.body else op for op in graph.ops]
    )
    ordered = [op for op in graph.ops if _communicates(op)]
    made = [value for value in _numbers(graph.outputs) if value.constant is None]
    last = min(made, key=lambda value: value.nbytes, default=None)
    if last is None or len(ordered) < 2 or not any(map(_is_loop, ordered)):
        return graph
    members = set(ordered)
    ops: list[Op] = []
    names: dict[Value, Value] = {}

    def emit(function: Callable[..., Any], inputs: list[Value], at: Op) -> list[Value]:
        ops.append(Op("fence", function, inputs, [value.like() for value in inputs], at.origin))
        return list(ops[-1].outputs)

    baton = scalar(0, np.int32)
    for op in graph.ops:
        communicates, op = op in members, op.reading(names)
        numbers = _numbers(op.inputs) if communicates else []
        if first := min(numbers, key=lambda value: value.nbytes, default=None):
            baton, passed = emit(_before_loop if _is_loop(op) else together, [baton, first], op)
            op = op.reading({first: passed})
        ops.append(op)
        if communicates and (made := _numbers(op.outputs)):
            baton, *results = emit(_after_loop if _is_loop(op) else together, [baton, *made], op)
            names.update(zip(made, results, strict=True))
    # XLA would drop a baton that nothing reads.
    _, names[last] = emit(_using, [baton, names.get(last, last)], ordered[-1])
    return Graph(graph.inputs, ops, [names.get(value, value) for value in graph.outputs])


def _communicates(op: Op) -> bool:
    """A `while` or a `cond` is not entered, so it is taken to."""
    inner = op.body.walk() if op.body else [op]
    return any(step.name in _kinds.COLLECTIVES or step.name in ("while", "cond") for step in inner)


def _is_loop(op: Op) -> bool:
    return op.params.get("root", op.name) in _LOOPS


def _numbers(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if isinstance(value.dtype, np.dtype) and value.nbytes]


def _before_loop(baton: Any, operand: Any) -> Any:
    baton, operand = together(baton, operand)
    return _using(_met(baton), operand)


def _after_loop(baton: Any, *results: Any) -> Any:
    """It reads every result, since XLA may know some of them in advance, such as a counter."""
    for array in results:
        baton |= (array[(0,) * array.ndim] != 0).astype(np.int32)
    return together(_met(baton), *results)


def _met(baton: Any) -> Any:
    return lax.pmax(baton, tuple(jax.sharding.get_abstract_mesh().manual_axes))


def _using(baton: Any, array: Any) -> Any:
    """The array as it was. The baton is never negative, but XLA cannot know that."""
    return baton, lax.select(baton < 0, (array == 0).astype(array.dtype), array)
