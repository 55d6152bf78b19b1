"""Marks in a model, for the splits that the planner cannot prove from the graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import jax

from train.task._chunks import leading_size, scan_chunks, sum_chunks
from train.task._stream import Stream

_CPU_CACHE_BYTES, _CACHE_BYTES = 2**20, 32 * 2**20
"""What a chunk of a stream works on, on each CPU device and on each accelerator."""


class Sites:
    """Runs the marked parts of a model. No model needs them, and none turns another lever off.

    The planner cannot see into a `while` loop or a call of foreign code. `map`, `sum` and `stream`
    tell it that a function can be run in chunks all the same. Their functions must change no
    module. Every name appears in reports, beside the buffers that are made under it.
    """

    def __init__(self, *, _pieces: int = 1, _devices: int = 1, _platform: str = "cpu") -> None:
        self._pieces, self._devices = _pieces, _devices
        self._cache_bytes = _devices * (_CPU_CACHE_BYTES if _platform == "cpu" else _CACHE_BYTES)
        self._longest = 0
        """Of the axes that were declared so far."""

    def block(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, under a name."""
        with layer_scope(name):
            return function(*args)

    def map(self, name: str, function: Callable[[Any], Any], items: Any) -> Any:
        """`function(items)`, for a function that treats each row of the first axis alone."""
        with layer_scope(name):
            if (size := self._chunk_size(items)) is None:
                return function(items)
            body = jax.checkpoint(lambda carry, chunk: (carry, function(chunk)))
            return scan_chunks(body, None, items, size, self._devices)[1]

    def sum(self, name: str, function: Callable[[Any], Any], items: Any) -> Any:
        """`function(items)`, for a function whose results are sums over the first axis."""
        with layer_scope(name):
            if (size := self._chunk_size(items)) is None:
                return function(items)
            body = jax.checkpoint(lambda chunk: function(chunk))
            return sum_chunks(body, items, size, self._devices)

    def stream(
        self, name: str, items: Any, axes: Sequence[int] | None = None
    ) -> Callable[..., Any]:
        """`lambda function: function(items)`, for several functions that sum over one axis.

        That is the first axis of each array, or the one that `axes` lists for it. It is always
        run in chunks that stay in the cache, and all the sums share one gradient of `items`. Use
        the result only in the function that asked for it. Pass it `logs=True` for a function that
        gives the logarithms of its sums.
        """
        stream = Stream(items, axes, self._cache_bytes)

        def total(function: Callable[[Any], Any], *, logs: bool = False) -> Any:
            with layer_scope(name):
                return stream(function, logs=logs)

        return total

    def scan(
        self,
        name: str,
        function: Callable[[Any, Any], tuple[Any, Any]],
        carry: Any,
        items: Any,
        *,
        before: Callable[[Any], Any] = lambda items: items,
        after: Callable[[Any], Any] = lambda outputs: outputs,
    ) -> tuple[Any, Any]:
        """`jax.lax.scan` under a name. `before` maps its items, and `after` its outputs."""
        with layer_scope(name):
            carry, outputs = jax.lax.scan(lambda c, item: function(c, item), carry, before(items))
            return carry, after(outputs)

    def _chunk_size(self, items: Any) -> int | None:
        self._longest = max(self._longest, length := leading_size(items))
        return math.ceil(length / self._pieces) if min(self._pieces, length) > 1 else None


def layer_scope(name: str) -> Any:
    """The library's reports read a buffer's layer from a scope of this form."""
    return jax.named_scope(f"layer[{quote(name)}]")
