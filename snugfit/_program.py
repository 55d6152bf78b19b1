"""A user's function, traced for one signature, as a jaxpr from flat arrays to flat arrays."""

import collections
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Var
from jax.sharding import NamedSharding, make_single_device_sharding

from snugfit._compat_calls import lies_on_host, rebuilt
from snugfit._constants import hoist_constants, inner_shardings
from snugfit._donation import pair_donations
from snugfit._keywords import Keywords
from snugfit._placement import Placement, flat_shardings, is_on_host, is_own_mesh, requested_device
from snugfit._pytrees import Kind, Structure, nnx_objects
from snugfit._settings import Settings
from snugfit._signature import Call, Origin


@dataclass(frozen=True, kw_only=True, eq=False)
class Program:
    keywords: Keywords
    jaxpr: ClosedJaxpr
    """It takes the arguments' arrays and then `constants`. Its first outputs are those that
    overwrite an input, in the order of those inputs."""
    constants: list[Any]
    inputs: list[jax.ShapeDtypeStruct]
    origins: list[Origin]
    """One for each input that is not a constant."""
    offered: frozenset[int]
    """The inputs that the user donates."""
    unchanged: frozenset[int]
    """The inputs that stay in their NNX objects as they are."""
    donated: tuple[int, ...]
    """The inputs that are overwritten."""
    in_shardings: list[Any]
    out_shardings: list[Any]
    """Each as the user has placed it, or None."""
    placement: Placement
    settings: Settings
    argument_structure: Structure
    result_structure: Structure
    """Of the arguments' NNX objects, paired with what the function returns."""
    result_sources: list[int]
    """Where each array of that structure is found among the outputs, followed by the inputs."""


def trace(call: Call) -> Program:
    keywords = call.keywords
    shapes = _input_shapes(call, as_given=False)
    jaxpr, structure, out_shardings = _trace_flat(call, shapes)
    # State that an earlier plan left on the host is an ordinary argument to the function, unless
    # the function itself moves arrays there.
    if moves_to_host := any(map(lies_on_host, jaxpr.out_avals)):
        shapes = _input_shapes(call, as_given=True)
        jaxpr, structure, out_shardings = _trace_flat(call, shapes)
    for variable in jaxpr.jaxpr.constvars:
        _check_is_array(f"A value that {keywords.name} closes over", variable.aval)
    jaxpr, constants = hoist_constants(jaxpr)
    shapes += [_shape(aval, None) for aval in jaxpr.in_avals[len(shapes) :]]

    offered = _offered(call)
    forwarded, returns_objects = _unchanged_variables(jaxpr, call.structure, structure)
    # A function that returns new NNX objects treats the old ones as values, and has done with them.
    unchanged = set() if returns_objects else set(forwarded.values())
    computed = [i for i in range(len(jaxpr.out_avals)) if i not in forwarded]
    outputs = jaxpr.jaxpr.outvars
    without_forwarded = rebuilt(jaxpr, outputs=[outputs[i] for i in computed])
    pairs = pair_donations(without_forwarded.jaxpr, offered - unchanged)
    order = list(dict.fromkeys([*(computed[pairs[i]] for i in sorted(pairs)), *computed]))
    sources = {result: output for output, result in enumerate(order)}
    sources |= {result: len(order) + source for result, source in forwarded.items()}

    inner = (("the function", sharding) for sharding in inner_shardings(jaxpr))
    placement = call.placement([*(("out_shardings", s) for s in out_shardings), *inner])
    in_shardings = list(call.in_shardings)
    for i, own in enumerate(call.shardings):
        if own and own.num_devices > 1:
            moved = is_on_host(own) and i in offered and not moves_to_host
            in_shardings[i] = in_shardings[i] or (own.with_memory_kind("device") if moved else own)
        elif is_on_host(shapes[i].sharding):
            in_shardings[i] = in_shardings[i] or own
    if placement.mesh and placement.mesh.explicit_axes:  # The results' types say how they lie.
        specs = (aval.sharding.spec for aval in jaxpr.out_avals)
        typed = (NamedSharding(placement.mesh, spec) for spec in specs)
        out_shardings = [given or own for given, own in zip(out_shardings, typed, strict=True)]
    return Program(
        keywords=keywords,
        jaxpr=rebuilt(jaxpr, outputs=[outputs[i] for i in order]),
        constants=constants,
        inputs=shapes,
        origins=call.origins,
        offered=frozenset(offered),
        unchanged=frozenset(unchanged),
        donated=tuple(sorted(pairs)),
        in_shardings=in_shardings + [None] * len(constants),
        out_shardings=[out_shardings[i] for i in order],
        placement=placement,
        settings=Settings.current(),
        argument_structure=call.structure,
        result_structure=structure,
        result_sources=[sources[i] for i in range(len(outputs))],
    )


