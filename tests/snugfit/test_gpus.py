"""The library on a GPU: against stand-ins, and against XLA's GPU compiler with no card."""

import functools
import os
import runpy
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import snugfit
from snugfit import _compiler, _executable
from snugfit._limit import resolve_limit
from snugfit._placement import Placement
from snugfit._planner import Planner
from snugfit._search._recipe import Tier
from snugfit._xla._cards import CARDS, find_card
from snugfit._xla._driver import installed_cuda
from snugfit._xla._margin import margin_bytes
from snugfit._xla._monitor import PeakMonitor
from tests.driver import GIB, Driver, Gpu, allocator_gib
from tests.snugfit.functions import MIB, assert_close, pairwise, points, shape
from tests.snugfit.passes.support import assert_agree
from tests.snugfit.test_devices import arguments, step, two_steps

needs_compiler = pytest.mark.skipif(not installed_cuda(), reason="no target extra")
OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 GiB."


@pytest.mark.parametrize(
    ("limit", "free", "taken"),
    [("2GiB", (8,), 2), ("24GiB", (8,), 7.5), ("100%", (5,), 4.5), (None, (7, 3), 2.5)],
)
def test_the_allocator_takes_the_limit_and_never_more_than_is_free(monkeypatch, limit, free, taken):
    Driver(free).install(monkeypatch)
    snugfit.configure_process(limit, len(free))
    assert allocator_gib() == taken


@pytest.mark.parametrize("limit_bytes", [512 * MIB, 119 * MIB + 5, 1_400_000_000])
def test_a_capped_pool_is_within_the_limit_and_is_planned_for_in_full(monkeypatch, limit_bytes):
    Driver().install(monkeypatch)
    snugfit.configure_process(limit_bytes)
    asked_bytes = int(float(os.environ["XLA_CLIENT_MEM_FRACTION"]) * 8 * GIB)
    assert limit_bytes - 2 * MIB < allocator_gib() * GIB <= limit_bytes
    (gpu := Gpu({"bytes_limit": asked_bytes, "bytes_in_use": 0})).install(monkeypatch)
    assert resolve_limit(limit_bytes, Placement((gpu,)), []) == (limit_bytes, False)


