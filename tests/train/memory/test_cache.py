"""A cache saves time, and never changes an answer."""

import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache
from train.memory import _planner
from train.memory._cache import AnalysisCache, cache_executables
from train.memory._device import Device

import train
from tests.support import on_one_device
from tests.tasks import plain
from train.common._sizes import GIB, MIB

SHAPES = (jax.ShapeDtypeStruct((64, 8), np.float32),)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture
def calls(monkeypatch):
    """The names of the programs that are lowered, surveyed and compiled from here on."""
    names = {"lower": [], "survey": [], "compile_program": []}

    def count(step, real):
        def counting(computation, *rest):
            names[step].append(computation.name)
            return real(computation, *rest)

        monkeypatch.setattr(_planner, step, counting)

    for step in names:
        count(step, getattr(_planner, step))
    return names


def planner(limit_bytes=GIB):
    device = Device.default()
    return _planner.Planner(device, limit_bytes, 0, AnalysisCache(device), lambda _: None)


def chosen(function, limit_bytes=GIB):
    """The plan of a program that has the same name and arguments whatever its `function`."""
    computation = on_one_device(
        lambda levers: lambda x: function(train.Sites(levers), x),
        SHAPES,
        forward=lambda sites: lambda x: function(sites, x),
    )
    return planner(limit_bytes).choose(computation)


def sorting(width, marked=False):
    def rows(x):
        return jnp.sort(jnp.tile(x, (1, width // 8)))[:, 1]

    return lambda sites, x: sites.map("rows", rows, x) if marked else rows(x)


def test_a_second_plan_compiles_nothing_and_traces_each_program_once(calls):
    first = train.plan(plain.config, memory_limit="128MiB")
    assert first.peak_bytes < 128 * MIB < first.unplanned_peak_bytes
    for names in calls.values():
        names.clear()
    second = train.plan(plain.config, overrides={"seed": 5}, memory_limit="128MiB")
    assert second.programs == first.programs
    compiled = [program.name for program in first.programs[:-1]]
    assert calls == {"lower": compiled, "survey": [], "compile_program": []}


def test_a_size_that_no_key_holds_is_not_answered_from_the_cache():
    assert chosen(sorting(8)).peak_bytes < 100 * MIB
    assert chosen(sorting(2**20)).peak_bytes > 256 * MIB


def test_a_program_with_another_constant_is_compiled_again(calls):
    for value in (1, 2, 1):
        table = np.arange(10**5, dtype=np.float32)
        table[50_000] = value
        chosen(lambda _, x, table=table: x.sum() * table)
    assert len(calls["compile_program"]) == 2


def test_no_order_of_limits_sizes_and_sites_changes_a_plan(cache, monkeypatch):
    cases = list(itertools.product((2**17, 2**20), (False, True), (100 * MIB, GIB)))
    warm = [chosen(sorting(width, marked), limit) for width, marked, limit in cases * 2]
    for index, (width, marked, limit) in enumerate(cases):
        monkeypatch.setenv("SNUGFIT_CACHE", str(cache / str(index)))
        assert warm[index] == warm[index + len(cases)] == chosen(sorting(width, marked), limit)


DAMAGE = {
    "zeros": lambda content: bytes(len(content)),
    "cut short": lambda content: content[: len(content) // 2],
    "one byte": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "one figure": lambda content: content.replace(b'"device_bytes":', b'"device_bytes":-'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_analysis_is_not_trusted(cache, calls, damage):
    right = chosen(sorting(2**20))
    for entry in cache.glob("analyses-*/*/*"):
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert chosen(sorting(2**20)) == chosen(sorting(2**20)) == right
    assert len(calls["compile_program"]) == 2


@pytest.fixture
def executables(cache):
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    earlier = {name: jax.config.values[name] for name in names}
    jax.config.update(names[0], None)
    cache_executables()
    jax.config.update(names[1], 0)
    compilation_cache.reset_cache()
    yield cache / "executables"
    for name, value in earlier.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.parametrize("damage", ["zeros", "cut short", "one byte"])
def test_a_damaged_executable_is_dropped_without_a_word(executables, damage):
    def doubled():
        computation = on_one_device(lambda _: lambda x: 2 * x, SHAPES)
        _, code = planner().choose_and_compile(computation)
        return np.asarray(code(np.ones((64, 8), np.float32)))

    doubled()
    (entry,) = executables.glob("*-cache")
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    with warnings.catch_warnings(record=True) as caught:
        assert (doubled() == 2).all()
    assert (caught, entry.exists()) == ([], False)
