"""The names and layouts inside JAX that the graph rests on and that may change between releases.

tests/snugfit/passes/test_compat.py has a test for each.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.extend.random import threefry2x32_p

from snugfit._sources import Frame

_CALLED = {
    "closed_call": "call_jaxpr",
    "core_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "eval_jaxpr": "call_jaxpr",
    "remat2": "jaxpr",
}
"""The primitives that only call a jaxpr, with the parameter that holds it."""
_PLACING = {"reshard": "dst_sharding", "sharding_constraint": "sharding"}

VARIANCE_MARKS = ("pvary",)
"""Inside a `shard_map`, these only tell JAX's checks that a value may differ among the devices."""
UNCHECKED_COLLECTIVES: dict[str, Callable[..., Any]] = {
    "all_gather_invariant": lambda x, *, axis_name, all_gather_dimension, tiled, **_: (
        jax.lax.all_gather(x, axis_name, axis=all_gather_dimension, tiled=tiled)
    ),
    "psum_invariant": lambda x, *, axes, **_: jax.lax.psum(x, axes),
}
"""For the collectives that exist only under those checks, what does the same without them."""


def called_jaxpr(equation: core.JaxprEqn) -> tuple[Any, list[Any]] | None:
    """The jaxpr and its operands, if the equation does nothing but call one."""
    name, params = equation.primitive.name, equation.params
    if name == "jit":
        shardings = (*params["in_shardings"], *params["out_shardings"])
        placed = any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings)
        return None if placed else (params["jaxpr"], list(equation.invars))
    if name == "custom_linear_solve":
        lengths, operands = params["const_lengths"], list(equation.invars)
        first = lengths.matvec + lengths.vecmat
        constants = operands[first : first + lengths.solve]
        return params["jaxprs"].solve, constants + operands[sum(lengths) :]
    return (params[_CALLED[name]], list(equation.invars)) if name in _CALLED else None


def is_checkpoint(equation: core.JaxprEqn) -> bool:
    """Whether it is the backward half of a `jax.checkpoint`, which XLA must not merge away."""
    params = equation.params
    if equation.primitive.name != "remat2" or not params["differentiated"]:
        return False
    guarded = params["prevent_cse"]
    return any(guarded) if isinstance(guarded, tuple) else bool(guarded)


def has_effects(equation: core.JaxprEqn) -> bool:
    """JAX counts the use of a mesh's axis as an effect, though a collective may be repeated."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in equation.effects)


def shardings_set_by(name: str, params: Mapping[str, Any]) -> Sequence[Any] | None:
    """If a primitive only says where its operands lie, what it says of each."""
    if name == "device_put":
        moves = (isinstance(place, jax.memory.Space) for place in params["devices"])
        return None if any(moves) else params["devices"]
    return [params[_PLACING[name]]] if name in _PLACING else None


def opened(jaxpr: Any) -> tuple[Any, list[Any]]:
    """An open or a closed jaxpr as its equations and its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr), list(getattr(jaxpr, "consts", ()))


def scan_counts(equation: core.JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are its carry."""
    params = equation.params
    if "num_consts" in params:  # Before jax 0.11.
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].update(equation.invars).unpack()
    return len(list(constants)), len(list(carry))


def bind(primitive: core.Primitive, operands: list[Any], params: Any) -> Any:
    return primitive.bind(*operands, **primitive.get_bind_params(params))


def frames(traceback: Any) -> Iterator[Frame]:
    """The stack that traced an equation, innermost first."""
    codes, places = traceback.raw_frames() if traceback else ((), ())
    for code, place in zip(codes, places, strict=True):
        yield code.co_filename, traceback.code_addr2line(code, place)


def has_counted_bits(key_type: Any) -> bool:
    """Whether each random number that such a key gives depends only on its place in the array."""
    return bool(jax.threefry_partitionable.value) and str(key_type) == "key<fry>"


def threefry(*words: jax.Array) -> list[jax.Array]:
    """Two random words from two of a key and two of a counter."""
    return threefry2x32_p.bind(*words)


def with_weak_type(array: Any, weak: bool) -> Any:
    if jax.typeof(array).weak_type == weak:
        return array
    params = {"new_dtype": jax.typeof(array).dtype, "weak_type": weak, "sharding": None}
    return core.primitives.convert_element_type_p.bind(array, **params)
