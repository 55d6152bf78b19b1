"""Ways for operations that read neighbouring elements, such as a convolution over bands of rows.

A device asks for its own band and the halo that its results depend on, by chunking's halo rules.
"""

import functools
from collections.abc import Iterator

from snugfit._graph._ir import Op, Value
from snugfit._passes._chunking._halos import Halo, halos
from snugfit._passes._chunking._parts import Chunk
from snugfit._passes._sharding._exchange import Exchange
from snugfit._passes._sharding._shares import PARTIAL
from snugfit._passes._sharding._ways import Way

_MOST_JOINED = 3
"""Each operand of a concatenation becomes a band as long as the result's, which suits a few."""


def band_ways(op: Op, count: int) -> Iterator[Way]:
    copies = len(op.inputs) if op.name == "concatenate" else 1
    if op.name == "rev" or copies > _MOST_JOINED:  # The halo of a reversal is its whole operand.
        return
    for halo in halos(op):
        if halo.units > 1:
            size = -(-halo.units // count)
            operands = tuple(band.times(size) if band else None for band in halo.operands)
            result = halo.result.times(size) if halo.result else PARTIAL
            build = functools.partial(_build, halo, size)
            yield Way(operands, result, copies * size / halo.units, build)


def _build(halo: Halo, size: int, exchange: Exchange, operands: list[Value]) -> list[Value]:
    return halo.build(exchange.builder, operands, Chunk(exchange.index, halo.units, size, size))
