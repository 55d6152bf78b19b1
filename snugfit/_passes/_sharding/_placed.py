"""What the user has placed inside the function: a `shard_map`, or a value's sharding.

Each becomes one operation whose operands and results have fixed shares. Once every axis of the mesh
has been dealt with, its operands are those of one device, and its body takes its place.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax.sharding import NamedSharding, PartitionSpec

from snugfit import _compat
from snugfit._graph._builder import Builder, rewrite
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._jaxpr import graph_of
from snugfit._graph._scan import body_of
from snugfit._passes._chunking._rows import Band, cut
from snugfit._passes._sharding._shares import Share

PLACED = "placed"

Spec = tuple[tuple[str, ...], ...]
"""For each axis of an array, the axes of the mesh that it is split over."""


class UnsupportedError(Exception):
    """The function is placed in a way that only XLA's own partitioner can follow."""


def spec_of(spec: PartitionSpec | None, rank: int) -> Spec:
    entries = [*(spec or ()), *[None] * rank][:rank]
    return tuple(
        (entry,) if isinstance(entry, str) else tuple(entry) if isinstance(entry, tuple) else ()
        for entry in entries
    )


def share_in(spec: Spec, value: Value, name: str, count: int) -> Band | None:
    return next((cut(value, axis, count) for axis, names in enumerate(spec) if name in names), None)


def check_order(spec: Spec, names: Sequence[str]) -> None:
    """The axes of the mesh are dealt with in their order, so the first must split most coarsely."""
    for entry in spec:
        if [name for name in names if name in entry] != list(entry):
            raise UnsupportedError(f"the axes {entry} are not those of the mesh, in their order")


def placed_shares(op: Op, name: str, count: int) -> tuple[list[Share], list[Share]]:
    inputs, outputs = (
        [share_in(spec, value, name, count) for spec, value in zip(specs, values, strict=True)]
        for specs, values in zip(op.params["specs"], (op.inputs, op.outputs), strict=True)
    )
    return list(inputs), list(outputs)


def mark_placed(graph: Graph, names: Sequence[str], prepare: Callable[[Graph], Graph]) -> Graph:
    """`prepare` applies to the body of a `shard_map` the passes that `graph` has had."""

    def placed(
        builder: Builder, inputs: Sequence[Value], outputs: Sequence[Value], specs: Any, body: Any
    ) -> list[Value]:
        sides = zip(specs, (inputs, outputs), strict=True)
        both = [[spec_of(s, len(x.shape)) for s, x in zip(*side, strict=True)] for side in sides]
        for spec in (*both[0], *both[1]):
            check_order(spec, names)
        changes = {"name": PLACED, "function": None, "params": {"specs": both}, "body": body}
        made = [value.like() for value in outputs]
        return builder.add(builder.at.replace(inputs=inputs, outputs=made, **changes))

    def constrained(builder: Builder, value: Value, sharding: Any) -> Value:
        if not isinstance(sharding, NamedSharding) or PartitionSpec.UNCONSTRAINED in sharding.spec:
            return value
        return placed(builder, [value], [value], ([sharding.spec],) * 2, None)[0]

    def rule(builder: Builder, op: Op, producers: dict[Value, Op]) -> list[Value] | None:
        if any(value.dtype is None for value in (*op.inputs, *op.outputs)):
            raise UnsupportedError(f"`{op.name}` uses a token or a reference")
        if op.name == "shard_map":
            body = prepare(rewrite(graph_of(op.params["jaxpr"]), _unchecked))
            specs = op.params["in_specs"], op.params["out_specs"]
            return placed(builder, op.inputs, op.outputs, specs, body)
        if op.name == "jit":
            inner = mark_placed(prepare(graph_of(op.params["jaxpr"])), names, prepare)
            values, shardings = builder.inline(inner, op.inputs), op.params["out_shardings"]
        elif (shardings := _compat.shardings_set_by(op.name, op.params)) is not None:
            values = list(op.inputs)
        else:
            return None
        return [constrained(builder, *pair) for pair in zip(values, shardings, strict=True)]

    return rewrite(graph, rule)


def open_placed(graph: Graph) -> Graph:
    def rule(builder: Builder, op: Op, producers: dict[Value, Op]) -> Sequence[Value] | None:
        if op.name != PLACED:
            return None
        return op.inputs if op.body is None else builder.inline(body_of(op), op.inputs)

    return rewrite(graph, rule)


def _unchecked(builder: Builder, op: Op, producers: dict[Value, Op]) -> Sequence[Value] | None:
    """JAX has checked which values vary among the devices, so its marks for that can go."""
    if op.name == "shard_map":
        raise UnsupportedError("one `shard_map` lies inside another")
    if op.name in _compat.VARIANCE_MARKS:
        return op.inputs
    if (function := _compat.UNCHECKED_COLLECTIVES.get(op.name)) is None:
        return None
    name, outputs = op.name.removesuffix("_invariant"), [value.like() for value in op.outputs]
    return builder.add(op.replace(name=name, function=function, outputs=outputs))
