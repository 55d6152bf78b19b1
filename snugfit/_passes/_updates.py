"""Each array's update runs in one piece, as soon as it can, and in place a slice at a time.

An optimiser is traced after the whole backward pass, one moment of all the weights after another.
An update here is all the elementwise work that ends in overwriting donated arrays of one shape,
with any totals beside it, such as the gradient's norm for a log. Once it has moved up to its
gradient, that never waits for the others. Clipping by a global norm rightly prevents the move.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping

import numpy as np
from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder
from snugfit._graph._ir import Graph, Op, Value, free_inputs, scalar
from snugfit._graph._prune import ancestors, prune
from snugfit._graph._scan import scan_op
from snugfit._passes._barriers import together
from snugfit._passes._chunking import _totals
from snugfit._passes._chunking._parts import Chunk, part, put, take
from snugfit._passes._chunking._sizing import rounded
from snugfit._passes._chunking._splits import Split
from snugfit._passes._lever import Lever

_LEAST_SLICES = 4
"""A smaller array is updated whole, since a loop would cost more to compile than it saves."""


@dataclasses.dataclass
class _Update:
    ops: list[Op]
    """In order. Those that spread a scalar may belong to other updates too."""
    written: dict[Value, Value]
    """For each new value, the donated input that it overwrites."""

    @property
    def totals(self) -> list[Op]:
        return [op for op in self.ops if op.name in _kinds.REDUCTIONS]

    @property
    def results(self) -> list[Value]:
        return [*self.written, *(op.outputs[0] for op in self.totals)]


def place_updates(
    graph: Graph, overwritten: Mapping[int, Value], slice_bytes: int, whole_bytes: int = 0
) -> Graph:
    """Arrays up to `whole_bytes` are not cut into slices."""
    finder = _Finder(graph, overwritten)
    after: dict[int, list[_Update]] = {}
    for update in finder.updates():
        if (place := finder.place_of(update)) is not None:
            after.setdefault(place, []).append(update)
    ops: dict[Op, None] = {}
    names: dict[Value, Value] = {}
    for place, op in enumerate([None, *graph.ops], start=-1):
        ops |= {op: None} if op else {}
        for update in after.get(place, ()):
            ops |= dict.fromkeys(finder.scalar_work(free_inputs(update.ops)))
            builder, largest = Builder(update.ops[-1]), max(x.nbytes for x in update.written)
            slices = math.ceil(largest / slice_bytes)
            if slices > _LEAST_SLICES and largest > whole_bytes:
                results = _in_slices(builder, update, slices)
            else:
                inputs = free_inputs(update.ops)
                results = builder.inline(Graph(inputs, update.ops, update.results), inputs)
            names.update(zip(update.results, results, strict=True))
            ops |= dict.fromkeys(builder.ops)
    outputs = [names.get(value, value) for value in graph.outputs]
    return prune(Graph(graph.inputs, [op.reading(names) for op in ops], outputs))


class _Finder:
    def __init__(self, graph: Graph, overwritten: Mapping[int, Value]) -> None:
        self._graph, self._users, self._producers = graph, graph.users(), graph.producers()
        self._places = {op: place for place, op in enumerate(graph.ops)}
        self._replaces = {graph.outputs[place]: old for place, old in overwritten.items()}
        self._uniform: set[Value] = set()
        """The arrays that hold one number throughout."""
        for op in graph.ops:
            spreads = op.name == "broadcast_in_dim" or _is_elementwise(op)
            if spreads and all(not x.shape or x in self._uniform for x in op.inputs):
                self._uniform.update(value for value in op.outputs if value.shape)

    def updates(self) -> Iterable[_Update]:
        tail, seen = self._tail(), set()
        for last in (self._producers.get(value) for value in self._replaces):
            if last in tail and last not in seen:
                members = self._joined_to(last, tail)
                seen |= members
                spread = self._made_by(free_inputs(members), self._uniform)
                made = (op.outputs[0] for op in sorted(members, key=self._places.__getitem__))
                written = {new: self._replaces[new] for new in made if new in self._replaces}
                yield _Update(sorted(members | spread, key=self._places.__getitem__), written)

    def place_of(self, update: _Update) -> int | None:
        """After what it needs and, if it can be, after all that reads what it overwrites."""
        own, inputs = set(update.ops), free_inputs(update.ops)
        early = self.scalar_work(inputs)
        makers = (self._producers.get(value) for value in (*inputs, *free_inputs(early)))
        needed = max((self._places[op] for op in makers if op and op not in early), default=-1)

        def readers(values: Iterable[Value]) -> list[int]:
            users = (op for value in values for op in self._users.get(value, ()))
            return [self._places[op] for op in users if op not in own]

        # A result's reader may be scalar work, which another update would draw up to itself.
        latest = min(readers(update.results), default=len(self._places)) - 1
        free = max(readers(update.written.values()), default=-1)
        return max(needed, min(free, latest)) if needed <= latest else None

    def scalar_work(self, values: Iterable[Value]) -> list[Op]:
        """What computes these from other scalars, such as a learning rate from the step's count."""
        return sorted(self._made_by(values, None), key=self._places.__getitem__)

    def _made_by(self, values: Iterable[Value], among: set[Value] | None) -> set[Op]:
        found, stack = set(), list(values)
        while stack:
            op = self._producers.get(value := stack.pop())
            if op is not None and op not in found:
                scalars = op.repeatable and not any(x.shape for x in (*op.inputs, *op.outputs))
                if scalars if among is None else value in among:
                    found.add(op)
                    stack += op.inputs
        return found

    def _tail(self) -> set[Op]:
        """The operations whose results only overwrite inputs, or are totals that none waits for."""
        awaited = set(ancestors(self._graph.ops, self._replaces))
        outputs, tail = set(self._graph.outputs), set()
        for op in reversed(self._graph.ops):
            if op.name in _kinds.TOTALS and not op.outputs[0].shape:
                tail |= {op} if op not in awaited and op.inputs[0].shape else set()
            elif _is_elementwise(op) and (value := op.outputs[0]).shape and value.size:
                inner = value not in outputs and tail.issuperset(self._users.get(value, ()))
                if value not in self._uniform and (inner or value in self._replaces):
                    tail.add(op)
        return tail

    def _joined_to(self, first: Op, tail: set[Op]) -> set[Op]:
        found, stack = {first}, [first]
        while stack:
            op = stack.pop()
            for value in (*op.inputs, *op.outputs):
                if value.shape and value not in self._uniform:
                    near = {self._producers.get(value, op), *self._users.get(value, ())}
                    stack += (near & tail) - found
                    found |= near & tail
        return found