def _offered(call: Call) -> set[int]:
    count = sum(isinstance(place, int) for place, _, _ in call.arguments.static)
    count += len(call.arguments.dynamic[0])
    return {i for i, o in enumerate(call.origins) if call.keywords.is_donated(o.place, count)}


def _input_shapes(call: Call, *, as_given: bool) -> list[jax.ShapeDtypeStruct]:
    """What the library moves or has placed is traced with no sharding, as on the first call."""
    placement, moved, offered = call.placement(), requested_device(call.keywords), _offered(call)
    shapes = []
    for i, (origin, sharding) in enumerate(zip(call.origins, call.shardings, strict=True)):
        _check_is_array(f"The argument {origin.path}", call.avals[i])
        alone = sharding is None or sharding.num_devices == 1
        if placement.card or (placement.chooses and (alone or is_own_mesh(placement.mesh))):
            sharding = None
        elif moved:
            sharding = make_single_device_sharding(moved)
        elif is_on_host(sharding) and i in offered and not as_given:
            sharding = sharding.with_memory_kind("device")
        shapes.append(_shape(call.avals[i], sharding))
    return shapes


def _shape(aval: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type, sharding=sharding)


def _check_is_array(subject: str, aval: Any) -> None:
    if not isinstance(aval, jax.core.ShapedArray):
        raise ValueError(
            f"{subject} is a {aval}, and snugfit plans only for arrays. "
            "Pass the value in as an array, and return the new one."
        )


def _trace_flat(
    call: Call, shapes: list[jax.ShapeDtypeStruct]
) -> tuple[ClosedJaxpr, Structure, list[Any]]:
    """The jaxpr, the structure of its results, and the sharding that the user asks for each."""
    keywords, boundary = call.keywords, call.boundary
    found: list[Any] = []

    def flat(arguments: dict[str, Any]) -> list[Any]:
        dynamic = boundary.unflatten(call.structure, arguments.values(), inside=True)
        objects = nnx_objects(dynamic)
        result = call.arguments._replace(dynamic=dynamic).call(keywords.function)
        arrays, structure = boundary.flatten((objects, result))
        found[:] = (
            structure,
            flat_shardings("out_shardings", keywords.out_shardings, result, arrays),
        )
        return arrays

    # JAX's messages about a tracer then name the user's function and argument.
    flat.__name__ = flat.__qualname__ = keywords.name
    named: dict[str, Any] = collections.OrderedDict()
    for i, (origin, shape) in enumerate(zip(call.origins, shapes, strict=True)):
        named[f"{origin.path}, array {i}" if origin.path in named else origin.path] = shape
    return jax.jit(flat).trace(named).jaxpr, found[0], found[1]


def _unchanged_variables(
    jaxpr: ClosedJaxpr, arguments: Structure, results: Structure
) -> tuple[dict[int, int], bool]:
    """The results that are an argument's NNX variables as they came in, each with its input.

    Those never pass through the executable, which would copy them. The flag says whether the
    function also returns NNX objects of its own making.
    """
    objects = results.treedef.children()[0].num_leaves
    count = sum(node.arrays for node in results.nodes()[:objects])
    inputs = jaxpr.jaxpr.invars
    free = {inputs[i]: i for i, kind in enumerate(arguments.kinds()) if kind is Kind.NNX_OBJECT}
    # Only one variable gets each array, since a buffer in two of them could not be donated.
    forwarded = {
        result: free.pop(atom)
        for result, atom in enumerate(jaxpr.jaxpr.outvars[:count])
        if isinstance(atom, Var) and atom in free
    }
    return forwarded, Kind.NNX_OBJECT in results.kinds()[count:]
