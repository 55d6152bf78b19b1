"""One abstract trace that lists a program's sites, with rough sizes and costs.

The figures only rank the levers. Whether a plan fits is always decided by compiling it.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.extend import core
from jax.interpreters import partial_eval

from snugfit._xla._analysis import size_bytes
from train.memory._analysis import Computation
from train.memory._bounds import bounded_trace
from train.memory._chunks import leading_size, near_divisor
from train.memory._recompute import kept_inputs
from train.memory._sites import Sites
from train.memory._stream import Stream

FLOPS_PER_BYTE = 20
"""Roughly the arithmetic that a processor does while one byte comes from memory."""

_FREE = {"reshape", "squeeze", "broadcast_in_dim", "optimization_barrier", "copy"}
_IN_PLACE = {"dynamic_update_slice": 1, "scatter-add": 2, "scatter": 2}
"""These touch no more than the operand with this index."""

Kind = Literal["block", "split", "stream", "scan"]


@dataclass
class Site:
    """One call of a site. Its figures include those of the sites inside it."""

    name: str
    kind: Kind
    length: int = 1
    carry_bytes: int = 0
    held_bytes: int = 0
    """What it keeps for the backward pass or, if that is more, its largest temporary."""
    constant_bytes: int = 0
    """What it closes over, and so reads again for every chunk."""
    input_bytes: int = 0
    """What a block could offload."""
    restart_bytes: int = 0
    """The inputs that a block keeps only if it is recomputed."""
    work: float = 0.0
    """Of the forward pass, in floating-point operations, with memory traffic converted."""
    recompute_work: float = 0.0
    inner: list["Site"] = field(default_factory=list)

    def walk(self) -> Iterator["Site"]:
        for site in self.inner:
            yield site
            yield from site.walk()


def survey(computation: Computation) -> Site:
    """The whole program as one block, with its sites inside."""
    assert computation.forward is not None
    sites = _Surveyor()
    forward = computation.forward(sites)
    jax.eval_shape(lambda *args: sites.block("", forward, *args), *computation.arguments)
    return sites.current.inner[0]


class Outline(NamedTuple):
    sites: list[tuple[str, str]]
    """The kind and name of each call."""
    stream_chunks: dict[str, int]


def outline(computation: Computation, cache_bytes: int) -> Outline:
    """A quick trace. Each stream gets chunks whose largest temporary is within `cache_bytes`.

    Every chunk passes over what the function closes over, so it is never much smaller than that.
    """
    sites, chunks = found = Outline([], {})

    def listed(kind: str) -> Any:
        def call(self: Sites, name: str, *args: Any, **kwargs: Any) -> Any:
            sites.append((kind, name))
            return getattr(Sites, kind)(self, name, *args, **kwargs)

        return call

    class Finder(Sites):
        block, map, sum, scan = listed("block"), listed("map"), listed("sum"), listed("scan")

        def stream(self, name: str, items: Any, axes: Any = None) -> Callable[..., Any]:
            def measure(function: Callable[[Any], Any], *, logs: bool = False) -> Any:
                sites.append(("stream", name))
                length, traced = (
                    Stream(items, axes).length,
                    jax.make_jaxpr(lambda x: function(x))(items),
                )
                constant_bytes = size_bytes([jax.typeof(constant) for constant in traced.consts])
                room = max(cache_bytes, 3 * constant_bytes)
                if (largest := _largest_temporary(traced.jaxpr)) > room:
                    size = near_divisor(max(1, length * room // largest), length)
                    chunks[name] = min(size, chunks.get(name, size))
                return function(items)

            return measure

    if computation.forward is not None:
        forward = computation.forward(Finder())
        with bounded_trace(computation.name):
            jax.eval_shape(forward, *computation.arguments)
    return found


def streamed_weights(computation: Computation) -> dict[str, int]:
    """By path, the axis of each weight that a training step hands to a stream as it is."""
    found: dict[str, int] = {}

    def trace(state: Any, *others: Any) -> Any:
        paths = {id(array): path for path, array in state.variables.items()}

        class Finder(Sites):
            def stream(self, name: str, items: Any, axes: Any = None) -> Callable[..., Any]:
                leaves = jax.tree.leaves(items)
                for leaf, axis in zip(leaves, axes or [0] * len(leaves), strict=True):
                    if id(leaf) in paths:
                        found[paths[id(leaf)]] = axis % leaf.ndim
                return super().stream(name, items, axes)

        assert computation.forward is not None
        forward = computation.forward(Finder())
        with bounded_trace(computation.name):
            return forward(state, *others)

    jax.eval_shape(trace, *computation.arguments)
    return found


class _Surveyor(Sites):
    def __init__(self) -> None:
        super().__init__()
        self.current = Site("", "block")

    def block(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        def on_copies() -> Any:
            copies = (nnx.clone(x) if isinstance(x, nnx.Module) else x for x in (function, *args))
            return next(copies)(*copies)

        site = Site(name, "block", input_bytes=size_bytes(kept_inputs(args)))
        return self._measure(site, on_copies)

    def map(self, name: str, function: Callable[[Any], Any], items: Any) -> Any:
        return self._measure(Site(name, "split", leading_size(items)), function, items)

    sum = map

    def stream(self, name: str, items: Any, axes: Any = None) -> Callable[..., Any]:
        length = Stream(items, axes).length
        return lambda function, **_: self._measure(Site(name, "stream", length), function, items)

    def scan(
        self, name: str, function: Callable[..., Any], carry: Any, items: Any, **maps: Any
    ) -> tuple[Any, Any]:
        site = Site(name, "scan", leading_size(items), size_bytes(jax.tree.map(jnp.asarray, carry)))
        plain = functools.partial(Sites().scan, name, function, **maps)
        carry, outputs = self._measure(site, plain, carry, items)
        return carry, outputs

    def _measure(self, site: Site, function: Callable[..., Any], *args: Any) -> Any:
        outer, self.current = self.current, site
        outer.inner.append(site)
        # A new function object, because JAX would reuse a trace and skip the sites inside it.
        traced, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)
        self.current = outer

        def run(constants: list[Any], leaves: list[Any]) -> Any:
            return jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)

        operands = (list(traced.consts), jax.tree.leaves(args))
        residuals = jax.make_jaxpr(lambda *a: jax.vjp(run, *a)[1])(*operands).jaxpr
        kept, given = {v for v in residuals.outvars if isinstance(v, core.Var)}, {*residuals.invars}
        site.held_bytes = size_bytes([v.aval for v in kept - given])
        site.restart_bytes = min(site.input_bytes, size_bytes([v.aval for v in given - kept]))
        if site.kind != "block":
            site.held_bytes = max(site.held_bytes, _largest_temporary(traced.jaxpr))
        site.constant_bytes = size_bytes([jax.typeof(constant) for constant in traced.consts])
        site.work, site.recompute_work = _work(traced.jaxpr), _work(residuals)
        return jax.tree.unflatten(jax.tree.structure(shapes), run(*operands))


def _largest_temporary(jaxpr: core.Jaxpr) -> int:
    results = {v for v in jaxpr.outvars if isinstance(v, core.Var)}
    sizes = [size_bytes(v.aval) for e in jaxpr.eqns for v in e.outvars if v not in results]
    inner = [_largest_temporary(j) for e in jaxpr.eqns for j in core.jaxprs_in_params(e.params)]
    return max([0, *sizes, *inner])


def _work(jaxpr: core.Jaxpr) -> float:
    """The cost of the equations that the results need. Unlike XLA's figure, it counts loops."""
    needed, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))

    def total(jaxpr: core.Jaxpr) -> float:
        return sum(
            equation.params.get("length", 1) * sum(map(total, inner))
            if (inner := list(core.jaxprs_in_params(equation.params)))
            else _equation_work(equation)
            for equation in jaxpr.eqns
        )

    return total(needed)


def _equation_work(equation: core.JaxprEqn) -> float:
    results: list[Any] = [v.aval for v in equation.outvars]
    operands: list[Any] = [v.aval for v in equation.invars]
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        depth = math.prod(operands[0].shape[axis] for axis in contracted)
    elif equation.primitive.name == "conv_general_dilated":
        features = equation.params["dimension_numbers"].rhs_spec[0]
        depth = operands[1].size // operands[1].shape[features]
    elif equation.primitive.name in _FREE:
        return 0.0
    elif (touched := _IN_PLACE.get(equation.primitive.name)) is not None:
        return FLOPS_PER_BYTE * size_bytes(operands[touched])
    else:
        # About three in four of these are fused into a neighbour, and touch no memory.
        return FLOPS_PER_BYTE * size_bytes(results) / 4
    return float(2 * results[0].size * depth + FLOPS_PER_BYTE * size_bytes(operands))
