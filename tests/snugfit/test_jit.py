"""`snugfit.jit` takes what `jax.jit` takes, and gives what it gives."""

import inspect
import time
import timeit

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

import snugfit
from tests.snugfit.functions import MIB, assert_close, pairwise, points, shape


def test_it_has_every_keyword_of_jax_jit():
    assert set(inspect.signature(jax.jit).parameters) <= set(
        inspect.signature(snugfit.jit).parameters
    )


def test_every_kind_of_leaf_passes_in_and_out():
    def f(tree, key, *, scale, nothing=None):
        noise = jax.random.normal(key, (3,))
        return {"sum": tree["a"] + tree["b"][0] * noise, "weak": scale * 2, "none": nothing}, (
            jax.random.split(key),
            tree["b"][1:],
            1,
        )

    tree = {"a": np.arange(3.0), "b": [jnp.ones(3, jnp.bfloat16), True, np.int16(2), 3]}
    arguments = tree, jax.random.key(0)
    assert_close(snugfit.jit(f)(*arguments, scale=0.5), jax.jit(f)(*arguments, scale=0.5))


def test_a_function_may_have_no_arguments_or_no_results():
    assert snugfit.jit(lambda: jnp.arange(3).sum())() == 3
    assert snugfit.jit(lambda x: None)(1.0) is None


def test_the_gradient_of_an_integer_passes_out():
    f = jax.grad(lambda i, x: i * x, argnums=(0, 1), allow_int=True)
    assert [(g.dtype, g.shape) for g in snugfit.jit(f)(2, 1.0)] == [
        (jax.dtypes.float0, ()),
        (jnp.float32, ()),
    ]


def test_debug_nans_raises():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match=r"log gave .* nan"):
        snugfit.jit(jnp.log)(-1.0)


def test_it_decorates_functions_and_methods():
    class Scaler:
        factor = 3

        @snugfit.jit(memory_limit="1GiB", static_argnums=0)
        def scale(self, x):
            """Scales."""
            return self.factor * x

    assert Scaler().scale(2.0) == 6
    assert Scaler().scale.report(2.0).limit_bytes == 1024 * MIB
    assert (Scaler.scale.__name__, Scaler.scale.__doc__) == ("scale", "Scales.")


def test_it_traces_once_for_each_signature():
    traces = []

    @snugfit.jit(static_argnames="power")
    def f(x, power):
        traces.append(None)
        return x**power

    committed = jax.device_put(jnp.ones(2), jax.devices()[0])
    f.report(shape(2), 2)
    for x in (jnp.ones(2), np.zeros(2), np.ones(2, np.float32)):
        assert not f(x, 2).committed
    assert len(traces) == 1
    assert f(committed, 2).committed
    assert f(jnp.arange(2), power=2).dtype == jnp.int32
    assert f(jnp.arange(2), power=2.0).dtype == jnp.float32
    assert f(1.0, 2).weak_type
    assert not f(np.float32(1), 2).weak_type
    assert len(traces) == 6


def test_the_signature_follows_jaxs_contexts():
    f, x = snugfit.jit(lambda x: x @ x), np.ones((8, 8))
    assert f(x).dtype == jnp.float32
    with jax.enable_x64(True):
        assert f(x).dtype == jnp.float64
        report = f.report(x)
    # It is compiled after the block. A barrier takes a few bytes.
    assert report.unplanned_peak_bytes == pytest.approx(report.peak_bytes, abs=64)
    assert "HIGHEST" not in f.lower(x).as_text()
    with jax.default_matmul_precision("highest"):
        assert "HIGHEST" in f.lower(x).as_text()


@pytest.mark.parametrize(
    "keywords", [{"donate_argnums": 2}, {"donate_argnums": (-2,)}, {"donate_argnames": "b"}]
)
def test_only_the_named_argument_is_donated(keywords):
    f = snugfit.jit(lambda n, a, b, c: (a + n, b + n, c + n), static_argnums=0, **keywords)
    arrays = [jnp.zeros(4) for _ in range(3)]
    assert f(1, *arrays)[1].sum() == 4
    assert [array.is_deleted() for array in arrays] == [False, True, False]


def test_each_result_overwrites_the_argument_that_it_updates():
    @jax.jit
    def step(weights, momentum, gradient):
        momentum = 0.9 * momentum + gradient + 0.1 * weights
        return gradient.sum() + gradient, momentum, weights - momentum

    arrays = [jnp.full(256, float(i)) for i in range(3)]
    expected = step(*arrays)
    jitted = snugfit.jit(step, donate_argnums=(0, 1))
    arrays = [array + 0 for array in arrays]
    addresses = [array.unsafe_buffer_pointer() for array in arrays]
    results = jitted(*arrays)
    assert_close(results, expected)
    assert [results[i].unsafe_buffer_pointer() for i in (2, 1)] == addresses[:2]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: jax.jit(lambda x: jax.jit(f)(x))])
