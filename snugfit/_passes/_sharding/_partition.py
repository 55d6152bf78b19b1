"""Writes the graph of one device, as an assignment says."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from snugfit._graph._builder import Builder
from snugfit._graph._evaluate import call
from snugfit._graph._ir import Graph, Op, Value
from snugfit._graph._prune import prune
from snugfit._graph._scan import body_of, is_scan, operands, results
from snugfit._passes._chunking._rows import Band
from snugfit._passes._lever import Lever
from snugfit._passes._scatters import is_zeros
from snugfit._passes._sharding._assign import Assignment
from snugfit._passes._sharding._exchange import Exchange
from snugfit._passes._sharding._placed import PLACED
from snugfit._passes._sharding._shares import PARTIAL, Share, local
from snugfit._passes._sharding._ways import split_ways


def partition(
    graph: Graph, assignment: Assignment, inputs: Sequence[Share], outputs: Sequence[Share], at: Op
) -> Graph:
    """The graph that takes and gives those shares. `at` is the source of its first steps."""
    writer = _Writer(graph, assignment, at)
    arrays = [local(value, share) for value, share in zip(graph.inputs, inputs, strict=True)]
    for value, share, array in zip(graph.inputs, inputs, arrays, strict=True):
        writer.forms[value] = {share: array}
    wanted = dict(zip(graph.outputs, outputs, strict=True))
    for op in graph.ops:
        writer.write(op)
        for value in op.outputs:
            # Whole arrays of partial sums should not wait for the end of the program.
            if value in wanted:
                writer.fetch(value, wanted[value])
            elif PARTIAL in writer.forms[value]:
                share = assignment.share(value)
                writer.fetch(value, None if share == PARTIAL else share)
    made = [writer.fetch(*pair) for pair in zip(graph.outputs, outputs, strict=True)]
    return prune(Graph(arrays, writer.builder.ops, made))


class _Writer:
    def __init__(self, graph: Graph, assignment: Assignment, at: Op) -> None:
        self._assignment, self._producers = assignment, graph.producers()
        self.builder = Builder(at.replace(stretch=None))
        self._exchange = Exchange(self.builder, assignment.name, assignment.count)
        self._exchange.index  # noqa: B018 (It comes first, and belongs to no stretch.)
        self.forms: dict[Value, dict[Share, Value]] = {}
        """The shares of each value that exist so far. The first is the one that it was made in."""

    def write(self, op: Op) -> None:
        self.builder.at, assignment = op, self._assignment
        if is_scan(op) or op.name == PLACED:
            asked, shares = assignment.outer_shares(op)
            changed = op.replace(
                inputs=list(map(self.fetch, op.inputs, asked)),
                outputs=list(map(local, op.outputs, shares)),
                body=self._body(op) if is_scan(op) else op.body,
            )
            made: Sequence[Value] = self.builder.add(changed)
        else:
            way = assignment.ways[op]
            shares = [way.result] * len(op.outputs)
            made = way.build(self._exchange, list(map(self.fetch, op.inputs, way.operands)))
            if not op.repeatable:
                once = functools.partial(_once, op, assignment.name)
                self.builder.ops[-1] = self.builder.ops[-1].replace(function=once, params={})
        for value, share, array in zip(op.outputs, shares, made, strict=True):
            self.forms[value] = {share: array}

    def fetch(self, value: Value, share: Share) -> Value:
        forms = self.forms.setdefault(value, {None: value})
        if share not in forms:
            forms[share] = self._made_again(value, share) or self._converted(value, share)
        return forms[share]

    def _converted(self, value: Value, share: Share) -> Value:
        forms, count = self.forms[value], self._assignment.count
        held = next(iter(forms))
        if isinstance(share, Band):
            plain = share.as_cut(value, count)
            if held == PARTIAL and self._assignment.share(value) in (None, PARTIAL):
                self.fetch(value, None)  # It has been added up whole anyway.
            held = plain if plain in forms else None if None in forms else held
        elif None in forms:
            held = None
        start = len(self.builder.ops)
        array = self._exchange.converted(value, forms[held], held, share)
        for op in self.builder.ops[start:]:
            if (detail := _DETAILS.get(op.name)) and value.nbytes >= _NOTABLE_BYTES:
                op.lever = Lever("shard", op.origin.line, str(value), detail)
        return array

    def _made_again(self, value: Value, share: Share) -> Value | None:
        """Each device makes its own share of a broadcast or an iota, and moves nothing."""
        op = self._producers.get(value)
        if op is None or op.name not in ("broadcast_in_dim", "iota"):
            return None
        if share == PARTIAL:
            zero = is_zeros(value, self._producers)
            return self.fetch(value, None) if zero else None
        if share is None:
            whole = op.replace(inputs=[self.fetch(x, None) for x in op.inputs])
            return self.builder.add(whole.replace(outputs=[value.like()]))[0]
        assert isinstance(share, Band)
        count = self._assignment.count
        if share.is_cut(value, count):
            for way in split_ways(op, count, [None] * len(op.inputs), share):
                if way.result == share:
                    parts = list(map(self.fetch, op.inputs, way.operands))
                    return way.build(self._exchange, parts)[0]
        return None

    def _body(self, op: Op) -> Graph:
        body, share = body_of(op), self._assignment.share
        inputs = list(map(share, body.inputs))
        stacked = [None if share(x) == PARTIAL else share(x) for x in results(op, body.outputs)[1]]
        return partition(body, self._assignment, inputs, operands(op, inputs).carry + stacked, op)


_NOTABLE_BYTES = 4096
_DETAILS = {
    "all_gather": "gathered from the devices",
    "all_to_all": "dealt among the devices along another axis",
    "ppermute": "each device borrows the edges of its neighbours' bands",
    "psum": "summed over the devices",
    "reduce_scatter": "summed over the devices, into shares",
}


def _once(op: Op, name: str, *arrays: Any) -> list[Any]:
    """A callback runs on the first device alone, and the others are sent its results."""

    def idle() -> list[Any]:
        return [jnp.zeros(value.shape, value.dtype) for value in op.outputs]

    made = lax.cond(lax.axis_index(name) == 0, lambda: call(op, list(arrays)), idle)
    return [lax.all_gather(array, name)[0] for array in made]
