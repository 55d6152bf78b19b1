"""The cache on disk saves time, and never changes an answer."""

import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import snugfit
from snugfit import _cache, _compiler
from snugfit._xla._serialize import deserialize
from tests.snugfit.functions import MIB, assert_close, pairwise, points
from tests.snugfit.test_process import run


def noisy(x, key):
    return x * np.arange(64, dtype=np.float32) + jax.random.normal(key), jax.random.split(key)


def run_noisy(**keywords):
    arguments = np.ones(64, jnp.bfloat16), jax.random.key(0)
    assert_close(snugfit.jit(noisy, **keywords)(*arguments), jax.jit(noisy)(*arguments))


def test_a_cached_plan_neither_compiles_nor_builds_candidates(compilations, monkeypatch):
    x = points()
    limit = snugfit.jit(pairwise).report(x).fixed_bytes + 4 * MIB
    first = snugfit.jit(pairwise, memory_limit=limit)
    expected = first(x)
    compilations.clear()
    monkeypatch.setattr(_compiler, "Candidates", None)
    again = snugfit.jit(pairwise, memory_limit=limit)
    assert again(x) == expected
    assert again.report(x).levers == first.report(x).levers != ()
    assert again.report(x).buffers == first.report(x).buffers
    assert snugfit.jit(pairwise).report(x).fits
    assert compilations == []


def test_candidates_are_shared_between_limits(compilations):
    run_noisy(memory_limit="1GiB")
    run_noisy(memory_limit="2GiB")
    assert len(compilations) == 1
    run_noisy(memory_limit="2GiB", compiler_options={"xla_cpu_enable_fast_min_max": True})
    assert len(compilations) == 2


@pytest.mark.parametrize("size", [1, 64, MIB])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x: jax.lax.map(jax.jit(f), x)])
def test_other_constants_give_other_results(size, wrap, cache):
    for value in (1, 2):
        table = np.full(size, value, np.float32)
        assert snugfit.jit(wrap(lambda x: (x * table).max()))(np.ones(1)) == value  # noqa: B023


def test_moved_code_is_not_planned_again_and_is_reported_by_its_new_lines(compilations):
    limit = snugfit.jit(pairwise).report(points()).fixed_bytes + 4 * MIB
    for line in (1, 7):
        text = "\n" * (line - 1) + "f = lambda x: jnp.sort(x @ x.T)[:, -2].sum()"
        exec(compile(text, "moved.py", "exec"), scope := {"jnp": jnp})
        compilations.clear()
        f = snugfit.jit(scope["f"], memory_limit=limit)
        f(points())
        assert bool(compilations) == (line == 1)
        report = f.report(points())
        assert {report.levers[0].source, report.buffers[0].source} == {f"moved.py:{line}"}


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-2] + b"00"]
)
def test_damaged_entries_are_made_again(damage, cache, compilations):
    run_noisy()
    for entry in cache.glob("*/*"):
        entry.write_bytes(damage(entry.read_bytes()))
    run_noisy()
    run_noisy()
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_written_costs_only_time(cache, compilations):
    cache.write_text("A file is in the way.")
    run_noisy()
    assert len(compilations) == 1


def test_the_entries_unused_for_longest_are_deleted(cache, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        _cache.write(key, bytes(1000))
        os.utime(_cache._path(key), (age, age))
    assert _cache.read("a")
    _cache.write("d", bytes(1000))
    assert [key for key in "abcd" if _cache.read(key)] == ["a", "c", "d"]


def test_a_stored_executable_cannot_name_other_functions(tmp_path):
    class Other:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert deserialize(pickle.dumps(Other()), jax.devices()) is None
    assert not (tmp_path / "made").exists()


FROM_JAXS_CACHE = """
import os, sys, jax, numpy as np, snugfit
jax.config.update("jax_compilation_cache_dir", "jax")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for folder in ("first", "second", "second"):
    os.environ["SNUGFIT_CACHE"] = folder
    jax.clear_caches()
    assert snugfit.jit(lambda x: jax.numpy.cos(x) + 1)(np.zeros(3)).sum() == 6
"""


def test_an_executable_that_came_from_jaxs_own_cache_is_not_stored_without_its_code(tmp_path):
    run(FROM_JAXS_CACHE, tmp_path)
