"""The memory that the trainer itself takes of the host, beside its compiled programs."""

from collections.abc import Sequence
from typing import NamedTuple

from snugfit.machine import Devices
from train.common._sizes import MIB
from train.runtime._arrays import share_bytes
from train.step._programs import BatchProgram
from train.workdir._checkpoints import CHECKPOINT_BUFFER_BYTES

READER_BYTES = 8 * MIB
"""Set aside for decoding an example, so that a report without data holds for ordinary data."""
_BATCHES_ON_THEIR_WAY = 3


class HostShare(NamedTuple):
    """On CPU it counts towards the limit, and the devices of a process share it."""

    devices: Devices
    reading_bytes: int

    @staticmethod
    def of(devices: Devices, programs: Sequence[BatchProgram], reader_bytes: int) -> "HostShare":
        batch_bytes = max((share_bytes(program.batch) for program in programs), default=0)
        own_bytes = batch_bytes * devices.sharing // devices.count
        return HostShare(
            devices, _BATCHES_ON_THEIR_WAY * own_bytes + max(reader_bytes, READER_BYTES)
        )

    def charged(self, size_bytes: int) -> int:
        """What so much of a process's memory takes from the limit of each device."""
        return size_bytes // self.devices.sharing if self.devices.platform == "cpu" else 0

    def saving_bytes(self, largest_bytes: int, state_bytes: int) -> int:
        """The two buffers through which a process saves or restores its shares of the state."""
        return (
            2 * max(min(CHECKPOINT_BUFFER_BYTES, state_bytes), largest_bytes) * self.devices.sharing
        )
