"""Early updates: a scan over stacked layers updates each layer as soon as its gradient is complete.

The gradient of the whole stack then never exists. XLA's scheduler does as much for weights that
are arrays of their own, but cannot reach into a loop.
"""

import collections
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from train.memory._chunks import leading_size, read_rows, write_rows
from train.memory._plan import Levers
from train.memory._sites import Sites

Arrays = dict[Any, Any]


class RowUpdates(Protocol):
    """An optimiser that can update any rows of any weights apart from the others."""

    def rows(self, paths: Collection[str]) -> list[Arrays]:
        """These weights, and then their part of each of the optimiser's moments."""

    def apply(self, rows: list[Arrays], gradients: Arrays) -> list[Arrays]: ...

    def finish(self, rows: list[Arrays], squares: Arrays) -> None:
        """Takes the updated arrays, and the sum of squares of each gradient."""


def scanned_weights(
    forward: Callable[[Sites], Callable[..., Any]], arguments: tuple[Any, ...]
) -> dict[str, str]:
    """For each weight whose only use is to be scanned over, outside any other site, that scan."""
    state, *others = arguments
    found: dict[str, str] = {}
    uses = collections.Counter[str]()

    def trace(variables: Arrays, state: Any, others: Any) -> Any:
        paths, top = {id(x): path for path, x in variables.items()}, core.get_opaque_trace_state()

        class Finder(Sites):
            def scan(self, name: str, function: Any, carry: Any, items: Any, **maps: Any) -> Any:
                def hidden(leaf: Any) -> Any:
                    if id(leaf) not in paths:
                        return leaf
                    found[paths[id(leaf)]] = name
                    uses[paths[id(leaf)]] += 1
                    return jnp.zeros(leaf.shape, leaf.dtype)

                results = super().scan(name, function, carry, items, **maps)
                plain = not maps and all(map(_is_float, jax.tree.leaves(results)))
                if not plain or core.get_opaque_trace_state() != top:
                    return results
                return super().scan(name, function, carry, jax.tree.map(hidden, items))

            # A plan may turn any of these into a loop or a second pass, so each gets a trace.
            def block(self, name: str, function: Any, *args: Any) -> Any:
                return Sites(Levers(recompute=(name,))).block(name, function, *args)

            def map(self, name: str, function: Any, items: Any) -> Any:
                return jax.jit(lambda items: function(items))(items)

            sum = map

            def stream(self, name: str, items: Any, axes: Any = None) -> Callable[..., Any]:
                return lambda function, **_: self.map(name, function, items)

        return forward(Finder())(state._replace(variables=variables), *others)

    jaxpr = jax.make_jaxpr(trace)(state.variables, state._replace(variables={}), others).jaxpr
    needed = {v for v in jaxpr.outvars if isinstance(v, core.Var)}
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed.update(v for v in equation.invars if isinstance(v, core.Var))
    inputs = dict(zip(sorted(state.variables), jaxpr.invars, strict=False))
    return {p: name for p, name in found.items() if uses[p] == 1 and inputs[p] not in needed}


class EarlySites(Sites):
    """Its scans give the weights that `updates` names no gradient, and update them instead."""

    def __init__(self, sites: Sites, updates: Mapping[str, RowUpdates]) -> None:
        super().__init__(sites._levers)
        self._updates, self._paths = updates, dict[int, str]()

    def watch(self, variables: Arrays) -> None:
        """Says which arrays stand for those weights in the trace that follows."""
        self._paths = {id(variables[path]): path for path in self._updates}

    def scan(self, name: str, function: Any, carry: Any, items: Any, **maps: Any) -> Any:
        leaves = enumerate(jax.tree.leaves(items))
        if paths := {i: self._paths[id(x)] for i, x in leaves if id(x) in self._paths}:
            return _updating_scan(function, carry, items, paths, self._updates)
        return super().scan(name, function, carry, items, **maps)


def _updating_scan(
    function: Any, carry: Any, items: Any, paths: dict[int, str], updates: Mapping[str, RowUpdates]
) -> Any:
    """Keeps one carry for each layer. `paths` names the weights among the leaves of `items`."""
    leaves = jax.tree.leaves(items)
    traced, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(
        carry, jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], items))
    )
    owners: dict[RowUpdates, list[str]] = {}
    for path in paths.values():
        owners.setdefault(updates[path], []).append(path)

    def layer(constants: Arrays, carry: Any, item: Arrays) -> Any:
        operands = jax.tree.leaves((carry, item))
        results = jax.core.eval_jaxpr(traced.jaxpr, jax.tree.leaves(constants), *operands)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    def forward(constants: Arrays, carry: Any, arrays: Arrays) -> tuple[Any, Any]:
        def keep(carry: Any, item: Arrays) -> Any:
            following, outputs = layer(constants, carry, item)
            return following, (carry, outputs)

        carry, (carries, outputs) = lax.scan(keep, carry, arrays)
        return (carry, outputs), (constants, carries, {i: arrays[i] for i in arrays.keys() - paths})

    def backward(saved: Any, cotangents: Any) -> tuple[Arrays, Any, Arrays]:
        constants, carries, others = saved

        def step(state: Any, inputs: Any) -> tuple[Any, Arrays]:
            (slope, totals, stacks, squares), (index, carry, item, wanted) = state, inputs
            # All rows are read before any is written, or XLA would copy the whole arrays.
            weights = lax.optimization_barrier([read_rows(stack[0], index, 1) for stack in stacks])
            by_path = collections.ChainMap(*weights)
            item = item | {i: by_path[path][0] for i, path in paths.items()}
            _, pull_back = jax.vjp(
                lambda some, carry, part: layer(constants | some, carry, item | part),
                *(_floats(constants), carry, _floats(item)),
            )
            more, slope, slopes = pull_back((slope, wanted))
            gradients = {path: slopes.pop(i)[None] for i, path in paths.items()}
            slope, gradients = lax.optimization_barrier((slope, gradients))
            written = []
            for (owner, own), stack, rows in zip(owners.items(), stacks, weights, strict=True):
                moments = lax.optimization_barrier((read_rows(stack[1:], index, 1), slope))[0]
                new = owner.apply([rows, *moments], {path: gradients[path] for path in own})
                written.append(write_rows(stack, lax.optimization_barrier(new), index))
            squares = {path: squares[path] + (g * g).sum() for path, g in gradients.items()}
            return (slope, jax.tree.map(jnp.add, totals, more), written, squares), slopes

        start = (
            cotangents[0],
            jax.tree.map(jnp.zeros_like, _floats(constants)),
            [owner.rows(own) for owner, own in owners.items()],
            dict.fromkeys(paths.values(), jnp.zeros(())),
        )
        inputs = jnp.arange(leading_size(items)), carries, others, cotangents[1]
        (slope, totals, stacks, squares), slopes = lax.scan(step, start, inputs, reverse=True)
        # The scan is outside every other transformation, so this runs once, in the step's trace.
        for (owner, own), stack in zip(owners.items(), stacks, strict=True):
            owner.finish(stack, {path: squares[path] for path in own})
        return dict.fromkeys(constants) | totals, slope, dict.fromkeys(range(len(leaves))) | slopes

    updating = jax.custom_vjp(lambda *operands: forward(*operands)[0])
    updating.defvjp(forward, backward)
    return updating(dict(enumerate(traced.consts)), carry, dict(enumerate(leaves)))


def _floats(arrays: Arrays) -> Arrays:
    return {key: x for key, x in arrays.items() if _is_float(x)}


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact))
