"""Stacked layers are updated inside the backward scan, so that their gradients are never stacked.

A model that scans over its layers gets one gradient for all of them, as large as the weights. Where
the optimiser treats each element alone, step i of the scan can update row i of the weights and of
their moments, in place. Clipping by a global norm rightly prevents that.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from snugfit._graph import _kinds
from snugfit._graph._builder import Builder
from snugfit._graph._ir import Graph, Op, Value, free_inputs
from snugfit._graph._prune import ancestors, prune
from snugfit._graph._scan import body_of, is_scan, operands, results, scan_op
from snugfit._passes._barriers import together
from snugfit._passes._lever import Lever


class _Update(NamedTuple):
    gradient: Value
    ops: list[Op]
    """All that is computed from the gradient row by row, in order."""
    totals: list[Op]
    """Reductions of those values to one number, such as the gradient's norm for a log."""
    written: dict[Value, Value]
    """For each donated input that it overwrites, the new value."""


def update_in_scans(graph: Graph, overwritten: Mapping[int, Value], large_bytes: int) -> Graph:
    """Rewrites each scan whose stacked gradients together take more than `large_bytes`."""
    place = -1
    while overwritten and (place := place + 1) < len(scans := list(filter(is_scan, graph.ops))):
        scan = scans[place]
        if sum(x.nbytes for x in results(scan, scan.outputs)[1]) <= large_bytes:
            continue
        finder = _Finder(graph, scan, overwritten)
        updates = list(filter(None, map(finder.update_of, results(scan, scan.outputs)[1])))
        if sum(update.gradient.nbytes for update in updates) > large_bytes:
            graph = _rewritten(graph, scan, updates)
    return graph


class _Finder:
    def __init__(self, graph: Graph, scan: Op, overwritten: Mapping[int, Value]) -> None:
        self._graph, self._scan = graph, scan
        self._users, self._producers = graph.users(), graph.producers()
        self._places = {op: place for place, op in enumerate(graph.ops)}
        self._replaces = {graph.outputs[place]: value for place, value in overwritten.items()}
        self._late = set(scan.outputs)
        """What cannot be computed before the scan."""
        for op in graph.ops[self._places[scan] + 1 :]:
            if not op.repeatable or not self._late.isdisjoint(op.inputs):
                self._late.update(op.outputs)

    def update_of(self, gradient: Value) -> _Update | None:
        rows, totals = self._following(gradient)
        if gradient.size < 2 or not rows or not self._take_in_operands(rows, gradient):
            return None
        made = {gradient, *(op.outputs[0] for op in rows)}
        outputs = [value for value in self._graph.outputs if value in made]
        if not outputs or gradient in outputs or not all(v in self._replaces for v in outputs):
            return None
        written = {self._replaces[value]: value for value in outputs}
        if len(written) < len(outputs) or not all(self._is_free(old, rows) for old in written):
            return None
        return _Update(gradient, sorted(rows, key=self._places.__getitem__), totals, written)

    def _following(self, gradient: Value) -> tuple[set[Op], list[Op]]:
        """The elementwise operations and the totals that follow, or none if anything else does."""
        rows: set[Op] = set()
        totals, waiting = [], [gradient]
        while waiting:
            for op in self._users.get(waiting.pop(), ()):
                if op.name in _kinds.TOTALS and not op.outputs[0].shape:
                    totals.append(op)
                elif not _is_by_rows(op, gradient):
                    return set(), []
                elif op not in rows:
                    rows.add(op)
                    waiting.append(op.outputs[0])
        return rows, totals

    def _take_in_operands(self, rows: set[Op], gradient: Value) -> bool:
        """Adds what makes their other operands, such as the decay of a moment."""
        waiting = [value for op in rows for value in op.inputs]
        while waiting:
            value = waiting.pop()
            if value is gradient or (op := self._producers.get(value)) in rows:
                continue
            has_rows = value.shape == gradient.shape and value.constant is None
            if value in self._late or (value.size > 1 and not has_rows):
                return False
            if op is not None and _is_by_rows(op, gradient):
                rows.add(op)
                waiting += op.inputs
        return True

    def _is_free(self, old: Value, rows: set[Op]) -> bool:
        """Whether nothing needs this input once the scan has begun to overwrite it."""
        scan, found = self._scan, operands(self._scan, self._scan.inputs)
        later = (op for op in self._users.get(old, ()) if self._places[op] > self._places[scan])
        return old not in found.constants + found.carry and all(op in rows for op in later)


def _is_by_rows(op: Op, like: Value) -> bool:
    spreads = op.name == "broadcast_in_dim" and not op.inputs[0].shape
    fits = len(op.outputs) == 1 and op.outputs[0].shape == like.shape
    return fits and op.repeatable and (spreads or op.name in _kinds.ELEMENTWISE)


