"""The graph's one kind of loop. Its operands are constants, a carry and stacked inputs."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from snugfit._graph._ir import Graph, Op, Origin, Value

T = TypeVar("T")


class Operands(NamedTuple, Generic[T]):
    constants: list[T]
    carry: list[T]
    stacked: list[T]


def scan_op(
    body: Graph,
    inputs: Sequence[Value],
    constants: int,
    carries: int,
    origin: Origin,
    *,
    length: int,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Op:
    outputs = [value.like() for value in body.outputs[:carries]]
    outputs += [Value((length, *value.shape), value.dtype) for value in body.outputs[carries:]]
    params = {
        "constants": constants,
        "carries": carries,
        "length": length,
        "reverse": reverse,
        "unroll": unroll,
    }
    return Op(
        "scan",
        None,
        inputs,
        outputs,
        origin,
        params,
        body,
        effectful=any(op.effectful for op in body.ops),
        repeatable=all(op.repeatable for op in body.ops),
        pinned=any(op.pinned for op in body.ops),
    )


def is_scan(op: Op) -> bool:
    """A scan over references is not entered, and has no body."""
    return op.name == "scan" and op.body is not None


def body_of(op: Op) -> Graph:
    assert op.body is not None
    return op.body


def operands(op: Op, items: Sequence[T]) -> Operands[T]:
    """Sorts `items`, of which there is one for each input of the scan or of its body."""
    first, last = op.params["constants"], op.params["constants"] + op.params["carries"]
    return Operands(list(items[:first]), list(items[first:last]), list(items[last:]))


def results(op: Op, items: Sequence[T]) -> tuple[list[T], list[T]]:
    """The same for its outputs: the last carry, and what was stacked."""
    return list(items[: op.params["carries"]]), list(items[op.params["carries"] :])
