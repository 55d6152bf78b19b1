"""Which arrays are split over the devices, and so what each device's program is."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from snugfit._graph import _kinds
from snugfit._graph._costs import Machine
from snugfit._graph._ir import Graph, Value
from snugfit._graph._state import state_values
from snugfit._passes._chunking._rows import Band, cut
from snugfit._passes._sharding._assign import WHOLE, Assignment, Held
from snugfit._passes._sharding._partition import partition
from snugfit._passes._sharding._placed import (
    Spec,
    UnsupportedError,
    check_order,
    mark_placed,
    open_placed,
    share_in,
)
from snugfit._passes._sharding._shares import Share

_LEAST_BYTES = 4096
"""Smaller parts of the state, such as biases, are whole on every device."""
_MOST_SEEDS = 12
_CLEAR_GAIN = 0.9


class Level(IntEnum):
    """What is split. Each level adds to those before it, and communicates more."""

    BATCH = 0
    OPTIMIZER = 1
    WEIGHTS = 2
    LAYERS = 3
    """A large weight stays in its shares, and the inputs and sums of its layer move instead."""


@dataclass(frozen=True)
class Request:
    """What is known about the shardings of a function's flat inputs and outputs."""

    axes: Mapping[str, int]
    """The mesh."""
    chosen_axis: str | None
    """The one along which the library places what the user has not."""
    inputs: Sequence[Spec | None]
    outputs: Sequence[Spec | None]
    state: Collection[int]
    """The inputs that are never the batch."""
    levels: Mapping[int, Level]
    """When an input is split, where other functions have a say in that."""
    sources: Mapping[int, int]
    """For each output that is the next value of an input, that input. They lie alike."""


@dataclass(frozen=True)
class Spread:
    graph: Graph
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]


def state_cut(value: Value, count: int) -> Band | None:
    """Along the longest axis that divides. It depends on the shape alone, so functions agree."""
    axes = [axis for axis, length in enumerate(value.shape) if length % count == 0]
    if value.nbytes < _LEAST_BYTES or not axes or not isinstance(value.dtype, np.dtype):
        return None
    return cut(value, max(axes, key=value.shape.__getitem__), count)


def levels_of(graph: Graph) -> list[Level]:
    """For each input, when it is split if it is state. What no layer reads is an optimiser's."""
    read: set[Value] = set()
    for op in reversed(graph.ops):
        is_layer = op.name not in _kinds.FUSIBLE | _kinds.REDUCTIONS or op.name == "gather"
        if is_layer or not read.isdisjoint(op.outputs):
            read.update(op.inputs)
    return [Level.WEIGHTS if value in read else Level.OPTIMIZER for value in graph.inputs]


