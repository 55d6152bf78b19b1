"""From a jaxpr to a graph, in which every call is inlined."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core, source_info_util

from snugfit import _compat
from snugfit._graph._ir import Graph, Op, Origin, Value
from snugfit._graph._scan import scan_op
from snugfit._sources import source_line

MAX_OPERATIONS = 200_000
"""A training step of a Transformer with 96 unrolled layers has about 45,000."""
MAX_DEPTH = 100


def graph_of(jaxpr: Any) -> Graph:
    """Raises ValueError for a function past the limits above."""
    _check_size(jaxpr)
    return _graph(jaxpr, None)


def inline_jaxpr(
    jaxpr: Any,
    operands: Sequence[Value],
    ops: list[Op],
    caller: Origin | None,
    stretch: object = None,
) -> list[Value]:
    """Appends the jaxpr's operations to `ops`, and returns its results."""
    jaxpr, constants = _compat.opened(jaxpr)
    values = dict(zip(jaxpr.invars, operands, strict=True))
    for variable, constant in zip(jaxpr.constvars, constants, strict=True):
        values[variable] = _value(variable.aval, constant)

    def read(atom: Any) -> Value:
        return _value(atom.aval, atom.val) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        origin = _origin(equation, caller)
        if called := _compat.called_jaxpr(equation):
            inner = stretch or (object() if _compat.is_checkpoint(equation) else None)
            results = inline_jaxpr(called[0], [read(x) for x in called[1]], ops, origin, inner)
        else:
            op = _op(equation, [read(x) for x in equation.invars], origin)
            op.stretch = stretch
            ops.append(op)
            results = list(op.outputs)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _graph(jaxpr: Any, caller: Origin | None) -> Graph:
    inputs = [_value(variable.aval) for variable in _compat.opened(jaxpr)[0].invars]
    ops: list[Op] = []
    outputs = inline_jaxpr(jaxpr, inputs, ops, caller)
    return Graph(inputs, ops, outputs)


def _op(equation: core.JaxprEqn, inputs: list[Value], origin: Origin) -> Op:
    name, params = equation.primitive.name, equation.params
    outputs = [_value(variable.aval) for variable in equation.outvars]
    if name == "scan" and all(value.dtype is not None for value in (*inputs, *outputs)):
        constants, carries = _compat.scan_counts(equation)
        body = _graph(params["jaxpr"], Origin(origin.line, origin.traceback, None, origin.context))
        settings = {key: params[key] for key in ("length", "reverse", "unroll")}
        op = scan_op(body, inputs, constants, carries, origin, **settings)
        return op.replace(outputs=outputs)
    effectful = _compat.has_effects(equation)
    repeatable = not effectful and not _calls_out(equation)
    return Op(
        name, equation.primitive, inputs, outputs, origin, params, None, effectful, repeatable
    )


def _calls_out(equation: core.JaxprEqn) -> bool:
    """Whether it runs code that we cannot see, or may give another result each time."""
    name = equation.primitive.name
    if "callback" in name or name in ("ffi_call", "rng_uniform"):
        return True
    inner = core.jaxprs_in_params(equation.params)
    return any(_calls_out(step) for jaxpr in inner for step in jaxpr.eqns)


def _value(aval: Any, constant: Any = None) -> Value:
    if isinstance(aval, jax.core.ShapedArray):
        return Value(aval.shape, aval.dtype, constant)
    return Value((), None, constant)


def _origin(equation: core.JaxprEqn, caller: Origin | None) -> Origin:
    """An operation inside one of JAX's own functions has the line that called that function."""
    traceback, names = equation.source_info.traceback, equation.source_info.name_stack
    line = source_line(_compat.frames(traceback))
    if caller is None:
        return Origin(line, traceback, names, equation.ctx)
    names = (caller.name_stack or source_info_util.new_name_stack()) + names
    return Origin(line or caller.line, traceback if line else caller.traceback, names, equation.ctx)


def _check_size(jaxpr: Any) -> None:
    counts: dict[int, int] = {}

    def count(jaxpr: Any, depth: int) -> int:
        if depth > MAX_DEPTH:
            raise ValueError(f"The function nests calls and loops more than {MAX_DEPTH} deep.")
        if id(jaxpr) not in counts:
            inner = (count(called, depth + 1) for called in core.subjaxprs(jaxpr))
            counts[id(jaxpr)] = len(jaxpr.eqns) + sum(inner)
        return counts[id(jaxpr)]

    if (total := count(_compat.opened(jaxpr)[0], 0)) > MAX_OPERATIONS:
        raise ValueError(
            f"The function traces to {total:,} operations, and at most {MAX_OPERATIONS:,} can be "
            "planned. Write its longest Python loop as a lax.scan."
        )