@needs_compiler
@pytest.mark.parametrize(("mib", "allowance"), [(16, 64), (100, 108), (500, 136)])
def test_a_large_array_is_not_left_to_take_the_rest_of_the_pool(mib, allowance):
    x = jax.ShapeDtypeStruct((mib, MIB // 4), jnp.float32)
    assert snugfit.jit(jnp.sum).report(x, target="t4").parts["allowance"] == allowance * MIB


def test_a_share_that_the_user_set_stands_unless_there_is_a_limit(monkeypatch):
    Driver().install(monkeypatch)
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.5"
    snugfit.configure_process()
    assert "XLA_CLIENT_MEM_FRACTION" not in os.environ
    snugfit.configure_process("2GiB")
    assert (allocator_gib(), "XLA_PYTHON_CLIENT_MEM_FRACTION" in os.environ) == (2, False)
    monkeypatch.setattr("snugfit._process.has_started", lambda: True)
    with pytest.warns(UserWarning, match="JAX has started"):
        snugfit.configure_process("1GiB")


def test_a_limit_above_what_the_card_has_free_is_lowered_aloud(monkeypatch):
    Driver((3,)).install(monkeypatch)
    (gpu := Gpu({"bytes_limit": 6 * GIB, "bytes_in_use": 0})).install(monkeypatch)
    assert resolve_limit("2GiB", Placement((gpu,)), []).size_bytes == 2 * GIB
    with pytest.warns(UserWarning, match="only 2560 MiB"):
        assert resolve_limit("24GiB", Placement((gpu,)), []).size_bytes == 2.5 * GIB


@pytest.mark.parametrize("stats", [None, {}, {"bytes_in_use": 0}])
def test_a_device_that_does_not_tell_its_memory_needs_a_size(monkeypatch, stats):
    placement = Placement((Gpu(stats, platform="other"),))
    assert resolve_limit("2GiB", placement, []).size_bytes == 2 * GIB
    with pytest.raises(ValueError, match="Give the memory limit as a size"):
        resolve_limit(None, placement, [])


def test_the_observed_peak_leaves_out_what_timing_kernels_took():
    gpu = Gpu({"bytes_in_use": 10, "peak_bytes_in_use": 900})
    watch = PeakMonitor([gpu])
    gpu.stats["bytes_in_use"], deadline = 300, time.monotonic() + 30
    while watch._sampled < 300 and time.monotonic() < deadline:
        time.sleep(0.01)
    gpu.stats["bytes_in_use"] = 50
    assert watch.peak_bytes() == 290
    gpu.stats["peak_bytes_in_use"] = 1000
    assert watch.peak_bytes() == 990
    watch.close()


@pytest.mark.parametrize(
    ("capability", "version", "extra", "advice"),
    [
        ((8, 6), 13000, ["--extra=cuda"], r"pip install 'jax\[cuda13\]'"),
        ((8, 6), 12040, ["--extra=cuda12"], r"pip install 'jax\[cuda12\]'"),
        ((6, 1), 13000, ["--extra=cuda12"], r"pip install 'jax\[cuda12\]'"),
        ((3, 5), 11040, [], "needs compute capability 5.2"),
    ],
)
def test_cuda_is_chosen_by_the_card_and_the_driver(
    monkeypatch, capsys, capability, version, extra, advice
):
    Driver(capability=capability, version=version).install(monkeypatch)
    options = runpy.run_path(Path(__file__).parents[2] / "run.py")["cuda_options"]
    assert options(["python", "-m", "train"])[:1] == extra
    assert ("Some Card has compute capability" in capsys.readouterr().err) == bool(extra)
    assert options(["--extra", "target", "pytest"]) == options(["--extra=cuda12", "pytest"]) == []
    with pytest.warns(UserWarning, match=f"runs on the CPU.*{advice}"):
        snugfit.jit(jnp.sin)(1.0)


@pytest.fixture
def running_out(monkeypatch, cache):
    """The CPU stands in for a card whose next calls fail, each after doing what is listed."""
    failures, outputs = [], _executable.Executable._outputs

    def failing(self, arrays):
        if failures:
            failures.pop()(arrays)
            raise jax.errors.JaxRuntimeError(OUT_OF_MEMORY)
        return outputs(self, arrays)

    monkeypatch.setattr(Placement, "is_real_accelerator", True)
    monkeypatch.setattr(_executable.Executable, "_outputs", failing)
    return failures


def test_a_call_that_runs_out_is_planned_lower_and_the_margin_is_kept(running_out):
    function, x = snugfit.jit(pairwise, memory_limit="200MiB"), points(4096)
    before = function.report(x).parts
    running_out.append(lambda arrays: None)
    with pytest.warns(UserWarning, match="ran out of memory in pairwise.*planned again lower"):
        assert_close(function(x), jax.jit(pairwise)(x))
    assert function.report(x).parts["temporaries"] <= before["temporaries"] / 4
    assert margin_bytes(jax.devices()[0]) == 64 * MIB
    later = snugfit.jit(pairwise, memory_limit="200MiB").report(x).parts
    assert later["allowance"] == before["allowance"] + 64 * MIB


def test_a_call_that_has_lost_its_arguments_names_the_limit_to_give(running_out):
    function = snugfit.jit(lambda x: x * pairwise(x), memory_limit="200MiB", donate_argnums=0)
    peak_bytes = function.report(points(4096)).peak_bytes
    running_out.append(lambda arrays: arrays[0].delete())
    with pytest.raises(MemoryError, match=f"arguments are gone.*memory_limit={peak_bytes}"):
        function(points(4096))


@pytest.mark.parametrize("has_room", [True, False])
def test_only_the_chosen_plan_has_its_kernels_timed(monkeypatch, cache, has_room):
    timed, compile_lowered = [], _compiler.compile_lowered

    def as_on_a_card(lowered, platform, options, draft_first):
        timed.append(options.get("xla_gpu_autotune_level") != 0)
        if timed[-1] and not has_room:
            raise jax.errors.JaxRuntimeError(OUT_OF_MEMORY)
        return compile_lowered(lowered, "cpu")

    monkeypatch.setattr(_compiler, "compile_lowered", as_on_a_card)
    monkeypatch.setattr(Placement, "platform", "gpu")
    function, x = snugfit.jit(pairwise, memory_limit="100MiB"), points(4096)
    function.lower(x)
    assert timed.count(True) == 1
    assert not timed[0]
    assert function.report(x).plan.functions["pairwise"].recipe["tuned"] == has_room


@pytest.mark.parametrize(
    ("typed", "name", "mib"),
    [
        ("Tesla T4", "T4", 15360),
        ("NVIDIA GeForce RTX 3070", "RTX 3070", 8192),
        ("1050 Ti", "GTX 1050 Ti", 4096),
        ("a100_80GB", "A100 80GB", 81920),
        ("rtx3060:8GB", "RTX 3060 with 8 GiB", 8192),
        ("sm_89:6GiB", "sm_89 with 6 GiB", 6144),
        ("Turing:4g", "Turing with 4 GiB", 4096),
    ],
)
def test_a_card_is_found_as_people_write_it(typed, name, mib):
    assert find_card(typed)[:2] == (name, mib)


@pytest.mark.parametrize("typed", ["rtx9090", "ampere", "ampere:lots", "ada:8MiB", ""])
def test_a_card_that_is_not_known_is_not_guessed(typed):
    with pytest.raises(ValueError, match=r"not known|Cannot read|at least 1 GiB"):
        find_card(typed)


def test_a_report_on_cpu_says_how_to_get_a_gpus_figures():
    assert 'target="t4"' in str(snugfit.jit(jnp.sin).report(shape(4)))


@needs_compiler
def test_every_architecture_compiles_and_leaves_room_for_the_context():
    function = snugfit.jit(lambda x: jnp.tanh(x @ x).sum(), memory_limit="200GiB")
    for name, card in {card.capability: (name, card) for name, card in CARDS.items()}.values():
        report = function.report(shape(256, 256), target=name)
        assert (report.fits, report.compiled_only, report.device) == (True, True, card.name)
        assert report.limit_bytes == (card.memory_mib - 768) * MIB


@needs_compiler
def test_a_gpu_is_given_large_chunks():
    report = snugfit.jit(pairwise, memory_limit="1MiB").report(shape(16384, 4), target="t4")
    assert 2 * MIB < report.parts["temporaries"] < 128 * MIB < report.unplanned_peak_bytes
    assert "not run" in str(report)
    assert report.buffers[0].source.startswith("tests/snugfit/functions.py")


@needs_compiler
@pytest.mark.parametrize("devices", [1, 2])
def test_the_optimisers_state_waits_on_the_host_if_nothing_else_fits(devices):
    def deep(weights, state, x):
        stepped = [step(*each) for each in zip(weights, state, x, strict=True)]
        return [[one[place] for one in stepped] for place in range(3)]

    args = [[each] * 4 for each in jax.eval_shape(lambda: arguments(8, 1024, 2048))]
    limit_bytes = (64 + 180 // devices) * MIB
    function = snugfit.jit(deep, memory_limit=limit_bytes, devices=devices, donate_argnums=(0, 1))
    report = function.report(*args, target="t4")
    assert report.fits
    assert report.host_bytes >= 128 * MIB / devices


@pytest.mark.parametrize("devices", [1, 2])
def test_steps_with_the_state_on_the_host_agree_with_jit(monkeypatch, compilations, devices):
    """A CPU has pinned memory too, though it saves nothing there."""
    monkeypatch.setattr("snugfit._jit.Planner", functools.partial(Planner, tiers=[Tier(1, 2)]))
    function, args = snugfit.jit(step, devices=devices, donate_argnums=(0, 1)), (24, 128, 512)
    function.lower(*arguments(*args))
    compiled = len(compilations)
    found = two_steps(function, *arguments(*args))
    assert len(compilations) == compiled
    assert found[3][0].mu["up"].sharding.memory_kind == "pinned_host"
    assert found[2]["up"].sharding.memory_kind == "device"
    assert_agree(found, two_steps(jax.jit(step), *arguments(*args)), 1e-4)
