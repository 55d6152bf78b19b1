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
from snugfit._xla._driver import LIBRARY_BYTES, card_memory


def total_and_free_bytes(device: Any) -> tuple[int, int]:
    """Free is what JAX can still allocate, beside other processes and CUDA's own libraries."""
    if device.platform == "cpu":
        return _host.total_and_free_bytes()
    stats = device.memory_stats() or {}
    used_bytes, bounds = stats.get("bytes_in_use", 0), []
    if stats.get("bytes_limit"):
        bounds.append(stats["bytes_limit"])
    card = card_memory(device.local_hardware_id or 0) if device.platform == "gpu" else None
    if card:
        pool_bytes = stats.get("pool_bytes") or stats.get("bytes_reserved") or used_bytes
        bounds.append(pool_bytes + max(card.free_bytes - LIBRARY_BYTES, 0))
    if not bounds:
        raise ValueError(
            f"{device} does not say how much memory it has. Give the memory limit as a size."
        )
    return card.total_bytes if card else bounds[0], max(min(bounds) - used_bytes, 0)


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
