"""Each unstable name of JAX still does what the library needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Var, check_jaxpr, jaxpr_as_fun

from snugfit import _compat_calls
from snugfit._xla._serialize import deserialize, serialize
from tests.snugfit.functions import assert_close


def test_the_trace_context_follows_the_settings():
    plain = _compat_calls.trace_context()
    with jax.default_matmul_precision("highest"):
        assert hash(_compat_calls.trace_context()) != hash(plain)
    assert _compat_calls.trace_context() == plain


def test_tracing_is_noticed_even_without_a_tracer():
    assert not _compat_calls.is_tracing()
    assert jax.jit(_compat_calls.is_tracing)()


def test_it_knows_whether_constants_are_arguments():
    table = np.arange(1024, dtype=np.float32)
    compiled = jax.jit(lambda x: x * table).lower(1.0).compile()
    counted = compiled.memory_analysis().argument_size_in_bytes > table.nbytes
    assert _compat_calls.passes_constants(compiled) == counted


def test_a_nested_jit_can_be_given_another_operand():
    table = jnp.arange(3.0)
    outer = jax.make_jaxpr(jax.jit(lambda x: x * table))(jnp.ones(3))
    (call,) = outer.eqns
    inner = call.params["jaxpr"]
    inputs = [*inner.jaxpr.invars, *inner.jaxpr.constvars]
    body = _compat_calls.rebuilt(inner, constants={}, inputs=inputs)
    extra = Var(jax.typeof(table))
    equations = [_compat_calls.with_more_operands(call, body, [extra])]
    new = _compat_calls.rebuilt(outer, inputs=[*outer.jaxpr.invars, extra], equations=equations)
    check_jaxpr(new.jaxpr)
    assert jaxpr_as_fun(new)(jnp.ones(3), 2 * table)[0].tolist() == [0, 2, 4]


def test_a_setting_follows_its_with_block():
    assert not _compat_calls.setting("enable_x64")
    with jax.enable_x64(True):
        assert _compat_calls.setting("enable_x64")


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
@pytest.mark.parametrize("on_mesh", [False, True])
def test_a_loaded_executable_gives_arrays_of_the_very_same_types(generator, on_mesh):
    device, table = jax.devices()[0], jnp.arange(64.0)
    named = jax.NamedSharding(jax.sharding.Mesh(np.array([device]), "a"), jax.P())
    arrays = jnp.ones(64, jnp.bfloat16), jax.random.key(0, impl=generator)
    arrays = jax.device_put(arrays, named if on_mesh else None)
    f = jax.jit(lambda x, key, y: [x * table + np.ones(64), jax.random.split(key), 2 * y])
    compiled = f.lower(*arrays, 1.0).compile()
    assert_close(deserialize(serialize(compiled), [device])(*arrays, 1.0), f(*arrays, 1.0))


def test_a_type_says_whether_it_lies_on_the_host():
    traced = jax.make_jaxpr(lambda x: (x, jax.device_put(x, jax.memory.Space.Host)))(1.0)
    assert [*map(_compat_calls.lies_on_host, traced.out_avals)] == [False, True]
