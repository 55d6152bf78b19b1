"""The unstable JAX names that tracing and calling a function need. Each has a test."""

from collections.abc import Hashable
from typing import Any

import jax
from jax._src import config, core, sharding_impls, xla_bridge
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var


def trace_context() -> Hashable:
    """Every setting that makes `jax.jit` trace again, such as x64 and the matmul precision."""
    return config.trace_context()


def is_tracing() -> bool:
    """Whether the caller runs under a transformation such as `grad`, `vmap` or `jit`."""
    return not core.trace_state_clean()


def has_started() -> bool:
    """Whether JAX has opened its devices, after which their number and memory are fixed."""
    return xla_bridge.backends_are_initialized()


def passes_constants(compiled: jax.stages.Compiled) -> bool:
    """Whether JAX hands the program its constants as arguments, as 0.12 does."""
    return bool(compiled._params.const_args)


def rebuilt(
    closed: ClosedJaxpr,
    *,
    constants: dict[Var, Any] | None = None,
    inputs: list[Var] | None = None,
    outputs: list[Any] | None = None,
    equations: list[JaxprEqn] | None = None,
) -> ClosedJaxpr:
    """A jaxpr with some of its parts replaced."""
    old = closed.jaxpr
    if constants is None:
        constants = dict(zip(old.constvars, closed.consts, strict=True))
    new = Jaxpr(
        list(constants),
        old.invars if inputs is None else inputs,
        old.outvars if outputs is None else outputs,
        old.eqns if equations is None else equations,
        old.effects,
        old.debug_info.with_unknown_names(),
    )
    return ClosedJaxpr(new, list(constants.values()))


def with_more_operands(call: JaxprEqn, body: ClosedJaxpr, operands: list[Var]) -> JaxprEqn:
    """A `jit` equation whose new body takes `operands` after the old ones."""
    defaults = {
        "in_shardings": sharding_impls.UNSPECIFIED,
        "in_layouts": None,
        "donated_invars": False,
    }
    longer = {key: (*call.params[key], *[value] * len(operands)) for key, value in defaults.items()}
    params = call.params | longer | {"jaxpr": body}
    return call.replace(invars=[*call.invars, *operands], params=params)
