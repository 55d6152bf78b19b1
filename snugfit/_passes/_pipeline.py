"""The passes in their order, for a whole function and for the body of a loop."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Value
from snugfit._graph._liveness import peak_bytes
from snugfit._graph._scan import body_of, is_scan
from snugfit._graph._state import cotangents_of
from snugfit._passes._barriers import add_barriers
from snugfit._passes._chunking._choice import Possible
from snugfit._passes._chunking._chunk import Chunking
from snugfit._passes._fuse import fuse
from snugfit._passes._order import reorder
from snugfit._passes._recompute import recompute
from snugfit._passes._scan_updates import update_in_scans
from snugfit._passes._scans import shorten_scans
from snugfit._passes._scatters import merge_scatters, merged_rows
from snugfit._passes._sink import sink_constants
from snugfit._passes._updates import place_updates

_MOST_DEPTH = 3
"""Of the loops that chunking nests."""


def as_written(graph: Graph, machine: Machine) -> Graph:
    """The fused graph, with no lever."""
    ops = [
        op.replace(body=add_barriers(as_written(body_of(op), machine), math.inf, loops=False))
        if is_scan(op)
        else op
        for op in graph.ops
    ]
    return fuse(graph.with_ops(ops), machine)


@dataclass(frozen=True)
class Pipeline:
    machine: Machine
    room_bytes: int
    """What the temporaries of a loop's body should fit in."""
    slowdown: float
    possible: Possible
    bands: bool

    @property
    def _small_bytes(self) -> int:
        return max(1, self.room_bytes // 8)

    def with_loops(
        self, graph: Graph, large_bytes: int, kept_bytes: int, overwritten: Mapping[int, Value]
    ) -> Graph:
        """The fused graph, in which no value above `large_bytes` exists that loops can avoid."""
        graph = shorten_scans(graph, large_bytes, kept_bytes, self.machine)
        graph = update_in_scans(graph, overwritten, large_bytes)
        if overwritten:
            # A tied embedding's rows would wait for the loop that sums its other gradient, and a
            # second loop would make them again. So a small table stays apart, and few rows whole.
            graph = merge_scatters(graph, self._small_bytes)
            graph = place_updates(graph, overwritten, self.machine.slice_bytes)
        return self._chunked(graph, large_bytes, 0, ())

    def _chunked(
        self, graph: Graph, large_bytes: int, depth: int, cotangents: Collection[int]
    ) -> Graph:
        graph = sink_constants(graph, large_bytes)
        bodies = [
            op.replace(body=self._body(body_of(op), large_bytes, depth, cotangents_of(op)))
            if is_scan(op)
            else op
            for op in graph.ops
        ]
        graph = graph.with_ops(bodies)
        if depth < _MOST_DEPTH:
            whole = [rows for rows in merged_rows(graph) if rows.nbytes <= self._small_bytes]
            graph = Chunking(
                self.machine,
                self.room_bytes,
                self.slowdown,
                self.possible,
                self.bands,
                lambda body: self._body(body, self._small_bytes, depth + 1, ()),
                cotangents,
            ).apply(graph, large_bytes, whole)
        return fuse(merge_scatters(graph), self.machine)

    def _body(
        self, body: Graph, large_bytes: int, depth: int, cotangents: Collection[int]
    ) -> Graph:
        fused = as_written(merge_scatters(body), self.machine)
        if peak_bytes(fused) > self.room_bytes:
            body = shorten_scans(body, large_bytes, 0, self.machine)
            fused = reorder(self._chunked(body, large_bytes, depth, cotangents), {})
            fused = recompute(fused, self.room_bytes, cotangents)
        return add_barriers(fused, math.inf)
