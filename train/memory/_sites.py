"""Sites: the named places in a model where a plan may trade time for memory."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from train.memory._chunks import leading_size, scan_chunks, sum_chunks
from train.memory._plan import Levers
from train.memory._recompute import recompute
from train.memory._split import SplitStream
from train.memory._stream import Stream


class Sites:
    """Runs the marked parts of a model as the plan says. `Sites()` runs them all plainly.

    Calls that share a name share one choice. Only `block` may change a module's state, and only
    that of modules that it is given.
    """

    def __init__(self, levers: Levers | None = None, *, _split: bool = False) -> None:
        self._levers, self._split = levers or Levers(), _split

    def block(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, with its activations kept or recomputed.

        `function` and any of `args` may be modules. Those of `args` that are arrays are what a
        recomputed block keeps, and a plan for an accelerator may keep them on the host.
        """
        if name not in self._levers.recompute:
            return function(*args)
        return recompute(function, *args, offload=name in self._levers.offload)

    def map(self, name: str, function: Callable[[Any], Any], items: Any) -> Any:
        """`function(items)`, for a function that treats each row of the first axis alone."""
        size = self._chunk_size(name, items)
        if size is None:
            return function(items)
        body = jax.checkpoint(lambda carry, chunk: (carry, function(chunk)))
        return scan_chunks(body, None, items, size)[1]

    def sum(self, name: str, function: Callable[[Any], Any], items: Any) -> Any:
        """`function(items)`, for a function whose results are sums over the first axis."""
        size = self._chunk_size(name, items)
        if size is None:
            return function(items)
        return sum_chunks(jax.checkpoint(lambda chunk: function(chunk)), items, size)

    def stream(
        self, name: str, items: Any, axes: Sequence[int] | None = None
    ) -> Callable[..., Any]:
        """`lambda function: function(items)`, for several functions that sum over one axis.

        That is the first axis of each array, or the one that `axes` lists for it.
        The planner always chunks it, to stay in the processor's cache, and all the sums share
        one gradient of `items`. Use the result only in the function that asked for it. Pass it
        `logs=True` for a function that gives the logarithms of its sums. A plan for many devices
        may split the axis, and with it the weights among `items`.
        """
        return (SplitStream if self._split else Stream)(items, axes, self._levers.chunks.get(name))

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
        """`jax.lax.scan(function, carry, items)`, keeping every step or one carry per chunk.

        `before` maps the items and `after` the outputs, each row alone. They run outside the
        recurrence, on a whole chunk at once, and what lies between them is never held whole.
        """

        def steps(carry: Any, chunk: Any) -> tuple[Any, Any]:
            carry, outputs = jax.lax.scan(lambda c, item: function(c, item), carry, before(chunk))
            return carry, after(outputs)

        size = self._chunk_size(name, items)
        if size is None:
            return steps(carry, items)
        return scan_chunks(jax.checkpoint(steps), carry, items, size, in_order=True)

    def _chunk_size(self, name: str, items: Any) -> int | None:
        size = self._levers.chunks.get(name)
        return size if size is not None and size < leading_size(items) else None
