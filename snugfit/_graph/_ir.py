"""Values, operations and graphs. Passes build new ones, and never change those they are given."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np


class Value:
    """An array. It has no dtype if it is something else, such as a token or a reference."""

    __slots__ = ("constant", "dtype", "nbytes", "shape", "size")

    def __init__(self, shape: Sequence[int], dtype: Any, constant: Any = None) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self.constant = constant
        self.size = math.prod(self.shape)
        self.nbytes: int = 0 if dtype is None else self.size * dtype.itemsize

    def like(self) -> "Value":
        return Value(self.shape, self.dtype)

    def resized(self, axis: int, length: int) -> "Value":
        return Value((*self.shape[:axis], length, *self.shape[axis + 1 :]), self.dtype)

    def __str__(self) -> str:
        name = str(self.dtype)
        for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
            name = name.replace(long, short)
        return f"{name}[{','.join(map(str, self.shape))}]"


def scalar(number: Any, dtype: Any) -> Value:
    return Value((), np.dtype(dtype), np.asarray(number, dtype))


@dataclass(frozen=True, slots=True)
class Origin:
    """Where an operation was traced, and JAX's settings there."""

    line: str
    """`model.py:32`, or empty."""
    traceback: Any
    name_stack: Any
    context: Any


@dataclass(eq=False, slots=True)
class Op:
    name: str
    """JAX's name for the primitive, or one of ours."""
    function: Any
    """A JAX primitive, or a function of the inputs and the parameters. None if it has a body."""
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    origin: Origin
    params: Mapping[str, Any] = field(default_factory=dict)
    body: "Graph | None" = None
    """What a "scan" runs in each step, or what a "fusion" runs."""
    effectful: bool = False
    """It runs even if nothing uses its results, and in order with the others that are."""
    repeatable: bool = True
    """False if it has an effect or calls out of XLA."""
    pinned: bool = False
    """Its result is compared with itself, so a copy that is rounded otherwise would not do."""
    stretch: object = None
    """Operations that compute something again, together, have the same object here."""
    lever: Any = None
    """What a report says of it, if a pass made it."""

    def replace(self, **changes: Any) -> "Op":
        changed = Op(*_FIELDS(self))  # The search copies many, and this is the fastest way.
        for name, value in changes.items():
            setattr(changed, name, value)
        return changed

    def reading(self, names: Mapping[Value, Value]) -> "Op":
        """The same operation, with the inputs that `names` holds exchanged."""
        if not any(value in names for value in self.inputs):
            return self
        return self.replace(inputs=[names.get(value, value) for value in self.inputs])


_FIELDS = operator.attrgetter(*(item.name for item in fields(Op)))


@dataclass(eq=False, frozen=True)
class Graph:
    """Operations in the order in which they run. A body reads only its inputs and constants."""

    inputs: Sequence[Value]
    ops: Sequence[Op]
    outputs: Sequence[Value]

    def with_ops(self, ops: Sequence[Op]) -> "Graph":
        return Graph(self.inputs, ops, self.outputs)

    def producers(self) -> dict[Value, Op]:
        return {value: op for op in self.ops for value in op.outputs}

    def users(self) -> dict[Value, list[Op]]:
        users: dict[Value, list[Op]] = {}
        for op in self.ops:
            for value in dict.fromkeys(op.inputs):
                users.setdefault(value, []).append(op)
        return users

    def walk(self) -> Iterator[Op]:
        """Every operation, with those in bodies."""
        for op in self.ops:
            yield op
            if op.body is not None:
                yield from op.body.walk()


def free_inputs(ops: Iterable[Op]) -> list[Value]:
    """What the operations read and do not make, constants aside, in the order of first use."""
    made: set[Value] = set()
    read: dict[Value, None] = {}
    for op in ops:
        read.update((v, None) for v in op.inputs if v not in made and v.constant is None)
        made.update(op.outputs)
    return list(read)
