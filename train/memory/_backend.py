"""What must be said before JAX starts: which platform, how many CPU devices, how much GPU."""

import contextlib
import ctypes
import functools
import os
from typing import Any

import jax
from jaxlib import xla_client

from train._sizes import parse_size
from train.memory._cards import compiler_installed

_PATIENCE = (
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1800 "
    "--xla_cpu_collective_call_terminate_timeout_seconds=3600"
)
"""CPU devices that share cores can reach a collective minutes apart. XLA would abort after 40 s."""


def prepare(cpu_devices: int | None, memory_limit: str | int | None, *, target: bool) -> None:
    """Once JAX has started in this process, this changes nothing."""
    total = None if target else gpu_total_bytes()
    if total is None and compiler_installed() and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")  # Or the plugin prints why it found no GPU.
    if total is not None and memory_limit is not None:
        share = min(1.0, parse_size(memory_limit, total) / total)
        os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)  # JAX refuses to see both names.
        os.environ["XLA_CLIENT_MEM_FRACTION"] = f"{share:.9f}"
    if cpu_devices is not None and total is None:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_devices)
            if cpu_devices > 1 and _PATIENCE not in (flags := os.environ.get("XLA_FLAGS", "")):
                os.environ["XLA_FLAGS"] = f"{_PATIENCE} {flags}"


def gpu_total_bytes() -> int | None:
    """The memory of the first visible NVIDIA GPU, from the driver, or None without one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    card, total = ctypes.c_int(), ctypes.c_size_t()
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.pointer(card), 0)
        or driver.cuDeviceTotalMem_v2(ctypes.pointer(total), card)
    )
    return None if failed else total.value


@functools.cache
def more_cpu_devices(count: int) -> tuple[Any, ...]:
    """For a process in which JAX has already started with fewer."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())
