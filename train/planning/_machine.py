"""What this machine has free for a run, whatever limit was named."""

import dataclasses
import socket
import zlib
from typing import NamedTuple

from snugfit.machine import Devices, host_total_and_free_bytes, release_memory
from train.reports._report import Report
from train.runtime import _processes as processes


class Room(NamedTuple):
    device_bytes: int
    """For each device."""
    host_bytes: int
    """For each process."""

    def added_to(self, report: Report) -> Report:
        if report.compiled_only:
            return report
        return dataclasses.replace(
            report, machine_bytes=self.device_bytes, host_free_bytes=self.host_bytes
        )


def room(devices: Devices, limit_bytes: int, *, together: bool = True) -> Room:
    """As of now. `together`, all processes must ask, and all get the least that any of them has."""
    from_all = processes.from_all if together else lambda value: [value]
    release_memory()
    here = zlib.crc32(socket.gethostname().encode())
    neighbours = from_all(here).count(here)
    host_bytes = min(from_all(host_total_and_free_bytes()[1] // neighbours))
    return Room(min(from_all(devices.room_bytes(host_bytes, limit_bytes))), host_bytes)
