"""Observing the peak that a run really reaches, on any kind of device."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from snugfit._cpu import _host

_SAMPLE_SECONDS = 0.004


class PeakMonitor:
    """Follows how far the memory of each device rises above its level when the monitor began.

    The kernel's or the allocator's high-water mark is exact, but only once it passes what compiling
    and timing kernels reached. Below that, a thread samples.
    """

    def __init__(self, devices: Sequence[Any]) -> None:
        """`devices` are those of this process. CPU devices share its resident memory."""
        _host.trim()
        process = psutil.Process()  # It is made once, since the level is read every few ms.
        self._level: Callable[[], int] = lambda: process.memory_info().rss
        self._mark: Callable[[], int] = _host.high_water_bytes
        self._sharing = len(devices)
        if devices[0].platform != "cpu":
            self._level = lambda: _highest(devices, "bytes_in_use")
            self._mark = lambda: _highest(devices, "peak_bytes_in_use")
            self._sharing = 1
        self.runtime_bytes = self._sampled = self._level()
        """What was there before, such as imports and the compiler. The limit does not count it."""
        self._earlier_mark = self._mark()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def peak_bytes(self) -> int:
        """The highest rise so far, for one device."""
        mark = self._mark()
        exact = mark if mark > self._earlier_mark else 0
        return (max(exact, self._sampled, self._level()) - self.runtime_bytes) // self._sharing

    def process_peak_bytes(self) -> int:
        """The most that the whole process has ever had resident, compiling included."""
        return _host.high_water_bytes()

    def close(self) -> None:
        """Stops sampling."""
        self._closed.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._closed.wait(_SAMPLE_SECONDS):
            self._sampled = max(self._sampled, self._level())


def _highest(devices: Sequence[Any], statistic: str) -> int:
    """Some allocators keep no statistics."""
    return max(int((device.memory_stats() or {}).get(statistic, 0)) for device in devices)
