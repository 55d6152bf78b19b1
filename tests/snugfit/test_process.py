"""What the library does to the process, seen from a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import snugfit
from snugfit._cpu._host import GLIBC

ROOT = Path(__file__).parents[2]

UNCHANGED = """
import gc, os, signal, sys, warnings
import jax, numpy as np

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    settings = dict(os.environ), dict(jax.config.values), list(warnings.filters)
    return settings, handlers, gc.get_threshold()

before = state()
import snugfit
from snugfit import _compat_calls, _cpu
assert not _compat_calls.has_started()
_cpu._host.GLIBC = object()  # Any use of the allocator's settings now fails.
f = snugfit.jit(lambda x: x @ x, memory_limit="1GiB")
assert f(np.ones((2, 2))).sum() == 8
f.report(np.ones((2, 2))).to_html()
assert _compat_calls.has_started()
assert state() == before
heavy = {"flax", "optax", "orbax", "tensorflow_datasets", "rich", "matplotlib", "train", "equinox"}
assert not heavy & {name.partition(".")[0] for name in sys.modules}

from_inside = snugfit.jit(lambda: __import__("flax.nnx").nnx.Param(jax.numpy.ones(2)))
assert from_inside()[...].sum() == from_inside()[...].sum() == 2
"""

CONFIGURED = """
import jax, jax.numpy as jnp, numpy as np, pytest, snugfit
from snugfit._xla._monitor import PeakMonitor

snugfit.configure_process(devices=2)
first, second = jax.devices()

f = snugfit.jit(lambda x: jnp.exp(x @ x.T).sum(0) @ x, memory_limit="192MiB")
x = jnp.zeros((8192, 4))
f.lower(x)
watch = PeakMonitor(jax.devices()[:1])
results = [f(x) for _ in range(4)]
assert 0 < watch.peak_bytes() <= f.report(x).peak_bytes < f.report(x).unplanned_peak_bytes

add = snugfit.jit(lambda a, b: a + b)
for device in (first, second):
    assert add(jax.device_put(1.0, device), 1.0).devices() == {device}
    with jax.default_device(device):
        assert add(1.0, 1.0).devices() == {device}
assert snugfit.jit(jnp.sin, device=second)(jax.device_put(1.0, first)).devices() == {second}
"""

LONG_MATMUL = """
import os, jax, jax.numpy as jnp, snugfit
from snugfit._xla._monitor import PeakMonitor

snugfit.configure_process()
f = snugfit.jit(jnp.matmul)
for depth, columns, is_copied in ((400_000, 64, True), (256, 100_000, False)):
    left, right = jnp.ones((16, depth)), jnp.ones((depth, columns))
    report, _ = f.report(left, right), f.lower(left, right)
    watch = PeakMonitor(jax.devices()[:1])
    f(left, right)
    assert watch.peak_bytes() <= report.peak_bytes - report.parts["arguments"]
    assert (report.parts["allowance"] > right.nbytes) == is_copied or os.cpu_count() > 4
"""


ARENAS = """
import ctypes, jax, snugfit, snugfit.machine

{configure}
snugfit.jit(lambda x: x @ x)(jax.numpy.ones((256, 256)))
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
file = ctypes.c_void_p(libc.fopen(b"heaps.xml", b"w"))
libc.malloc_info(0, file), libc.fclose(file)
"""


def run(script, folder):
    (folder / "train.py").write_text(script)
    variables = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    result = subprocess.run(
        [sys.executable, "train.py"], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_importing_and_planning_change_nothing_in_a_users_own_train_py(tmp_path):
    run(UNCHANGED, tmp_path)


def test_a_configured_process_keeps_its_limit_on_whichever_device_it_is_given(tmp_path):
    run(CONFIGURED, tmp_path)


def test_the_plan_counts_the_copy_that_a_long_matmul_makes(tmp_path):
    run(LONG_MATMUL, tmp_path)


@pytest.mark.skipif(GLIBC is None, reason="Only glibc is tuned.")
@pytest.mark.parametrize(
    ("configure", "arenas"),
    [
        ("snugfit.configure_process()", 1),
        ("snugfit.machine.prepare_process('1GiB')", 1),
        ("snugfit.machine.prepare_process()", 4),
    ],
)
def test_only_a_command_with_no_limit_gets_several_arenas(tmp_path, configure, arenas):
    run(ARENAS.format(configure=configure), tmp_path)
    assert (tmp_path / "heaps.xml").read_text().count("<heap nr=") == arenas


def test_a_call_on_cpu_has_ended_when_it_returns():
    f, x = snugfit.jit(lambda x: jnp.sort(x @ x)), jnp.ones((512, 512))
    assert all(f(x).is_ready() for _ in range(3))


def test_more_devices_are_refused_once_jax_has_started():
    with pytest.raises(ValueError, match="comes too late"):
        snugfit.configure_process(devices=len(jax.devices("cpu")) + 1)
