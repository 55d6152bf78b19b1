"""Each unstable name of JAX that the graph rests on still means what we take it to mean."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from snugfit import _compat
from snugfit._graph._evaluate import evaluate
from snugfit._graph._jaxpr import graph_of
from tests.snugfit.passes.support import assert_agree, normal


def equations(function, *args):
    return jax.make_jaxpr(function)(*args).eqns


def with_custom_jvp(function):
    custom = jax.custom_jvp(function)
    custom.defjvps(lambda tangent, result, x: tangent)
    return custom


def with_custom_vjp(function):
    custom = jax.custom_vjp(function)
    custom.defvjp(lambda x: (function(x), None), lambda _, cotangent: (cotangent,))
    return custom


def with_custom_vmap(function):
    custom = jax.custom_batching.custom_vmap(function)
    custom.def_vmap(lambda size, batched, x: (function(x), True))
    return custom


def solved(function):
    return lambda x: lax.custom_linear_solve(lambda y: y / x, x, lambda _, y: function(y) * x)


@pytest.mark.parametrize(
    "wrap", [jax.jit, jax.checkpoint, with_custom_jvp, with_custom_vjp, with_custom_vmap, solved]
)
def test_a_call_is_inlined(wrap):
    function, x = wrap(lambda x: lax.sin(x)), normal(3)
    graph = graph_of(jax.make_jaxpr(function)(x))
    assert "sin" in [op.name for op in graph.ops]
    assert_agree(evaluate(graph, [x]), function(x))


@pytest.mark.parametrize("guarded", [True, False])
def test_the_backward_half_of_a_checkpoint_is_recognised(guarded):
    gradient = jax.grad(jax.checkpoint(lambda x: jnp.sin(jnp.sin(x)), prevent_cse=guarded))
    assert sum(map(_compat.is_checkpoint, equations(gradient, 1.0))) == guarded


def test_a_scans_operands_are_counted():
    def function(constant, carry, xs):
        return lax.scan(lambda c, x: ((c[1], c[0] * constant + x), x), (carry, carry), xs)

    (scan,) = equations(function, *normal(2), normal(3))
    assert _compat.scan_counts(scan) == (1, 2)


def test_frames_start_at_the_line_that_traced():
    (equation,) = equations(lambda x: lax.sin(x), 1.0)
    lines = [
        line for file, line in _compat.frames(equation.source_info.traceback) if file == __file__
    ]
    assert lines[0] == test_frames_start_at_the_line_that_traced.__code__.co_firstlineno + 1


def test_random_bits_are_the_hash_of_their_place():
    key = jax.random.key(7)
    words = [jnp.full(5, word) for word in jax.random.key_data(key)]
    first, second = _compat.threefry(*words, jnp.zeros(5, np.uint32), lax.iota(np.uint32, 5))
    np.testing.assert_array_equal(first ^ second, jax.random.bits(key, (5,)))
    assert _compat.has_counted_bits(key.dtype)
    assert not _compat.has_counted_bits(jax.random.key(7, impl="rbg").dtype)


@pytest.mark.parametrize("weak", [True, False])
def test_a_weak_type_can_be_given_and_taken(weak):
    function = jax.jit(lambda x: _compat.with_weak_type(x, weak))
    assert [function(x).weak_type for x in (1.0, np.float32(1))] == [weak] * 2


def test_the_names_inside_a_shard_map():
    def body(whole, rows):
        return jax.lax.psum(whole * rows, "devices")

    mesh, specs = jax.sharding.Mesh(jax.devices()[:2], "devices"), (jax.P(), jax.P("devices"))
    mapped = jax.shard_map(body, mesh=mesh, in_specs=specs, out_specs=jax.P())
    (outer,) = jax.make_jaxpr(mapped)(jax.numpy.ones(2), jax.numpy.ones(4)).eqns
    mark, _, total = _compat.opened(outer.params["jaxpr"])[0].eqns
    assert mark.primitive.name in _compat.VARIANCE_MARKS
    assert total.primitive.name in _compat.UNCHECKED_COLLECTIVES
    assert not _compat.has_effects(total)
    assert _compat.has_effects(jax.make_jaxpr(lambda: jax.debug.print("x"))().eqns[0])


def test_the_primitives_that_only_place_an_array():
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:2], "devices"), jax.P("devices"))

    def set_by(place, where):
        (equation,) = jax.make_jaxpr(lambda x: place(x, where))(jax.numpy.ones(4)).eqns
        return _compat.shardings_set_by(equation.primitive.name, equation.params)

    for place in (jax.lax.with_sharding_constraint, jax.device_put):
        assert [sharding.spec for sharding in set_by(place, rows)] == [rows.spec]
    assert set_by(jax.device_put, jax.memory.Space.Host) is None
