"""A stand-in for NVIDIA's driver, and for a card as JAX shows it."""

import ctypes
import dataclasses
import math
import os

import jax

from snugfit._xla import _startup

GIB = 2**30


@dataclasses.dataclass
class Driver:
    """Every call returns 0, which is success, unless it names a card that is not there."""

    free_gib: tuple = (8,)
    total_gib: int = 8
    capability: tuple = (8, 6)
    version: int = 13000

    def install(self, monkeypatch):
        """As in a process that has CUDA, and has not yet started JAX."""
        load = ctypes.CDLL
        monkeypatch.setattr(
            ctypes,
            "CDLL",
            lambda name, *a, **k: self if name == "libcuda.so.1" else load(name, *a, **k),
        )
        monkeypatch.setattr(_startup, "installed_cuda", lambda: 13)
        monkeypatch.setattr(_startup, "_wants_cpu", lambda: False)
        monkeypatch.setattr(os, "environ", {"SNUGFIT_CACHE": os.environ["SNUGFIT_CACHE"]})
        for module in ("snugfit._process", "snugfit._devices"):
            monkeypatch.setattr(f"{module}.has_started", lambda: False)
        monkeypatch.setattr("snugfit._process._configured", False)

    def _give(self, pointer, value):
        pointer.contents.value = int(value)
        return 0

    def cuInit(self, flags):
        return 0

    def cuDriverGetVersion(self, version):
        return self._give(version, self.version)

    def cuDeviceGetCount(self, count):
        return self._give(count, len(self.free_gib))

    def cuDeviceGet(self, card, ordinal):
        return self._give(card, ordinal) if ordinal < len(self.free_gib) else 101

    def cuDeviceGetAttribute(self, value, attribute, card):
        return self._give(value, self.capability[attribute - 75])

    def cuDeviceGetName(self, name, length, card):
        name.value = b"Some Card"
        return 0

    def cuDeviceTotalMem_v2(self, total, card):
        return self._give(total, self.total_gib * GIB)

    def cuDevicePrimaryCtxRetain(self, context, card):
        self._current = card.value
        return 0

    def cuMemGetInfo_v2(self, free, total):
        return self._give(free, self.free_gib[self._current] * GIB)

    cuCtxPushCurrent_v2 = cuCtxPopCurrent_v2 = cuDevicePrimaryCtxRelease_v2 = cuInit


@dataclasses.dataclass(eq=False)
class Gpu:
    stats: dict | None
    platform: str = "gpu"
    device_kind: str = "Some Card"
    local_hardware_id: int = 0
    process_index: int = 0

    def memory_stats(self):
        return self.stats

    def install(self, monkeypatch):
        for name in ("devices", "local_devices"):
            monkeypatch.setattr(jax, name, lambda *_, **__: [self])
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def allocator_gib(total_gib=8):
    """XLA rounds its pool up to pages of 2 MiB."""
    return math.ceil(float(os.environ["XLA_CLIENT_MEM_FRACTION"]) * total_gib * 512) / 512
