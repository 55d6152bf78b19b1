import resource
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from snugfit._cpu._pages import in_tuned_memory
from snugfit.machine import Devices

_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


@pytest.fixture(scope="module")
def program():
    """It has 128 MiB of temporaries, which it first touches after a long loop."""

    def total(x):
        x = jax.lax.fori_loop(0, 20_000, lambda _, x: jnp.cos(x), x)
        return jax.lax.optimization_barrier(x[:, None] * jnp.ones((1, 8192))).sum()

    device, x = Devices.find(), np.zeros(4096, np.float32)
    code = jax.jit(total).lower(x).compile(device.compiler_options())
    return device, lambda: code(x), code.memory_analysis().temp_size_in_bytes


def test_temporaries_come_in_huge_pages(program):
    device, start, size = program
    if device.platform != "cpu" or not _SETTING.exists() or "[never]" in _SETTING.read_text():
        pytest.skip("There are no transparent huge pages.")

    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        in_tuned_memory(start, size, 0)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    small_pages, fell_back = size // resource.getpagesize(), _fallbacks()
    fewest = min(faults() for _ in range(4))
    if _fallbacks() > fell_back:
        pytest.skip("The system is out of huge pages.")
    assert small_pages > 1000
    assert fewest < small_pages / 2


@pytest.mark.parametrize("size", [0, 2**26, 2**60])
def test_a_wrong_size_changes_no_result(program, size):
    _, start, _ = program
    assert in_tuned_memory(start, size, 0) == pytest.approx(4096 * 8192 * 0.739085, rel=1e-3)


def _fallbacks():
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts["thp_fault_fallback"])
