"""Sizes that no machine could run are refused by name, in a user's own task too."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core

import train
from tests.support import planning_for
from tests.tasks import plain, toy
from train.step import _bounds
from train.task._chunks import near_divisor


@pytest.fixture(autouse=True)
def few_operations(monkeypatch):
    monkeypatch.setattr(_bounds, "_MOST_OPERATIONS", 1000)


@pytest.mark.parametrize(
    ("config", "values", "cause"),
    [
        (plain.config, {"width": 10**12}, None),
        (plain.config, {"width": 10**8}, "1 PiB"),
        (plain.config, {"max_length": 2**62}, "1 PiB"),
        (plain.config, {"max_length": 10**6, "batch_size": 10**6}, "256 PiB"),
        (toy.config, {"layers": 10**12}, "operations"),
        (toy.config, {"length": 10**17}, "too large"),
        (toy.config, {"length": 10**18}, "too large"),
        (toy.config, {"vocabulary": 2**62}, None),
    ],
)
def test_absurd_sizes_are_refused_by_name(config, values, cause):
    bind = core.Primitive.bind
    with pytest.raises(train.InputError, match=cause) as refusal:
        train.plan(config, overrides=values)
    first = str(refusal.value).partition("--config.")[2].partition(" ")[0]
    assert first in values
    assert all(f"--config.{key} (now {n})" in str(refusal.value) for key, n in values.items())
    assert core.Primitive.bind is bind


def endless(model, batch, context):
    while True:
        batch = batch + 1


def with_a_table(model, batch, context):
    return jnp.asarray(np.zeros(2**19, np.float32))[batch.astype(int)]


def long_scan(model, batch, context):
    return jax.lax.scan(lambda x, _: (x + 1, None), batch, length=2**50)[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (endless, "operations"),
        (with_a_table, "constants"),
        (long_scan, "PiB"),
    ],
)
def test_an_absurd_program_is_refused_when_predicting(monkeypatch, function, cause):
    monkeypatch.setattr(_bounds, "_MOST_CONSTANT_BYTES", 2**20)
    planning = planning_for(plain.config)
    program = train.Program("guess", function, planning.programs.task.batch_shapes()[0])
    with pytest.raises(train.InputError, match=f"{cause}.*--config.batch_size"):
        planning.inference([program], 0)


def test_thousands_of_batch_shapes_are_refused(monkeypatch):
    shapes = plain.config.task().batch_shapes()
    monkeypatch.setattr(plain.PlainTask, "batch_shapes", lambda _: shapes * 5000)
    with pytest.raises(train.InputError, match="batch shapes"):
        train.plan(plain.config)


def test_a_fault_in_a_task_is_not_blamed_on_its_sizes(monkeypatch):
    monkeypatch.setattr(plain, "loss", lambda model, x, context: x @ x)
    with pytest.raises(TypeError, match="contracting dimensions"):
        train.plan(dataclasses.replace(plain.config, width=50))


def test_the_search_for_a_chunk_size_is_short_however_long_the_axis():
    assert near_divisor(2**59, 2**61 - 1) == 2**59
