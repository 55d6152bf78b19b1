"""The unstable JAX names that tracing and calling a function need. Each has a test."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import config, core, xla_bridge
from jax._src.api_util import InternalFloatingPointError as InternalFloatingPointError
from jax._src.named_sharding import UNSPECIFIED
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var


def trace_context() -> Hashable:
    """Every setting that makes `jax.jit` trace again, such as x64 and the matmul precision."""
    return config.trace_context()


def setting(name: str) -> Any:
    """One of JAX's settings, as any `with` block around the caller has left it."""
    return getattr(jax.config, f"jax_{name}")


def is_tracing() -> bool:
    """Whether the caller runs under a transformation such as `grad`, `vmap` or `jit`."""
    return not core.trace_state_clean()


def has_started() -> bool:
    """Whether JAX has opened its devices, after which their number and memory are fixed."""
    return xla_bridge.backends_are_initialized()


def lies_on_host(aval: Any) -> bool:
    return getattr(aval, "memory_space", None) == jax.memory.Space.Host


def passes_constants(compiled: jax.stages.Compiled) -> bool:
    """Whether JAX hands the program its constants as arguments, as 0.12 does."""
    return bool(compiled._params.const_args)


def unloaded(compiled: jax.stages.Compiled) -> tuple[Any, ...]:
    """The arguments for `loaded`, if the executable takes flat arrays and returns a list."""
    executable: Any = compiled._executable
    given = compiled._params.const_args
    constants = [np.asarray(value) if isinstance(value, np.ndarray) else value for value in given]
    return executable._unloaded_executable, constants, compiled.args_info


def loaded(executable: Any, constants: list[Any], args_info: Any) -> jax.stages.Compiled:
    out_tree = jax.tree.structure([0] * len(executable.output_avals))
    return jax.stages.Compiled(executable.load(), constants, args_info, out_tree)


def generator_name(dtype: Any) -> str | None:
    """For the type of a random key, the name that `jax.random.key_dtype` takes."""
    return dtype._impl.name if jnp.issubdtype(dtype, jax.dtypes.prng_key) else None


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
        "in_shardings": UNSPECIFIED,
        "in_layouts": None,
        "donated_invars": False,
    }
    longer = {key: (*call.params[key], *[value] * len(operands)) for key, value in defaults.items()}
    params = call.params | longer | {"jaxpr": body}
    return call.replace(invars=[*call.invars, *operands], params=params)
