"""The device that a run is planned for: its memory, its compiler options and its observed peak."""

import os
from dataclasses import dataclass
from typing import Any, Protocol

import jax

from train._sizes import MIB, parse_size
from train.memory import _host

YNN_OPTION = "xla_cpu_experimental_ynn_fusion_type"
_READER_BYTES = 8 * MIB
"""Set aside for decoding an example, so that a report without data holds for ordinary data."""


class Watch(Protocol):
    runtime_bytes: int
    """The fixed footprint of imports and compiler, which the limit does not count."""

    def peak_bytes(self) -> int: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Device:
    platform: str
    name: str
    total_bytes: int
    free_bytes: int

    @staticmethod
    def default() -> "Device":
        _host.tune_allocator()
        device = jax.local_devices()[0]
        if device.platform == "cpu":
            return Device("cpu", "CPU", *_host.total_and_free_bytes())
        stats = device.memory_stats()
        total = stats["bytes_limit"]
        return Device(device.platform, device.device_kind, total, total - stats["bytes_in_use"])

    def limit_bytes(self, memory_limit: str | int | None) -> int:
        if memory_limit is None:
            return self.free_bytes
        return parse_size(memory_limit, self.total_bytes)

    def allowance_bytes(self) -> int:
        """What the back end holds beyond XLA's analysis. docs/results.md has the measurements."""
        if self.platform != "cpu":
            return 64 * MIB
        return (40 + (os.cpu_count() or 1)) * MIB

    def cache_bytes(self) -> int:
        """How large the temporaries of a tight loop may be before they slow it down."""
        return MIB if self.platform == "cpu" else 32 * MIB

    def input_bytes(self, batch_bytes: int, reader_bytes: int) -> int:
        """Batches on their way to the device, which on CPU share its memory."""
        if self.platform != "cpu":
            return 0
        return 3 * batch_bytes + max(reader_bytes, _READER_BYTES)

    def compiler_options(self) -> dict[str, Any]:
        if self.platform != "cpu":
            return {}
        options: dict[str, Any] = {
            "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
            # Without this, every weight and moment is copied before it is updated in place.
            "xla_cpu_copy_insertion_use_region_analysis": True,
            # YNNPACK's convolutions and matmuls take hundreds of MiB that no analysis shows.
            YNN_OPTION: "LIBRARY_FUSION_TYPE_REDUCE",
            # Higher levels compile up to six times longer, for a step that is no faster.
            "xla_backend_optimization_level": 1,
        }
        if jax.__version_info__ < (0, 11):
            # jax 0.10 drops the barriers around recomputation so early that it saves nothing,
            options["xla_disable_hlo_passes"] = "cse_barrier_expander"
            # and its newer code generator needs 500 MiB more to compile, for no faster code.
            options["xla_cpu_use_fusion_emitters"] = False
        return options

    def watch(self) -> Watch:
        """Starts to observe. Call it after compiling and before any state exists."""
        return _host.ResidentWatch() if self.platform == "cpu" else _AllocatorWatch()


class _AllocatorWatch:
    runtime_bytes = 0

    def peak_bytes(self) -> int:
        return int(jax.local_devices()[0].memory_stats()["peak_bytes_in_use"])

    def close(self) -> None:
        """The allocator keeps its own count, so there is nothing to stop."""