def _is_elementwise(op: Op) -> bool:
    alone = op.name in _kinds.ELEMENTWISE and len(op.outputs) == 1 and op.repeatable
    return alone and not op.stretch and all(x.shape in ((), op.outputs[0].shape) for x in op.inputs)


def _in_slices(builder: Builder, update: _Update, slices: int) -> list[Value]:
    """A loop that carries the old arrays, and writes each new slice over the one that it read."""
    like = max(update.written, key=lambda value: value.nbytes)
    long_enough = (axis for axis, length in enumerate(like.shape) if length >= slices)
    axis = next(long_enough, int(np.argmax(like.shape)))
    size = rounded(like.shape[axis] / slices, like.shape[axis])
    count, rest = divmod(like.shape[axis], size)
    starts = [_totals.start(builder, op, _split(op, axis))[0] for op in update.totals]
    carry = [scalar(0, np.int32), *update.written.values(), *starts]
    detail = f"updated in place, in {count + bool(rest)} slices along axis {axis}"
    lever: Lever | None = Lever("reorder", builder.at.origin.line, str(like), detail)
    for length, units in ((count, size), (1, rest)):
        if units:
            formal = [value.like() for value in carry]
            chunk = Chunk(formal[0], like.shape[axis], size, units)
            body, fixed = _body(update, formal, axis, chunk)
            op = scan_op(
                body, fixed + carry, len(fixed), len(carry), builder.at.origin, length=length
            )
            op = op.replace(lever=lever, params={**op.params, "updates": True})
            carry, lever = builder.add(op), None
    arrays, totals = carry[1 : 1 + len(update.written)], carry[1 + len(update.written) :]
    ends = zip(update.totals, totals, strict=True)
    return arrays + [_totals.end(builder, op, [total])[0] for op, total in ends]


def _body(
    update: _Update, carry: list[Value], axis: int, chunk: Chunk
) -> tuple[Graph, list[Value]]:
    builder = Builder(update.ops[-1])
    arrays = dict(zip(update.written.values(), carry[1:], strict=False))
    totals = dict(zip(update.totals, carry[1 + len(arrays) :], strict=True))
    whole = dict.fromkeys(x for op in update.ops for x in op.inputs if x.shape)
    made = {op.outputs[0] for op in update.ops}
    read = {x: take(builder, arrays.get(x, x), axis, chunk) for x in whole if x not in made}
    # All slices are read before any is written, or XLA would copy the whole arrays.
    names = dict(zip(read, builder.trace(together, *read.values()), strict=True))
    for op in update.ops:
        builder.at, split = op, _split(op, axis)
        operands = [names.get(value, value) for value in op.inputs]
        (names[op.outputs[0]],) = parts = part(builder, op, split, operands, chunk)
        if op in totals:
            (totals[op],) = _totals.take_in(
                builder, op, split, [totals[op]], operands, parts, chunk
            )
    new = builder.trace(together, *(names[value] for value in update.written))
    ends = [put(builder, *pair, axis, chunk) for pair in zip(arrays.values(), new, strict=True)]
    following = builder.emit("add", lax.add, [chunk.number, scalar(1, np.int32)], carry[0].like())
    fixed = [value for value in free_inputs(builder.ops) if value not in set(carry)]
    return Graph(fixed + carry, builder.ops, [following, *ends, *totals.values()]), fixed


def _split(op: Op, axis: int) -> Split:
    operands = tuple(axis if value.shape else None for value in op.inputs)
    if op.name in _kinds.REDUCTIONS:
        return Split(operands, None, op.name.removeprefix("reduce_"))
    return Split(operands, axis)
