"""Every number of every small config, at zero, below it and absurdly high, is refused or sound."""

import typing

import jax
import numpy as np
import pytest

import train
from tests.support import ROOT, planning_for
from train.data._keys import Column
from train.data._pipeline import batches
from train.planning._size_keys import naming_sizes
from train.task._binding import bind
from train.task._config_files import load_config

SMALL = sorted(path.stem for path in (ROOT / "configs").glob("*_small.py"))
VALUES = ("0", "-1", str(10**9), str(10**20), "1e300")


def is_numeric(rule):
    return rule in (int, float) or any(map(is_numeric, typing.get_args(rule)))


def numeric_keys(name):
    rules = typing.get_type_hints(type(config := load_config(name)))
    # A column is a heading, even if it looks like a number. The readers' tests cover a wrong one.
    return [key for key in vars(config) if is_numeric(rules[key]) and rules[key] != Column]


def assert_sound(config):
    """Its sample gives a finite batch of a planned shape, and its schedules a finite rate."""
    with naming_sizes(config):
        config, data, vocabulary = bind(config, None, {}, skip_bad=False)
    computations = planning_for(config, vocabulary=vocabulary).programs
    batch = next(batches(data, config.batch_size, config.seed, 0))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), batch)
    assert shapes in computations.task.batch_shapes()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(batch))
    assert data.steps > 0
    for phase in (phase for stage in computations.stages for phase in stage.phases):
        for group in phase.groups:
            for schedule in filter(None, (group.epoch_schedule, group.step_schedule)):
                assert all(0 <= schedule(np.float32(time)) < np.inf for time in (0, 1, 1000))


@pytest.mark.parametrize(("name", "key"), [(n, key) for n in SMALL for key in numeric_keys(n)])
def test_an_extreme_value_is_refused_by_name_or_is_sound(name, key):
    refusals = {}
    for value in VALUES:
        try:
            if (config := load_config(name, {key: value})) != load_config(name):
                assert_sound(config)
        except train.InputError as error:
            refusals[value] = str(error)
    assert [value for value, message in refusals.items() if key not in message] == []
    assert refusals
