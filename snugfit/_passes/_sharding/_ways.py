"""The ways in which devices can share one operation. Most come from chunking's split rules."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._parts import Chunk, part
from snugfit._passes._chunking._rows import Band
from snugfit._passes._chunking._splits import Split, splits, units
from snugfit._passes._chunking._totals import identity
from snugfit._passes._sharding._exchange import Exchange
from snugfit._passes._sharding._shares import PARTIAL, Share

_LINEAR = frozenset({"add", "add_any", "reshape", "transpose"})


class Way(NamedTuple):
    operands: tuple[Share, ...]
    result: Share
    """The same for all of the operation's results."""
    work: float
    """The part of the operation that one device does."""
    build: Callable[[Exchange, list[Value]], Sequence[Value]]
    """Writes that part, given the device's shares of the operands."""


def whole_way(op: Op) -> Way:
    """Every device does all of it."""
    return Way((None,) * len(op.inputs), None, 1.0, functools.partial(_unchanged, op))


def partial_way(op: Op) -> Way | None:
    """Sums and rearrangements can be applied before the devices' parts are added up."""
    if op.name not in _LINEAR or len({value.size for value in (*op.inputs, *op.outputs)}) > 1:
        return None
    return Way((PARTIAL,) * len(op.inputs), PARTIAL, 1.0, functools.partial(_unchanged, op))


def split_ways(op: Op, count: int, held: Sequence[Share], wanted: Share) -> Iterator[Way]:
    """Each split in equal parts, and in those that an operand or the result is in already."""
    for split in splits(op):
        cuts = list(zip(op.inputs, split.operands, held, strict=True))
        cuts += [(value, split.axis, wanted) for value in op.outputs]
        cuts = [cut for cut in cuts if cut[1] is not None]
        if not all(isinstance(value.dtype, np.dtype) for value, _, _ in cuts):
            continue  # Random keys are small, and cannot be padded.
        total = units(op, split)
        sizes = {-(-total // count): None}
        for value, axis, share in cuts:
            if isinstance(share, Band) and share.axis == axis:
                size, rest = divmod(share.step * total, value.shape[axis])
                sizes |= {} if rest else {size: None}
        yield from filter(None, (_split_way(op, split, total, size, count) for size in sizes))


def _split_way(op: Op, split: Split, total: int, size: int, count: int) -> Way | None:
    reduction, padded = split.reduction, size * count > total
    adds = reduction in ("sum", "lookup", "scatter")
    if adds and op.outputs[0].dtype == np.bool_:
        return None
    if (reduction == "lookup" and padded) or (reduction == "scatter" and op.name != "scatter-add"):
        return None

    def band(value: Value, axis: int | None, reduced: bool) -> Band | None:
        if axis is None:
            return None
        fill = None
        if reduced and padded:
            fill = np.asarray(identity(reduction.removeprefix("arg"), value.dtype)).item()
        return Band(axis, value.shape[axis] // total * size, fill=fill)

    cut = zip(op.inputs, split.operands, strict=True)
    operands: list[Share] = [band(value, axis, bool(reduction)) for value, axis in cut]
    if reduction == "scatter":
        operands[0] = PARTIAL
        # The padding adds zeros to the first element.
        op = op.replace(params={**op.params, "unique_indices": False, "indices_are_sorted": False})
    result = PARTIAL if adds else band(op.outputs[0], split.axis, False)
    build = functools.partial(_part, op, split, total, size)
    return Way(tuple(operands), result, size / total, build)


def _unchanged(op: Op, exchange: Exchange, operands: list[Value]) -> list[Value]:
    return exchange.builder.add(op.replace(inputs=operands, outputs=[x.like() for x in op.outputs]))


def _part(
    op: Op, split: Split, total: int, size: int, exchange: Exchange, operands: list[Value]
) -> list[Value]:
    builder, reduction = exchange.builder, split.reduction
    chunk = Chunk(exchange.index, total, size, size)
    parts = part(builder, op, split, operands, chunk)
    if reduction in ("", "sum", "scatter"):
        return parts
    if reduction == "lookup":
        return builder.trace(lambda x, inside: lax.select(inside, x, jnp.zeros_like(x)), *parts)
    if reduction not in ("argmax", "argmin"):
        return _unchanged(_along_first(op), exchange, [exchange.stacked(parts[0])])
    axis, largest = op.params["axes"][0], reduction == "argmax"
    (best,) = builder.trace(lambda x: x.max(axis) if largest else x.min(axis), *operands)

    def winner(bests: Any, places: Any) -> Any:
        """The first of equals wins, and so does the first NaN."""
        device = (lax.argmax if largest else lax.argmin)(bests, 0, places.dtype)
        chosen = lax.broadcasted_iota(places.dtype, places.shape, 0) == device[None]
        place = lax.select(chosen, places, jnp.zeros_like(places)).max(0)
        return place + device * chunk.step(op.inputs[0], axis)

    return builder.trace(winner, exchange.stacked(best), exchange.stacked(parts[0]))


def _along_first(reduction: Op) -> Op:
    return reduction.replace(params={**reduction.params, "axes": (0,)})
