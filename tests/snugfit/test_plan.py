"""`snugfit.plan`, and plans that are stored and replayed."""

import json
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import snugfit
from snugfit import Function, Plan, _compiler
from tests.snugfit.functions import MIB, assert_close, pairwise, points, shape


def update(weights, moments, rate):
    return weights - rate * moments, 0.5 * moments


def functions():
    weights, moments = shape(MIB), shape(MIB)
    return {
        "train": Function(update, (weights, moments), {"rate": 1.0}, donate_argnums=(0, 1)),
        "evaluate": Function(jnp.sum, (weights,), reserved_bytes=100),
    }


def limit_with(spare_bytes):
    return snugfit.jit(pairwise).report(points()).fixed_bytes + spare_bytes


def test_each_function_is_charged_for_the_state_that_it_leaves_idle():
    planned = snugfit.plan(functions(), memory_limit="1GiB", reserved_bytes=10)
    reserved = {name: report.parts["reserved"] for name, report in planned.reports.items()}
    assert reserved == {"train": 10, "evaluate": 4 * MIB + 110}
    weights, _ = planned.executables["train"](jnp.ones(MIB), jnp.ones(MIB), rate=0.5)
    assert planned.executables["evaluate"](weights) == MIB / 2
    own = snugfit.plan(functions(), state={"cache": shape(5)})
    assert own.reports["train"].parts["reserved"] == 20


def test_nothing_can_run_unless_every_function_fits():
    planned = snugfit.plan(functions(), memory_limit="8MiB")
    assert not planned.fits
    with pytest.raises(snugfit.DoesNotFitError, match="train does not fit"):
        planned.executables  # noqa: B018
    assert snugfit.plan(functions(), memory_limit=planned.min_bytes).fits
    assert not snugfit.plan(functions(), memory_limit=planned.min_bytes - 1).fits


def test_an_alternative_is_taken_when_the_first_does_not_fit_and_is_then_replayed():
    def whole(x):
        """No pass enters a `while`."""
        return jax.lax.while_loop(lambda s: s < 0, lambda s: pairwise(x - s - 1), -1.0)

    def by_rows(x):
        return jax.lax.map(lambda row: jnp.sort(x @ row)[-2], x).sum()

    x = points()
    offered = {"f": [Function(whole, (x,)), Function(by_rows, (x,))]}
    assert snugfit.plan(offered).plan.functions["f"].alternative == 0
    tight = snugfit.plan(offered, memory_limit=limit_with(4 * MIB))
    assert tight.plan.functions["f"].alternative == 1
    assert_close(tight.executables["f"](x), by_rows(x))
    assert snugfit.plan(offered, earlier=tight.plan).plan == tight.plan


def test_a_plan_is_replayed_only_while_the_graph_is_the_same_and_it_fits():
    x, limit = points(), limit_with(4 * MIB)
    tight, loose = snugfit.jit(pairwise, memory_limit=limit), snugfit.jit(pairwise)
    stored = Plan.from_json(tight.report(x).plan.to_json())
    assert stored.levers == tight.report(x).levers != loose.report(x).levers
    replayed = snugfit.jit(pairwise, earlier=stored)
    assert replayed.lower(x).as_text() == tight.lower(x).as_text()
    assert np.array_equal(replayed(x), tight(x))
    assert replayed.report(x[:64]).levers == ()
    assert snugfit.jit(pairwise, memory_limit=limit, earlier=loose.report(x).plan).report(x).fits


def test_a_recipe_of_another_version_is_planned_anew():
    plan = snugfit.jit(jnp.sin).report(1.0).plan
    stored = json.loads(plan.to_json())
    stored["functions"]["sin"]["recipe"]["unheard_of"] = 1
    assert snugfit.jit(jnp.sin, earlier=Plan.from_json(json.dumps(stored))).report(1.0).plan == plan


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a plan"),
        ("[]", "not a plan"),
        ('{"format_version": 1, "functions": {"f": {"graph": 3}}}', "not a plan"),
        ('{"format_version": 2}', "format version 2"),
    ],
)
def test_a_text_that_is_no_plan_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        Plan.from_json(text)


@pytest.mark.parametrize(
    ("given", "keywords", "message"),
    [
        ({}, {}, "functions must be"),
        ({"f": jnp.sin}, {}, r"functions\['f'\]"),
        ({"f": []}, {}, r"functions\['f'\]"),
        (functions(), {"reserved_bytes": -1}, "reserved_bytes"),
    ],
)
def test_a_wrong_argument_is_named(given, keywords, message):
    with pytest.raises(ValueError, match=message):
        snugfit.plan(given, **keywords)


def test_what_other_threads_compile_or_load_is_used(compilations, monkeypatch):
    threads, compile_lowered = [], _compiler.compile_lowered

    def noted(*args):
        threads.append(threading.current_thread())
        return compile_lowered(*args)

    monkeypatch.setattr(_compiler, "compile_lowered", noted)
    for _ in ("cold", "cached"):
        offered = functions() | {"evaluate": Function(lambda w: w[::2].sum(), (shape(MIB),))}
        executables = snugfit.plan(offered, memory_limit="2GiB").executables
        weights, _ = executables["train"](jnp.ones(MIB), jnp.ones(MIB), rate=0.5)
        assert executables["evaluate"](weights) == MIB / 4
        assert len(threads) == 2
    assert threading.current_thread() not in threads


def test_a_scan_is_given_the_room_that_its_plan_leaves():
    def loss(weights, x):
        def layer(x, w):
            return x + jnp.sin(jnp.tanh(jnp.sin(x @ w[0]) @ w[1].T)), None

        return jax.lax.scan(layer, x, weights)[0].sum()

    args = shape(16, 2, 256, 2048), shape(1024, 256)
    whole = snugfit.jit(jax.grad(loss)).report(*args)
    report = snugfit.jit(jax.grad(loss), memory_limit=whole.fixed_bytes + 128 * MIB).report(*args)
    assert report.fits
    assert any("the results of 1 matmul" in lever.detail for lever in report.levers)
