"""The arrays that a function closes over.

XLA would copy them into the executable, where its analysis does not count them, and would spend
minutes folding them. So the large ones become arguments.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from snugfit._compat_calls import generator_name, rebuilt, with_more_operands
from snugfit._xla._analysis import size_bytes

_LARGE_BYTES = 64 * 1024


def hoist_constants(closed: ClosedJaxpr) -> tuple[ClosedJaxpr, list[Any]]:
    """The jaxpr with its large constants as its last inputs, and their values.

    Those of a nested `jax.jit` are included. JAX itself lifts the constants out of a loop's body.
    """
    small: dict[Var, Any] = {}
    large: dict[int, tuple[Var, Any]] = {}
    for variable, value in zip(closed.jaxpr.constvars, closed.consts, strict=True):
        if size_bytes(variable.aval) < _LARGE_BYTES or id(value) in large:
            small[variable] = value
        else:
            large[id(value)] = variable, value

    def lift(equation: JaxprEqn) -> JaxprEqn:
        if equation.primitive.name != "jit":
            return equation
        body, values = hoist_constants(equation.params["jaxpr"])
        if not values:
            return equation
        inner = zip(body.jaxpr.invars[-len(values) :], values, strict=True)
        outer = [large.setdefault(id(value), (Var(v.aval), value))[0] for v, value in inner]
        return with_more_operands(equation, body, outer)

    equations = [lift(equation) for equation in closed.jaxpr.eqns]
    if not large:
        return closed, []
    inputs = [*closed.jaxpr.invars, *(variable for variable, _ in large.values())]
    hoisted = rebuilt(closed, constants=small, inputs=inputs, equations=equations)
    return hoisted, [value for _, value in large.values()]


def embedded_constants(closed: ClosedJaxpr) -> list[Any]:
    """Every array that remains inside the jaxpr, at any depth."""
    found: dict[int, Any] = {}
    for jaxpr in nested_jaxprs(closed):
        atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
        literals = [atom.val for atom in atoms if isinstance(atom, Literal) and np.ndim(atom.val)]
        found |= {id(value): value for value in (*getattr(jaxpr, "consts", ()), *literals)}
    return list(found.values())


def inner_shardings(closed: ClosedJaxpr) -> set[Any]:
    """The shardings and meshes of several devices that the function's own code names."""
    found = set()
    for jaxpr in nested_jaxprs(closed):
        for value in (value for equation in jaxpr.eqns for value in equation.params.values()):
            for item in value if isinstance(value, tuple) else (value,):
                mesh = item.mesh if isinstance(item, NamedSharding) else item
                if isinstance(mesh, Mesh) and mesh.size > 1:
                    found.add(NamedSharding(mesh, PartitionSpec()))
    return found


def content_digest(arrays: list[Any]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        is_key = generator_name(jax.typeof(array).dtype) is not None
        hashed.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return hashed.hexdigest()


def nested_jaxprs(closed: ClosedJaxpr) -> Iterator[Any]:
    """The jaxpr and all that its equations hold, open or closed, each once and in a fixed order."""
    seen, stack = set(), [closed]
    while stack:
        if id(jaxpr := stack.pop()) in seen:
            continue
        seen.add(id(jaxpr))
        yield jaxpr
        for equation in jaxpr.eqns:
            for value in equation.params.values():
                several = value if isinstance(value, tuple) else (value,)
                stack += [inner for inner in several if hasattr(inner, "eqns")]
