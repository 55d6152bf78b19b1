"""What rewriting must not disturb: random draws, ties, effects, types, and the plan itself."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import snugfit
from snugfit._graph import _jaxpr
from snugfit._passes._random import flat_index
from snugfit._search._recipe import UNPLANNED
from tests.snugfit.passes.programs import program
from tests.snugfit.passes.support import (
    CHUNKED,
    RECOMPUTED,
    TIGHTEST,
    assert_agree,
    candidates_of,
    forced,
    kinds,
    normal,
    run,
)


class TestRandomBits:
    @pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
    def test_every_chunk_has_the_bits_of_the_whole_draw(self, dtype):
        def draw(key):
            bits = jax.random.bits(key, (37, 5, 11), dtype)
            return lax.reduce_xor(bits, (1, 2)), bits.max((0, 1))

        with jax.enable_x64(dtype is np.uint64):
            assert "chunk" in kinds(forced(TIGHTEST, draw, jax.random.key(1)))

    @pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
    def test_each_example_may_have_a_key(self, make_key):
        def draw(keys):
            return jax.vmap(lambda key: jax.random.normal(key, (13, 7)).sum(0))(keys)

        assert "chunk" in kinds(forced(CHUNKED, draw, jax.random.split(make_key(1), 17)))

    def test_other_generators_are_drawn_whole(self):
        def draw(key):
            return jnp.sin(jax.random.uniform(key, (37, 11))).sum(1)

        forced(TIGHTEST, draw, jax.random.key(1, impl="rbg"))
        with jax.threefry_partitionable(False):
            forced(TIGHTEST, draw, jax.random.key(1))

    def test_the_counter_carries_into_its_high_word(self):
        shape = (70_001, 3, 50_021)
        corner = jax.jit(lambda: [words[-2:, :, -2:] for words in flat_index(shape, 0)])()
        high, low = (np.asarray(words, np.int64) for words in corner)
        places = np.ix_(*(range(n - part, n) for n, part in zip(shape, (2, 3, 2), strict=True)))
        np.testing.assert_array_equal(high * 2**32 + low, np.ravel_multi_index(places, shape))


class TestTies:
    @staticmethod
    def noisy(candidate):
        """Its function, in which every copy of a matmul is rounded in a way of its own."""

        def rounded(noise, *operands, **params):
            return lax.dot_general_p.bind(*operands, **params) * (1 + noise * 2**-22)

        matmuls = [op for op in candidate._fused.walk() if op.name == "dot_general"]
        for noise, op in enumerate(matmuls):
            op.function = functools.partial(rounded, noise)
        return candidate

    @pytest.mark.parametrize(
        "select",
        [
            lambda x: x.max(0).sum() + x.min(1).sum(),
            lambda x: x.max(),
            lambda x: jnp.maximum(x, jnp.sin(x)).sum(0) @ jnp.tanh(x).sum(1),
            lambda x: jnp.where(x >= lax.top_k(x, 3)[0][:, -1:], x, 0).sum(0) @ x.mean(1),
        ],
    )
    def test_a_value_that_is_rounded_otherwise_the_second_time_keeps_its_gradient(self, select):
        gradient = jax.value_and_grad(lambda a, b: jnp.sin(select(a @ b.T) / 99), (0, 1))
        args = normal(37, 3), normal(37, 3, seed=1)
        candidate = self.noisy(candidates_of(gradient, *args).get(CHUNKED))
        assert_agree(run(candidate, *args), jax.jit(gradient)(*args), 1e-3)

    def test_equal_maxima_share_the_gradient(self):
        gradient = jax.grad(lambda a, b: (a @ b.T).max(0).sum() + (a @ b.T).max(), (0, 1))
        args = np.round(normal(37, 3)), np.round(normal(41, 3))
        assert "chunk" in kinds(forced(TIGHTEST, gradient, *args))


@pytest.mark.parametrize("recipe", [UNPLANNED, RECOMPUTED, TIGHTEST])
def test_effects_happen_once_and_in_order(recipe):
    seen = []

    def note(name, x):
        jax.debug.callback(lambda _: seen.append(name), x.sum(), ordered=True)
        return x

    def loss(x):
        def step(x, _):
            return note("step", x + jnp.tanh(x @ x.T) @ x / 999), None

        y = note("first", jnp.tanh(x @ x.T))
        z = lax.scan(step, note("second", x), length=9)[0]
        return note("last", jnp.sin(y @ z)).sum()

    forced(recipe, jax.grad(loss), normal(37, 5), tolerance=1e-4)
    jax.effects_barrier()
    assert seen == ["first", "second", *["step"] * 9, "last"] * 2


def test_a_pure_callback_is_not_repeated():
    calls = []

    def noise(x):
        calls.append(x.shape)
        return np.sin(x)

    def loss(weights, x):
        x = jax.pure_callback(noise, jax.ShapeDtypeStruct(x.shape, x.dtype), x)
        return functools.reduce(lambda x, w: jnp.tanh(x @ w), weights, x).sum()

    args = [normal(8, 8, seed=seed) / 3 for seed in range(9)], normal(64, 8)
    assert "recompute" in kinds(forced(RECOMPUTED, jax.grad(loss), *args))
    assert calls == [(64, 8)] * 2


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 2e-2), ("float64", 1e-12)])
def test_other_precisions_keep_their_type(dtype, tolerance):
    gradient = jax.value_and_grad(lambda x: jnp.tanh(x @ x.T / 5).mean(0) @ x[:, 0])
    with jax.enable_x64(dtype == "float64"):
        x = jnp.asarray(normal(37, 5), dtype)
        assert "chunk" in kinds(forced(CHUNKED, gradient, x, tolerance=tolerance))


@pytest.mark.parametrize("seed", [1, 2, 6])
def test_a_recipe_gives_one_program_whatever_was_tried_before(seed):
    function, args = program(seed)
    texts = set()
    for recipes in ([TIGHTEST], [RECOMPUTED, CHUNKED, TIGHTEST]):
        candidates = candidates_of(function, *args)
        *_, candidate = map(candidates.get, recipes)
        texts.add(str(jax.make_jaxpr(candidate.run)(*jax.tree.leaves(args))))
    assert len(texts) == 1


def test_a_graph_past_the_stated_size_is_refused():
    function = jnp.sin
    for _ in range(18):  # Each level calls the one below twice, and is traced once.
        function = jax.jit(lambda x, inner=function: inner(inner(x)))
    with pytest.raises(ValueError, match=f"at most {_jaxpr.MAX_OPERATIONS:,}"):
        snugfit.jit(function, memory_limit="1GiB")(1.0)
