"""What must be said before JAX starts: how many CPU devices, and how much of a GPU."""

import ctypes
import os

import jax

_PATIENCE = (
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1800 "
    "--xla_cpu_collective_call_terminate_timeout_seconds=3600"
)
"""CPU devices that share cores can reach a collective minutes apart. XLA would abort after 40 s."""


def cap_gpu_allocator(limit_bytes: int, total_bytes: int) -> None:
    os.environ.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)  # JAX refuses to see both names.
    os.environ["XLA_CLIENT_MEM_FRACTION"] = f"{min(1.0, limit_bytes / total_bytes):.9f}"


def set_cpu_devices(count: int) -> None:
    """Raises RuntimeError if JAX has already started with another number."""
    jax.config.update("jax_num_cpu_devices", count)
    if count > 1 and _PATIENCE not in (flags := os.environ.get("XLA_FLAGS", "")):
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
