"""A digest of a jaxpr, which spares planning the time that lowering takes.

It is given only for JAX's own primitives with plain parameters. What another library's primitive
or a callback computes can change while its jaxpr stays the same.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from typing import Any

from jax.extend.core import Literal

from snugfit._compat import opened
from snugfit._constants import content_digest
from snugfit._passes._chunking._splits import RULES

_PRIMITIVES = RULES.keys() | set(
    """closed_call cond custom_jvp_call custom_vjp_call empty empty2 jit random_bits random_fold_in
    random_seed random_split random_unwrap random_wrap remat2 scan while""".split()  # noqa: SIM905
)
_UNUSED = frozenset(("bwd", "fwd_jaxpr_thunk", "impl", "jvp_jaxpr_fun", "out_trees", "policy"))
"""Rules for derivatives, which are not taken any more, and a generator, which its keys name."""
_OPAQUE = re.compile(r" at 0x|Wrapped function|\.\.\.|key<(?!fry>)")
"""Texts that do not say all there is to know of a value."""


class _OpaqueError(Exception):
    pass


def trace_digest(jaxpr: Any) -> str | None:
    """Jaxprs with the same digest compute the same."""
    try:
        return _digest(jaxpr, {}, functools.cache(repr))
    except (_OpaqueError, RecursionError):
        return None


def _digest(closed: Any, known: dict[int, str], text_of: Callable[[Any], str]) -> str:
    if id(closed) in known:
        return known[id(closed)]
    jaxpr, constants = opened(closed)
    numbers: dict[Any, int] = {}

    def made(variables: Any) -> list[Any]:
        numbers.update((variable, len(numbers)) for variable in variables)
        return [text_of(variable.aval) for variable in variables]

    def read(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return text_of(atom.aval), content_digest([atom.val])
        return numbers[atom]

    def setting(value: Any) -> Any:
        if isinstance(value, tuple) and any(hasattr(item, "eqns") for item in value):
            return [*map(setting, value)]
        return _digest(value, known, text_of) if hasattr(value, "eqns") else value

    lines: list[Any] = [made(jaxpr.constvars), content_digest(constants), made(jaxpr.invars)]
    for step in jaxpr.eqns:
        if step.primitive.name not in _PRIMITIVES:
            raise _OpaqueError
        params = {key: setting(x) for key, x in step.params.items() if key not in _UNUSED}
        inputs = [*map(read, step.invars)]
        lines.append((step.primitive.name, params, text_of(step.ctx), inputs, made(step.outvars)))
    if _OPAQUE.search(text := repr([lines, [*map(read, jaxpr.outvars)]])):
        raise _OpaqueError
    known[id(closed)] = hashlib.sha256(text.encode()).hexdigest()
    return known[id(closed)]