class Spreader:
    def __init__(
        self, graph: Graph, request: Request, machine: Machine, prepare: Callable[[Graph], Graph]
    ) -> None:
        """Raises `UnsupportedError` for a placement that it cannot follow."""
        self._request, self._machine = request, machine
        for spec in (*request.inputs, *request.outputs):
            check_order(spec or (), list(request.axes))
        self._graph = mark_placed(graph, list(request.axes), prepare)
        if not self._graph.ops:
            raise UnsupportedError("it computes nothing")

    def at(self, level: Level) -> Spread:
        graph, request = self._graph, self._request
        inputs = [_known(*pair) for pair in zip(request.inputs, graph.inputs, strict=True)]
        outputs = [_known(*pair) for pair in zip(request.outputs, graph.outputs, strict=True)]
        for name, count in request.axes.items():
            if count > 1:
                graph, taken, given = self._along(graph, name, level)
                inputs = [_with(*pair, name) for pair in zip(inputs, taken, strict=True)]
                outputs = [_with(*pair, name) for pair in zip(outputs, given, strict=True)]
        return Spread(open_placed(graph), tuple(inputs), tuple(outputs))

    def _along(
        self, graph: Graph, name: str, level: Level
    ) -> tuple[Graph, list[Share], list[Share]]:
        request, count = self._request, self._request.axes[name]
        stored = self._given(graph, name, level)
        seeds = self._batch if name == request.chosen_axis else {}
        for i, (value, own) in enumerate(zip(graph.inputs, levels_of(graph), strict=True)):
            if value not in stored and value not in seeds:
                split = name == request.chosen_axis and level >= request.levels.get(i, own)
                held = Held(state_cut(value, count), level == Level.LAYERS)
                stored[value] = held if split else WHOLE

        def kept(value: Value, share: Share) -> Share:
            return share if isinstance(share, Band) and share.is_even(value, count) else None

        inputs = [
            stored[value].share if value in stored else kept(value, seeds[value].share)
            for value in graph.inputs
        ]
        fixed = {output: inputs[source] for output, source in request.sources.items()}
        for place, (spec, value) in enumerate(zip(request.outputs, graph.outputs, strict=True)):
            fixed |= {} if spec is None else {place: share_in(spec, value, name, count)}
        wanted = {graph.outputs[i]: Held(s, level == Level.LAYERS) for i, s in fixed.items()}
        assignment = Assignment(graph, name, count, self._machine, stored, wanted | seeds)
        outputs = [
            fixed[place] if place in fixed else kept(value, assignment.share(value))
            for place, value in enumerate(graph.outputs)
        ]
        return partition(graph, assignment, inputs, outputs, graph.ops[0]), inputs, outputs

    def _given(self, graph: Graph, name: str, level: Level) -> dict[Value, Held]:
        """The inputs that the user has placed. Those of the state lead only where layers do."""
        request, given = self._request, {}
        for i, (spec, value) in enumerate(zip(request.inputs, graph.inputs, strict=True)):
            if spec is not None:
                share = share_in(spec, value, name, request.axes[name])
                given[value] = Held(share, i not in request.state or level == Level.LAYERS)
        return given

    @functools.cached_property
    def _batch(self) -> dict[Value, Held]:
        """The cuts that spread the work best, with those of the inputs that follow from them."""
        graph, request, name = self._graph, self._request, self._request.chosen_axis
        assert name is not None
        given = self._given(graph, name, Level.BATCH)
        given = given | {graph.inputs[i]: WHOLE for i in request.state}
        count, state = request.axes[name], state_values(graph)
        made = (value for op in graph.ops for value in op.outputs if value not in state)
        largest = max(made, key=lambda value: value.nbytes, default=Value((), None))

        def best(offers: Iterator[dict[Value, Held]], chosen: _Trial | None) -> _Trial | None:
            for seeds, _ in zip(offers, range(_MOST_SEEDS), strict=False):
                assignment = Assignment(graph, name, count, self._machine, given, seeds)
                if chosen is None or assignment.seconds < _CLEAR_GAIN * chosen[1].seconds:
                    chosen = seeds, assignment
            return chosen

        if any(held.share and held.leads for held in given.values()):
            chosen = best(iter([{}]), None)
        else:
            chosen = best(_seeds([v for v in graph.inputs if v not in given], count), None)
        if chosen is None or not isinstance(chosen[1].share(largest), Band):
            chosen = best(_seeds([largest], count), chosen)
        if chosen is None:
            return {}
        seeds, assignment = chosen
        free = (value for value in graph.inputs if value not in given)
        return seeds | {x: assignment.held[x] for x in free if assignment.share(x)}


_Trial = tuple[dict[Value, Held], Assignment]


def _seeds(values: Sequence[Value], count: int) -> Iterator[dict[Value, Held]]:
    """The sets of cuts that may be the batch. It usually comes last, and along the first axis."""
    values = [value for value in reversed(values) if isinstance(value.dtype, np.dtype)]
    seen = set()
    for axis in range(max((len(value.shape) for value in values), default=0)):
        for first in values:
            if first.shape[axis:] and first.shape[axis] > 1:
                for alike in (first.shape[: axis + 1], first.shape):
                    group = frozenset(v for v in values if v.shape[: len(alike)] == alike)
                    if (axis, group) not in seen:
                        seen.add((axis, group))
                        yield {v: Held(cut(v, axis, count), True) for v in values if v in group}


def _known(spec: Spec | None, value: Value) -> Spec:
    return ((),) * len(value.shape) if spec is None else spec


def _with(spec: Spec, share: Share, name: str) -> Spec:
    if not isinstance(share, Band) or name in spec[share.axis]:
        return spec
    return tuple((*names, name) if i == share.axis else names for i, names in enumerate(spec))