def _rewritten(graph: Graph, scan: Op, updates: list[_Update]) -> Graph:
    body, given = body_of(scan), operands(scan, scan.inputs)
    formal = operands(scan, body.inputs)
    stacks = {old: old.like() for update in updates for old in update.written}
    read = free_inputs(op for update in updates for op in update.ops)
    shared = {x: x.like() for x in read if x not in stacks and x not in scan.outputs}
    index, inner = Value((), np.dtype(np.int32)), Builder(scan.replace(stretch=None))

    # The scan now carries the weights, and takes each layer's from there.
    rows = {x: _row(inner, stacks[x], index) for x in dict.fromkeys(given.stacked) if x in stacks}
    rows = dict(zip(rows, inner.trace(together, *rows.values()), strict=True))
    slices = [rows.get(x, own) for x, own in zip(given.stacked, formal.stacked, strict=True)]
    carry, stacked = results(scan, inner.inline(body, formal.constants + formal.carry + slices))
    gradients = dict(zip(results(scan, scan.outputs)[1], stacked, strict=True))
    parts: dict[Op, Value] = {}
    ends: list[Value] = []
    for update in updates:
        # A moment is read only once the gradient exists, and written only once all have been read.
        gradient, place = inner.trace(together, gradients[update.gradient], index)
        whole = [x for x in free_inputs(update.ops) if x.size > 1 and x is not update.gradient]
        fetched = {x: _row(inner, (stacks | shared)[x], place) for x in whole if x not in rows}
        names = dict(zip(fetched, inner.trace(together, *fetched.values()), strict=True))
        names = shared | rows | names | {update.gradient: gradient}
        for op in update.ops:
            names[op.outputs[0]] = _on_row(inner, op, names)
        parts |= {total: _on_row(inner, total, names) for total in update.totals}
        new = inner.trace(together, *(names[value] for value in update.written.values()))
        for old, row in zip(update.written, new, strict=True):
            ends += inner.trace(_with_row, stacks[old], row, place)

    outer = Builder(scan)
    (indices,) = outer.trace(lambda: lax.iota(np.int32, scan.params["length"]))
    kept = {own: x for own, x in zip(formal.stacked, given.stacked, strict=True) if x not in stacks}
    fixed, carried = [*formal.constants, *shared.values()], [*formal.carry, *stacks.values()]
    outputs = [*carry, *ends, *stacked, *parts.values()]
    body = Graph([*fixed, *carried, *kept, index], inner.ops, outputs)
    inputs = [*given.constants, *shared, *given.carry, *stacks, *kept.values(), indices]
    settings = {key: scan.params[key] for key in ("length", "reverse", "unroll")}
    new_scan = scan_op(body, inputs, len(fixed), len(carried), scan.origin, **settings)
    new_scan.stretch, new_scan.lever = scan.stretch, scan.lever
    new_values = [value for update in updates for value in update.written.values()]
    old_carry, old_stacked = results(scan, scan.outputs)
    made = outer.add(new_scan)
    renamed = dict(zip(old_carry + new_values + old_stacked, made, strict=False))
    for total, stack in zip(parts, made[len(renamed) :], strict=True):
        over_steps = {**total.params, "axes": (0,)}
        outer.add(total.replace(inputs=[stack], params=over_steps))

    largest = max((update.gradient for update in updates), key=lambda value: value.nbytes)
    detail = "each layer is updated inside the scan, as soon as its gradient is complete"
    inner.ops[-1].lever = Lever("reorder", scan.origin.line, str(largest), detail)
    first = dict.fromkeys([*graph.ops[: graph.ops.index(scan)], *ancestors(graph.ops, shared)])
    rest = (op for op in graph.ops if op not in first and op is not scan and op not in parts)
    ops = [*first, *outer.ops, *(op.reading(renamed) for op in rest)]
    return prune(Graph(graph.inputs, ops, [renamed.get(x, x) for x in graph.outputs]))


def _on_row(builder: Builder, op: Op, names: Mapping[Value, Value]) -> Value:
    """The same operation without the axis of the layers."""
    inputs = [names.get(value, value) for value in op.inputs]
    rank = len((op.inputs if op.name in _kinds.TOTALS else op.outputs)[0].shape)
    inputs = [builder.reshape(x, x.shape[1:]) if len(x.shape) == rank else x for x in inputs]
    result, params = Value(op.outputs[0].shape[1:], op.outputs[0].dtype), dict(op.params)
    if op.name == "broadcast_in_dim":
        params["shape"] = result.shape
    elif op.name in _kinds.TOTALS:
        params["axes"] = tuple(range(rank - 1))
    return builder.add(op.replace(inputs=inputs, outputs=[result], params=params))[0]


def _row(builder: Builder, stack: Value, index: Value) -> Value:
    take = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return builder.trace(take, stack, index)[0]


def _with_row(stack: Any, row: Any, index: Any) -> Any:
    return lax.dynamic_update_index_in_dim(stack, row, index, 0, allow_negative_indices=False)
