"""Common subexpressions are computed once, as XLA would do if no loop or barrier lay between."""

from collections.abc import Hashable

import numpy as np

from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._scan import body_of, is_scan


def merge_common(graph: Graph) -> Graph:
    seen: dict[Hashable, Op] = {}
    names: dict[Value, Value] = {}
    ops = []
    for op in (op.reading(names) for op in graph.ops):
        if is_scan(op):
            ops.append(op.replace(body=merge_common(body_of(op))))
        elif (key := _key(op)) is not None and seen.setdefault(key, op) is not op:
            names.update(zip(op.outputs, seen[key].outputs, strict=True))
        else:
            ops.append(op)
    return Graph(graph.inputs, ops, [names.get(value, value) for value in graph.outputs])


def _key(op: Op) -> Hashable | None:
    if not op.repeatable or op.name == "optimization_barrier":
        return None
    key = op.function, tuple(map(_identity, op.inputs)), tuple(op.params.items()), op.stretch
    try:
        hash(key)
    except TypeError:  # A primitive of another library may have any parameters.
        return None
    return key, op.origin.context


def _identity(value: Value) -> Hashable:
    number = isinstance(value.dtype, np.dtype) and not value.shape
    if number and value.constant is not None:
        return value.dtype, np.asarray(value.constant, value.dtype).tobytes()
    return value