def test_closed_over_and_unused_arrays_are_counted(wrap):
    table = np.arange(MIB, dtype=np.float32)
    lookup = wrap(lambda i: jnp.asarray(table)[i])
    f = snugfit.jit(lambda i, unused: lookup(i) + lookup(i + 1))
    assert f(3, jnp.zeros(MIB // 2)) == 7
    report = f.report(3, shape(MIB // 2))
    assert report.parts["arguments"] // MIB == 6
    assert report.parts["code"] < MIB
    assert [advice.saved_bytes for advice in report.advice] == [2 * MIB]


def test_a_constant_that_stays_in_the_program_is_counted():
    table = np.arange(MIB, dtype=np.float32)
    lookup = jax.jit(lambda i: jnp.asarray(table)[i])
    parts = snugfit.jit(lambda i: jax.lax.map(lookup, i)).report(np.arange(3)).parts
    assert (parts["arguments"] + parts["code"]) // MIB == 4


def test_a_closed_over_array_may_also_be_donated():
    first = jnp.ones(MIB // 8)
    f = snugfit.jit(lambda x: x + first, donate_argnums=0)
    assert f(f(first))[0] == 3


def test_effects_and_callbacks_run_once_a_call(compilations):
    for offset in (1, 2):
        seen = []

        def f(x, offset=offset, seen=seen):
            jax.debug.callback(lambda value: seen.append(float(value)), x, ordered=True)
            return jax.pure_callback(lambda value: value + np.float32(offset), shape(), x)

        jitted = snugfit.jit(f)
        assert (jitted(1.0), jitted(5.0)) == (1 + offset, 5 + offset)
        jax.effects_barrier()
        assert seen == [1, 5]


def test_shardings_and_devices_commit_the_results():
    device = jax.devices()[0]
    named = NamedSharding(Mesh(np.array([device]), "a"), PartitionSpec("a"))
    for keywords in (
        {"in_shardings": [{"x": named}]},
        {"out_shardings": make_single_device_sharding(device)},
        {"device": device},
        {"backend": "cpu"},
    ):
        result = snugfit.jit(lambda tree: tree["x"] + 1, **keywords)({"x": np.zeros(2)})
        assert result.committed
        assert result.sum() == 2
    assert snugfit.jit(jnp.sin, out_shardings=named)(np.zeros(2)).sharding == named
    with jax.set_mesh(named.mesh):
        assert snugfit.jit(jnp.cos, in_shardings=PartitionSpec("a"))(np.zeros(2)).sum() == 2


def test_compiler_options_reach_the_compiler():
    with pytest.raises(Exception, match="xla_no_such_option") as raised:
        snugfit.jit(jnp.sin, compiler_options={"xla_no_such_option": 1})(1.0)
    assert "fault in snugfit" not in str(raised.value)


def test_lowering_gives_the_planned_program():
    def f(x, factor):
        return {"total": pairwise(x) * factor}

    x = points()
    loose = snugfit.jit(f, static_argnums=1).report(x, 2)
    jitted = snugfit.jit(f, static_argnums=1, memory_limit=loose.fixed_bytes + 4 * MIB)
    lowered = jitted.lower(shape(*x.shape), 2)
    assert "stablehlo.while" in lowered.as_text()
    compiled = lowered.compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 4 * MIB
    assert_close(compiled(x), jax.jit(f, static_argnums=1)(x, 2))
    with pytest.raises(ValueError, match="leave the static ones out"):
        compiled(x, 2)


@pytest.mark.parametrize("outer", [jax.grad, jax.jit, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_it_must_be_outermost(outer):
    f = snugfit.jit(jnp.sin)
    f(jnp.float32(1))
    with pytest.raises(ValueError, match=r"Put snugfit\.jit outermost"):
        outer(f)(jnp.float32(1))


def test_disable_jit_runs_the_function_itself():
    with jax.disable_jit():
        assert (
            snugfit.jit(lambda x: "positive" if x > 0 else "negative")(jnp.ones(())) == "positive"
        )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"memory_limit": "lots"}, "memory_limit.*'lots'"),
        ({"memory_limit": -1}, "memory_limit"),
        ({"memory_limit": 8}, "Did you mean 8GiB"),
        ({"memory_limit": float("nan")}, "memory_limit"),
        ({"devices": 0}, "devices must be"),
        ({"devices": 0}, "devices"),
        ({"earlier": "{}"}, "earlier must be a Plan"),
        ({"donate_argnums": 2}, "donate_argnums=2 is out of range"),
        ({"donate_argnums": "x"}, "donate_argnums must be"),
        ({"static_argnames": "z"}, "static_argnames has 'z'"),
        ({"static_argnums": 1, "donate_argnames": "y"}, "y cannot be both"),
        ({"compiler_options": "fast"}, "compiler_options"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_a_wrong_keyword_is_named_at_once(keywords, message):
    with pytest.raises(ValueError, match=message):
        snugfit.jit(lambda x, y: x, **keywords)


@pytest.mark.parametrize(
    ("keywords", "make", "message"),
    [
        ({}, lambda: {"mode": "train"}, r"y\['mode'\] is a str"),
        ({}, lambda: jax.new_ref(jnp.ones(2)), "argument y is a Ref"),
        ({}, shape, "argument y is only a shape"),
        ({"backend": "abacus"}, float, "backend='abacus'"),
        ({"static_argnums": 1}, list, "y must be hashable"),
        ({"in_shardings": (None,)}, float, "in_shardings does not match"),
        ({"out_shardings": "cpu"}, float, "out_shardings must hold shardings"),
    ],
)
def test_a_wrong_argument_is_named(keywords, make, message):
    with pytest.raises(ValueError, match=message):
        snugfit.jit(lambda x, y: x, **keywords)(1.0, make())


def test_a_call_adds_under_200_microseconds_for_a_hundred_arrays():
    def f(tree):
        return {name: array + 1 for name, array in tree.items()}

    def seconds(jitted):
        def call():
            return jitted(tree)["0"].block_until_ready()

        return timeit.timeit(call, number=20, timer=time.process_time) / 20

    tree = {str(i): jnp.zeros(4) for i in range(100)}
    ours, theirs = snugfit.jit(f), jax.jit(f)
    times = [(seconds(ours), seconds(theirs)) for _ in range(20)]
    assert min(t for t, _ in times) - min(t for _, t in times) < 200e-6
