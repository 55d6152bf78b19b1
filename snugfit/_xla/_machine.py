"""The machine at hand: how much memory a device has, and what decides the code compiled for it."""

import contextlib
import functools
import os
import platform
from pathlib import Path
from typing import Any

import jax
import jaxlib.version

from snugfit._cpu import _host
from snugfit._xla._startup import gpu_total_bytes


def total_and_free_bytes(device: Any) -> tuple[int, int]:
    if device.platform == "cpu":
        return _host.total_and_free_bytes()
    stats = device.memory_stats() or {}
    total = gpu_total_bytes() or stats.get("bytes_limit")
    if total is None:
        raise ValueError(
            f"{device} does not say how much memory it has. Give the memory limit as a size."
        )
    return total, stats.get("bytes_limit", total) - stats.get("bytes_in_use", 0)


def compiler_identity(device: Any) -> tuple[Any, ...]:
    """With the same program and options, equal identities give executables that are the same."""
    return (
        (jax.__version__, jaxlib.version.__version__, device.client.platform_version),
        (device.platform, device.device_kind, _processor()),
        os.environ.get("XLA_FLAGS"),
    )


@functools.cache
def _processor() -> tuple[Any, ...]:
    """XLA uses every instruction that this processor has, and splits work among its cores."""
    features = set()
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features = {line for line in lines if line.startswith(("model name", "flags", "Features"))}
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return platform.system(), platform.machine(), sorted(features), os.cpu_count(), usable
