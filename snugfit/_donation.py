"""Which result is written over which donated argument.

JAX pairs them in order among arrays of one shape. If a step returns its state in another order than
it takes it, a weight lands on its own momentum, and XLA must copy both. So the pairs are found in
the graph, and the results are put in the order that makes JAX choose those pairs.
"""

import collections
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from jax.extend.core import Var

Distances = dict[int, int]
"""For the inputs that a value was computed from, the number of operations in between."""

_NEAREST = 4
"""How many inputs are remembered for each value."""


def pair_donations(jaxpr: Any, donated: Collection[int]) -> dict[int, int]:
    """For each input that can be overwritten, the output that takes its place."""
    if not donated:
        return {}
    starts = [{i: 0} if i in donated else {} for i in range(len(jaxpr.invars))]
    edges = sorted(
        (distance, output, source)
        for output, distances in enumerate(_distances(jaxpr, starts))
        for source, distance in distances.items()
        if _form(jaxpr.invars[source].aval) == _form(jaxpr.outvars[output].aval)
    )
    pairs: dict[int, int] = {}
    taken = set()
    for _, output, source in edges:
        if source not in pairs and output not in taken:
            pairs[source] = output
            taken.add(output)
    inputs = {i: jaxpr.invars[i].aval for i in sorted(donated) if i not in pairs}
    outputs = {i: atom.aval for i, atom in enumerate(jaxpr.outvars) if i not in taken}
    return pairs | pair_in_order(inputs, outputs)


def pair_in_order(inputs: dict[int, Any], outputs: dict[int, Any]) -> dict[int, int]:
    """Pairs those of the same shape and type, as JAX does."""
    free: dict[Hashable, collections.deque[int]] = collections.defaultdict(collections.deque)
    for output, aval in outputs.items():
        free[_form(aval)].append(output)
    return {i: free[_form(aval)].popleft() for i, aval in inputs.items() if free[_form(aval)]}


def _form(aval: Any) -> Hashable:
    return aval.shape, aval.dtype


def _distances(jaxpr: Any, starts: Sequence[Distances]) -> list[Distances]:
    """Follows the inputs to the outputs, through the operations that keep their shape."""
    known = dict(zip(jaxpr.invars, starts, strict=True))

    def read(atom: Any) -> Distances:
        return known.get(atom, {}) if isinstance(atom, Var) else {}

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        if not any(operands):
            continue
        if equation.primitive.name == "jit":
            results = _distances(equation.params["jaxpr"].jaxpr, operands)
            known.update(zip(equation.outvars, results, strict=True))
        elif len(equation.outvars) == 1:
            (result,) = equation.outvars
            reached = sorted(
                (distance + 1, source)
                for atom, distances in zip(equation.invars, operands, strict=True)
                for source, distance in distances.items()
                if atom.aval.shape == getattr(result.aval, "shape", None)
            )
            known[result] = {source: distance for distance, source in reached[:_NEAREST][::-1]}
    return [read(atom) for atom in jaxpr.outvars]
