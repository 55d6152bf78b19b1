"""What must be said before JAX starts: which platform, how many CPU devices, how much GPU."""

import contextlib
import functools
from typing import Any

import jax
from jaxlib import xla_client

from snugfit._xla._startup import cap_gpu_allocator, gpu_total_bytes, set_cpu_devices
from train._sizes import parse_size
from train.memory._cards import compiler_installed


def prepare(cpu_devices: int | None, memory_limit: str | int | None, *, target: bool) -> None:
    """Once JAX has started in this process, this changes nothing."""
    total = None if target else gpu_total_bytes()
    if total is None and compiler_installed() and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")  # Or the plugin prints why it found no GPU.
    if total is not None and memory_limit is not None:
        cap_gpu_allocator(parse_size(memory_limit, total), total)
    if cpu_devices is not None and total is None:
        with contextlib.suppress(RuntimeError):
            set_cpu_devices(cpu_devices)


@functools.cache
def more_cpu_devices(count: int) -> tuple[Any, ...]:
    """For a process in which JAX has already started with fewer."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())
