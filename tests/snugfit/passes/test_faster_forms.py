"""The passes that save only time give `jax.jit`'s results, and do remove what is slow."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from snugfit._cpu._matmul import Product
from snugfit._search._recipe import UNPLANNED
from snugfit._xla._analysis import _hides_buffers
from tests.snugfit.passes.support import CHUNKED, candidates_of, compiled, forced, normal


def operations(candidate, name):
    return [op for op in candidate._fused.walk() if op.name == name]


class TestOneHots:
    @settings(max_examples=8)
    @given(
        st.integers(0, 2),
        st.sampled_from(["fill", "clip"]),
        st.sampled_from([np.int8, np.int32, np.uint32]),
        st.sampled_from([UNPLANNED, CHUNKED]),
    )
    def test_along_any_axis_with_indices_outside_it(self, axis, mode, dtype, recipe):
        def loss(x, labels):
            return jnp.nansum(jnp.sin(jnp.take_along_axis(x * x, labels, axis, mode=mode)))

        x = normal(6, 5, 7)
        shape = [1 if place == axis else length for place, length in enumerate(x.shape)]
        labels = np.random.default_rng(axis).integers(-9, 9, shape).astype(dtype)
        assert not operations(forced(recipe, jax.grad(loss), x, labels), "scatter-add")

    @pytest.mark.parametrize(
        ("pick", "scatters"),
        [
            (lambda x, labels: x[jnp.arange(6), labels], 0),
            (lambda x, labels: x[labels, jnp.arange(6)], 0),
            (lambda x, labels: x[jnp.arange(6), jnp.arange(6)], 0),
            (lambda x, labels: x[jnp.arange(4), labels[:4]], 1),
            (lambda x, labels: x[jnp.arange(6)[::-1], labels], 1),
            (lambda x, labels: x[labels, labels], 1),
            (lambda x, labels: x[labels], 1),
            (lambda x, labels: jnp.take_along_axis(x, jnp.stack([labels] * 2, 1), 1), 1),
        ],
    )
    def test_only_one_write_to_each_row_counts(self, pick, scatters):
        gradient = jax.grad(lambda x, labels: jnp.sin(pick(x, labels)).sum())
        candidate = forced(UNPLANNED, gradient, normal(6, 6), np.array([1, 1, -2, 0, 5, 1]))
        assert len(operations(candidate, "scatter-add")) == scatters


class TestTurning:
    @pytest.mark.parametrize("recipe", [UNPLANNED, CHUNKED])
    def test_a_symmetric_loss_computes_nothing_transposed(self, recipe):
        def loss(a, b):
            scores = a @ b.T
            entropy = optax.softmax_cross_entropy_with_integer_labels
            return entropy(scores, jnp.arange(24)).sum() + entropy(scores.T, jnp.arange(20)).sum()

        gradient = jax.grad(loss, (0, 1))
        candidate = forced(recipe, gradient, normal(24, 3), normal(20, 3))
        turned = {op.outputs[0] for op in operations(candidate, "transpose")}
        readers = (op for op in candidate._fused.walk() if not turned.isdisjoint(op.inputs))
        assert {op.name for op in readers if op.inputs[0].size > 24} <= {"gather"}

    @settings(max_examples=10)
    @given(st.permutations(range(3)), st.sets(st.integers(0, 2), min_size=1), st.booleans())
    def test_any_order_and_any_total(self, order, axes, is_returned):
        def function(x):
            y = x.transpose(order)
            y = jnp.exp(y - y.max(tuple(axes), keepdims=True))
            y += lax.broadcasted_iota(y.dtype, y.shape, 0) * jnp.broadcast_to(
                y.sum(1)[:, None], y.shape
            )
            return y.min(tuple(axes)), y.transpose(1, 2, 0), y if is_returned else 0

        forced(UNPLANNED, function, normal(3, 4, 5))


class TestMatmuls:
    @pytest.mark.parametrize(
        ("formula", "left", "right", "exchanges", "turns"),
        [
            ("km,kn->mn", (9, 3), (9, 512), False, True),
            ("km,nk->mn", (9, 3), (512, 9), True, False),
            ("km,kn->mn", (9, 512), (9, 3), True, False),
            ("bkm,bkn->bmn", (2, 9, 16), (2, 9, 3), True, False),
            ("bkm,bnk->bmn", (2, 9, 16), (2, 3, 9), True, False),
            ("km,kn->mn", (9, 8), (9, 8), False, False),
        ],
    )
    def test_each_form(self, formula, left, right, exchanges, turns):
        def function(a, b):
            return jnp.einsum(formula, a, b, precision=("default", "highest"))

        sizes = dict(zip(formula.replace(",", ""), left + right, strict=False))
        first = True, formula.split(",")[1].lstrip("b")[0] == "k"
        product = Product(sizes.get("b", 1), sizes["m"], sizes["k"], sizes["n"], first)
        assert (product.exchanges, product.turns_left) == (exchanges, turns)
        forced(UNPLANNED, function, normal(*left), normal(*right))

    @settings(max_examples=6)
    @given(st.permutations("bmk"), st.permutations("bnlk"))
    def test_one_that_sums_nothing_becomes_a_product(self, left, right):
        sizes = {"b": 2, "m": 3, "n": 4, "l": 5, "k": 1}
        numbers = tuple(((left.index(axis),), (right.index(axis),)) for axis in "kb")
        operands = (normal(*map(sizes.get, axes)) for axes in (left, right))
        candidate = forced(UNPLANNED, lambda a, b: lax.dot_general(a, b, numbers), *operands)
        assert not operations(candidate, "dot_general")

    @pytest.mark.parametrize(
        ("formula", "rows", "depth", "dtype", "is_slight"),
        [
            ("bmk,bnk->bmn", 8, 32, np.float32, True),
            ("mbk,nkb->bmn", 2, 3, np.float32, True),
            ("bmk,bkn->bmn", 2, 3, np.float32, False),
            ("bmk,bnk->bmn", 9, 3, np.float32, False),
            ("bmk,bnk->bmn", 2, 33, np.float32, False),
            ("bmk,bnk->bmn", 2, 3, np.int32, False),
        ],
    )
    def test_slight_ones_are_sums_of_products(self, formula, rows, depth, dtype, is_slight):
        sizes = {"b": 64, "m": rows, "k": depth, "n": 50}
        sides = formula.partition("-")[0].split(",")
        args = [(4 * normal(*map(sizes.get, side))).astype(dtype) for side in sides]
        numbers = tuple(tuple((side.index(axis),) for side in sides) for axis in "kb")
        candidate = forced(UNPLANNED, lambda a, b: lax.dot_general(a, b, numbers), *args)
        assert ("dot_general" not in str(jax.make_jaxpr(candidate.run)(*args))) == is_slight
        products_bytes = 4 * np.prod([*sizes.values()])
        assert compiled(candidate, *args).memory_analysis().temp_size_in_bytes < products_bytes

    @pytest.mark.parametrize("wrap", [lambda f: f, jax.vmap])
    def test_those_in_a_while_stay_out_of_its_reductions(self, wrap):
        def attend(x):
            def again(carry):
                return carry[0] + 1, jax.nn.softmax(carry[1] @ x.mT) @ x

            return lax.while_loop(lambda carry: carry[0] < 2 + x[..., 0, 0].sum(), again, (0, x))

        x = normal(2, 128, 64) / 8
        assert not _hides_buffers(compiled(forced(UNPLANNED, wrap(attend), x), x).as_text())


@pytest.mark.parametrize(("length", "is_short"), [(2, True), (32, True), (33, False)])
def test_short_rows_are_summed_by_xlas_own_loop(length, is_short):
    x = normal(2**16, length)
    x[0, 0], x[1, 0] = np.inf, np.nan
    candidate = forced(UNPLANNED, lambda x: (x * x).sum(-1), x)
    assert ("reduce_precision" in str(jax.make_jaxpr(candidate.run)(x))) == is_short


@pytest.mark.parametrize(
    ("shape", "weights", "axes", "in_parts"),
    [
        ((1024, 4, 16), (1024, 4, 1), 0, True),
        ((3, 1029, 32), (1029, 1), (0, 1), True),
        ((4099, 9, 2), (4099, 9, 1), 1, True),
        ((5, 4099, 3, 4), (4099, 3, 1), (0, 2), True),
        ((1024, 4, 33), (1024, 4, 1), 0, False),
        ((1024, 4, 16), (16,), 0, False),
        ((1024, 4, 16), (), 0, False),
    ],
)
@pytest.mark.parametrize("spread", [lambda w, shape: w, jnp.broadcast_to])
def test_weighted_short_rows_are_added_in_parts(shape, weights, axes, in_parts, spread):
    x, w = normal(*shape), np.asarray(normal(*weights))
    x.flat[0], x.flat[-1] = np.inf, np.nan
    candidate = forced(UNPLANNED, lambda x, w: (spread(w, shape) * x).sum(axes), x, w)
    assert ("split" in str(jax.make_jaxpr(candidate.run)(x, w))) == in_parts


@settings(max_examples=25)
@given(st.permutations([1, 1, 2, 3, 16, 1025]), st.sets(st.integers(0, 5), max_size=3))
def test_no_sum_is_left_in_a_form_that_ynnpack_is_slow_at(shape, axes):
    x = normal(*shape)
    candidate = forced(UNPLANNED, lambda x, y: (x * y).sum(tuple(axes)), x, x + 1)
    for step in jax.make_jaxpr(candidate.run)(x, x).eqns:
        if step.primitive.name == "reduce_sum" and axes:
            (operand,), (total,) = step.invars, step.outvars
            assert 1 not in total.aval.shape
            assert 5 in axes or operand.aval.size > 8 * total.aval.size


@pytest.mark.parametrize("length", [2, 12, 23])
def test_a_scan_repeats_fewer_matmuls_the_more_it_may_keep(length):
    def loss(w, xs):
        def cell(state, x):
            state = jnp.sin(jnp.tanh(state @ w[0] + x) @ w[1])
            return state, state.sum()

        return lax.scan(cell, xs[0], xs)[1].sum()

    args = normal(2, 256, 256) / 16, normal(length, 4, 256)
    result_bytes = args[1].nbytes
    recipe = dataclasses.replace(CHUNKED, large_bytes=result_bytes // length * 2, room_bytes=2**30)
    candidates, counts = candidates_of(jax.grad(loss), *args), []
    for kept in range(3):
        recipe = dataclasses.replace(recipe, kept_bytes=kept * result_bytes)
        counts.append(len(operations(candidates.get(recipe), "dot_general")))
        if kept:
            levers = forced(recipe, jax.grad(loss), *args).levers
            assert any(f"the results of {kept} matmul" in lever.detail for lever in levers)
    assert counts[0] > counts[1] > counts[2]
