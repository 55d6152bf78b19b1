"""Builds the loop of a region: a scan over equal chunks, and then one shorter chunk if need be.

Bands need no shorter one, since they may reach beyond the end.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jax import lax

from snugfit._graph._builder import Builder
from snugfit._graph._ir import Graph, Op, Value, free_inputs, scalar
from snugfit._graph._prune import prune
from snugfit._graph._scan import scan_op
from snugfit._passes._chunking import _totals
from snugfit._passes._chunking._band_steps import band_steps
from snugfit._passes._chunking._parts import Chunk, part, take
from snugfit._passes._chunking._regions import Region
from snugfit._passes._lever import Lever


class Loop(NamedTuple):
    ops: list[Op]
    results: dict[Value, Value]
    """What takes the place of each sink's outputs."""


def build_loop(region: Region, size: int, finish: Callable[[Graph], Graph]) -> Loop:
    """`size` is the units in a chunk, and `finish` plans a body in its turn."""
    largest, split = max(
        (step for step in region.steps() if step[1].axis is not None),
        key=lambda step: (step[0].outputs[0].nbytes, step[0].name == "dot_general"),
        default=region.steps()[0],
    )
    builder, starts = Builder(largest.replace(stretch=None)), []
    for sink, how in region.sinks.items():
        starts.append(_totals.start(builder, sink, how))
    carry = [scalar(0, np.int32), *itertools.chain(*starts)]
    count, rest = divmod(region.units, size)
    where = largest.origin.line, str(largest.outputs[0])
    lever: Lever | None
    if region.windows:
        count, rest = count + bool(rest), 0
        axis = split.operands[0] if split.axis is None else split.axis
        lever = Lever("bands", *where, f"{count} bands with halos along axis {axis}")
    else:
        lever = Lever("chunk", *where, f"{count + bool(rest)} chunks along axis {split.axis}")
    for length, units in ((count, size), (1, rest)):
        if units:
            body, constants = _body(region, starts, size, units)
            inputs = constants + carry
            op = scan_op(
                finish(body), inputs, len(constants), len(carry), largest.origin, length=length
            )
            carry, lever = builder.add(op.replace(lever=lever)), None
    results: dict[Value, Value] = {}
    for sink, totals in zip(region.sinks, _grouped(carry[1:], starts), strict=True):
        results.update(zip(sink.outputs, _totals.end(builder, sink, totals), strict=True))
    return Loop(builder.ops, results)


def _body(
    region: Region, starts: list[list[Value]], stride: int, size: int
) -> tuple[Graph, list[Value]]:
    chunk = Chunk(Value((), np.dtype(np.int32)), region.units, stride, size)
    builder = Builder(region.steps()[0][0])
    carry = [value.like() for value in itertools.chain(*starts)]
    before = dict(zip(region.sinks, _grouped(carry, starts), strict=True))
    if region.windows:
        after = band_steps(builder, region.windows, chunk, before)
    else:
        after = _chunk_steps(builder, region, chunk, before)
    builder.at = builder.at.replace(stretch=None)
    following = builder.emit(
        "add", lax.add, [chunk.number, scalar(1, np.int32)], chunk.number.like()
    )
    own = [chunk.number, *carry]
    constants = [value for value in free_inputs(builder.ops) if value not in set(own)]
    outputs = [following, *itertools.chain(*(after[sink] for sink in region.sinks))]
    return prune(Graph(constants + own, builder.ops, outputs)), constants


def _chunk_steps(
    builder: Builder, region: Region, chunk: Chunk, before: Mapping[Op, list[Value]]
) -> dict[Op, list[Value]]:
    """Each sink's carry after the chunk, from its carry `before`."""
    after: dict[Op, list[Value]] = {}
    chunks: dict[tuple[Value, int], Value] = {}

    def read(value: Value, axis: int | None) -> Value:
        if axis is not None and (value, axis) not in chunks:
            chunks[value, axis] = take(builder, value, axis, chunk)
        return value if axis is None else chunks[value, axis]

    for op, split in region.steps():
        builder.at = op
        operands = list(map(read, op.inputs, split.operands))
        if split.reduction == "scatter":
            operands[0] = before[op][0]
        parts = part(builder, op, split, operands, chunk)
        if split.axis is not None:
            chunks.update(zip(((value, split.axis) for value in op.outputs), parts, strict=True))
        if region.sinks.get(op) == split:
            after[op] = _totals.take_in(builder, op, split, before[op], operands, parts, chunk)
    return after


def _grouped(values: list[Value], like: list[list[Value]]) -> list[list[Value]]:
    rest = iter(values)
    return [[next(rest) for _ in group] for group in like]
