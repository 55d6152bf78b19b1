"""Each lever does what it says, saves memory, and leaves the results as they were."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from snugfit._passes._offload import offload_waiting
from snugfit._search._candidates import Candidate, Candidates
from snugfit._search._recipe import PLAIN, UNPLANNED, Recipe
from tests.snugfit.passes.support import (
    CHUNKED,
    NEVER,
    RECOMPUTED,
    TIGHTEST,
    assert_agree,
    candidates_of,
    compiled,
    forced,
    kinds,
    normal,
    run,
)

KIB = 1024
ROOMY = Recipe(large_bytes=32 * KIB, room_bytes=128 * KIB, budget_bytes=NEVER)


def temporary_bytes(candidate, *args):
    return compiled(candidate, *args).memory_analysis().temp_size_in_bytes


def saves(recipe, share, function, *args, tolerance=1e-5):
    """The candidate, which has the right results with at most that share of the temporaries."""
    candidates = candidates_of(function, *args)
    executable = compiled(candidates.get(recipe), *args)
    assert_agree(executable(*jax.tree.leaves(args)), jax.jit(function)(*args), tolerance)
    plain_bytes = temporary_bytes(candidates.get(PLAIN), *args)
    assert executable.memory_analysis().temp_size_in_bytes <= share * plain_bytes
    return candidates.get(recipe)


def traced(candidate, *args):
    return str(jax.make_jaxpr(candidate.run)(*jax.tree.leaves(args)))


def attention(q, k, v):
    return jnp.sin(jax.nn.softmax(q @ k.mT / 3) @ v).sum()


def layers(weights, x):
    for matrix in weights:
        x = jnp.tanh(jnp.sin(x @ matrix) @ matrix.T) / 2 + x / 2
    return (x**2).mean()


WEIGHTS = [normal(16, 16, seed=seed) / 4 for seed in range(16)]


class TestContraction:
    def test_a_summed_product_and_its_gradients_become_matmuls(self):
        def loss(q, k):
            return jnp.sin((q[:, None] * k[None] / 3).sum(-1)).sum()

        args = normal(31, 17), normal(29, 17)
        candidate = forced(UNPLANNED, jax.value_and_grad(loss, (0, 1)), *args)
        text = traced(candidate, *args)
        assert kinds(candidate) == {"contract"}
        assert "[31,29,17]" not in text
        assert text.count("dot_general") == 3
        assert text.count("precision=(Precision.HIGHEST") == 3

    @pytest.mark.parametrize(
        "function",
        [
            lambda a, b: (a[:, None] * b[None] * a[0]).sum(-1),
            lambda a, b: (a[:, None] * b[None]).sum((0, 2)),
            lambda a, b: (jnp.broadcast_to(a[:, None] * b[None], (3, 31, 29, 17))).sum((0, 3)),
            lambda a, b: (jnp.broadcast_to(a[:, None] * b[None], (3, 31, 29, 17))).sum(3),
            lambda a, b: (a[:, None] / (2 + b[None] ** 2)).sum(-1),
            lambda a, b: ((a[:, None] - b[None]) ** 2).sum(-1),
            lambda a, b: ((a > 0)[:, None] * (9 * b).astype(int)[None]).sum(-1),
        ],
    )
    def test_other_sums_keep_their_value(self, function):
        forced(UNPLANNED, function, normal(31, 17), normal(29, 17))


class TestChunking:
    def test_a_loss_and_its_gradient_share_one_loop(self):
        def loss(table, x, labels):
            return optax.softmax_cross_entropy_with_integer_labels(x @ table.T, labels).mean()

        args = normal(211, 8), normal(509, 8), np.arange(509) % 211
        candidate = saves(ROOMY, 0.25, jax.value_and_grad(loss, (0, 1)), *args)
        (lever,) = (lever for lever in candidate.levers if lever.kind == "chunk")
        assert (lever.shape, lever.count) == ("f32[509,211]", 1)
        assert "test_levers.py:" in lever.source

    def test_attention_never_holds_its_scores(self):
        args = [normal(3, 251, 4, seed=seed) for seed in range(3)]
        saves(ROOMY, 0.15, jax.value_and_grad(attention, (0, 1, 2)), *args)

    def test_a_loss_over_rows_and_columns_takes_several_passes(self):
        def loss(a, b):
            logits, labels = a @ b.T, jnp.arange(len(a))
            entropy = optax.softmax_cross_entropy_with_integer_labels
            return entropy(logits, labels).mean() + entropy(logits.T, labels).mean()

        saves(ROOMY, 0.15, jax.value_and_grad(loss, (0, 1)), normal(499, 4), normal(499, 4, seed=1))

    def test_loops_nest_where_one_axis_is_too_short(self):
        def nearest(x):
            return jnp.sort(x @ x.mT)[..., -2].sum()

        def cube(a):
            return jnp.tanh(
                jnp.sin(a[:, None, None, None] * a[:, None, None] + a[:, None]) @ a[None]
            ).sum()

        saves(ROOMY, 0.1, nearest, normal(2, 499, 4))
        candidate = forced(TIGHTEST, cube, normal(19), tolerance=1e-4)
        assert len(candidate.levers) > 1

    @pytest.mark.parametrize(
        "opaque",
        [
            lambda x: lax.while_loop(lambda x: x.max() < 50, lambda x: 2 * x, x),
            lambda x: lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x),
            lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
            lambda x: lax.reduce(x[None], 0.0, lambda a, b: b + a + 0 * a, [0]),
        ],
    )
    def test_an_operation_with_no_rule_ends_the_region(self, opaque):
        def function(x):
            y = opaque(jnp.tanh(x @ x.T) @ x)
            return jnp.tanh(y @ y.T).sum(0)

        assert "chunk" in kinds(forced(TIGHTEST, function, normal(37, 5), tolerance=1e-4))

    def test_an_empty_array_passes_through(self):
        forced(
            TIGHTEST, lambda x, y: (jnp.tanh(x @ x.T) @ y, y.sum(1)), normal(37, 5), normal(37, 0)
        )


class TestRecomputation:
    def test_a_deep_chain_keeps_a_few_layers(self):
        candidate = saves(RECOMPUTED, 0.5, jax.value_and_grad(layers), WEIGHTS, normal(512, 16))
        assert "recompute" in kinds(candidate)

    def test_more_room_means_less_time(self):
        candidates = candidates_of(jax.grad(layers), WEIGHTS, normal(512, 16))
        whole = candidates.get(dataclasses.replace(RECOMPUTED, budget_bytes=NEVER))
        budgets = [int(share * whole.temporary_bytes) for share in (0.4, 0.6, 0.8)]
        plans = [candidates.get(dataclasses.replace(RECOMPUTED, budget_bytes=b)) for b in budgets]
        assert "recompute" not in kinds(whole)
        assert all(plan.temporary_bytes <= b for plan, b in zip(plans, budgets, strict=True))
        assert plans[0].seconds > plans[1].seconds > plans[2].seconds > whole.seconds

    def test_two_losses_in_one_step_are_each_recomputed(self):
        def step(first, second, x):
            gradients = jax.grad(layers)(first, x)
            return gradients, jax.grad(layers)(second, x + gradients[0].sum())

        saves(RECOMPUTED, 0.6, step, WEIGHTS[:8], WEIGHTS[8:], normal(512, 16))

    @pytest.mark.parametrize("recipe", [UNPLANNED, dataclasses.replace(ROOMY, large_bytes=NEVER)])
    def test_a_users_checkpoint_still_saves_its_memory(self, recipe):
        def loss(weights, x):
            def block(x, weights):
                for matrix in weights:
                    x = jnp.tanh(jnp.sin(x @ matrix) @ matrix.T) / 2 + x / 2
                return x

            for first in range(0, 16, 4):
                x = jax.checkpoint(block)(x, weights[first : first + 4])
            return (x**2).mean()

        args = WEIGHTS, normal(512, 16)
        candidate = saves(recipe, 1.2, jax.value_and_grad(loss), *args)
        unmarked = candidates_of(jax.value_and_grad(layers), *args).get(PLAIN)
        assert temporary_bytes(candidate, *args) < 0.5 * temporary_bytes(unmarked, *args)

    def test_a_custom_gradient_is_the_one_used(self):
        @jax.custom_vjp
        def rounded(x):
            return jnp.sign(x)

        rounded.defvjp(lambda x: (jnp.sign(x), x), lambda x, cotangent: (cotangent * jnp.cos(x),))
        gradient = jax.grad(lambda x: jnp.sin(rounded(x @ x.T) @ x).sum())
        assert "chunk" in kinds(forced(TIGHTEST, gradient, normal(37, 5), tolerance=1e-4))

    def test_a_weight_is_updated_as_soon_as_its_gradient_is_complete(self):
        def step(weights, x):
            return [w - 0.1 * g for w, g in zip(weights, jax.grad(layers)(weights, x), strict=True)]

        args = [normal(64, 64, seed=seed) / 8 for seed in range(12)], normal(2, 64)
        jaxpr = jax.make_jaxpr(step)(*args)
        candidates = Candidates(jaxpr, [True] * 12 + [False], "cpu")
        candidate = candidates.get(dataclasses.replace(RECOMPUTED, budget_bytes=NEVER))
        assert_agree(run(candidate, *args), jax.jit(step)(*args))
        assert kinds(candidate) == {"reorder"}
        assert candidate.temporary_bytes < 5 * args[0][0].nbytes


class TestScans:
    @staticmethod
    def recurrence(weights, xs, **options):
        def cell(carry, x):
            state, count = carry
            state = jnp.tanh(jnp.sin(state @ weights) @ weights.T + x)
            return (state, count + 1), state.sum() * count

        start = jnp.zeros(xs.shape[1:]), 0
        (state, _), outputs = lax.scan(cell, start, xs, **options)
        return jnp.sin(outputs / len(xs)).sum() + state.sum()

    @pytest.mark.parametrize(
        ("length", "options"), [(64, {}), (67, {}), (67, {"reverse": True}), (50, {"unroll": 3})]
    )
    def test_a_scan_and_its_gradient_keep_few_carries(self, length, options):
        gradient = jax.value_and_grad(lambda *args: self.recurrence(*args, **options), (0, 1))
        recipe = dataclasses.replace(ROOMY, large_bytes=4 * KIB)
        # The terms of the loss nearly cancel, so jax.jit's own is 2e-5 from the true value.
        args = normal(8, 96) / 10, normal(length, 4, 8)
        candidate = saves(recipe, 0.3, gradient, *args, tolerance=1e-4)
        (lever,) = (lever for lever in candidate.levers if lever.kind == "scan")
        assert "every" in lever.detail

    def test_a_second_derivative_through_a_scan(self):
        def penalty(weights, xs):
            return (jax.grad(self.recurrence, 1)(weights, xs) ** 2).sum()

        args = normal(8, 24) / 6, normal(11, 4, 8)
        assert "scan" in kinds(forced(CHUNKED, jax.grad(penalty), *args, tolerance=1e-4))

    def test_the_body_is_chunked_with_the_mask_that_was_moved_out_of_it(self):
        def loss(weights, x):
            def layer(x, matrix):
                bias = -abs(jnp.arange(len(x))[:, None] - jnp.arange(len(x))) / 50
                return x + jax.nn.softmax(x @ matrix @ x.T + bias) @ x, None

            return jnp.sin(lax.scan(layer, x, weights)[0]).mean()

        candidate = saves(ROOMY, 0.05, jax.grad(loss), normal(3, 4, 4) / 4, normal(499, 4))
        assert kinds(candidate) >= {"chunk", "scan"}


def test_offloaded_activations_wait_on_the_host_and_keep_the_gradient():
    def loss(weights, x):
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return (x**2).mean()

    args = [normal(64, 64, seed=seed) / 8 for seed in range(6)], normal(1024, 64)
    candidates = candidates_of(jax.grad(loss), *args)
    kept = Recipe(large_bytes=NEVER, room_bytes=NEVER, budget_bytes=NEVER)
    graph = offload_waiting(candidates.get(kept)._fused, 0, candidates.machine)
    moved = Candidate(kept, graph, None, candidates.machine)
    assert "offload" in kinds(moved)
    moves = [(op.params["root"], op.inputs[0], op.outputs[0]) for op in graph.ops if op.inputs]
    fetched = {new for root, _, new in moves if root == "to_device"}
    for value in fetched:  # Each is fetched for some work, and not only to be sent back.
        assert {op.params["root"] for op in graph.users()[value]} != {"to_host"}
    assert moved.temporary_bytes < 0.6 * candidates.get(kept).temporary_bytes
    assert "f32<host>[1024,64]" in str(jax.make_jaxpr(moved.run)(*jax.tree.leaves(args)))
    assert_agree(run(moved, *args), jax.grad(loss)(*args))


def test_a_transposed_array_is_stored_only_if_it_is_broadcast():
    def spread(x, scales):
        return jnp.tanh(x.T[None] * scales[:, None, None])

    def is_stored(function, *args):
        candidate = forced(UNPLANNED, function, *args)
        return "optimization_barrier" in str(jax.make_jaxpr(candidate.run)(*args))

    assert is_stored(spread, normal(5, 7), normal(4))
    assert not is_stored(spread, normal(5, 7), normal(1))


@pytest.mark.parametrize("shapes", [[(7, 300), (500, 300)], [(2, 3, 300), (20, 25, 300)]])
def test_few_rows_by_large_transposed_weights_agree(shapes):
    forced(UNPLANNED, lambda x, w: jnp.tensordot(x, w, (-1, -1)), *(normal(*s) for s in shapes))
