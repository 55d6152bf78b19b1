"""The memory that the trainer itself takes of the host, beside its compiled programs."""

from collections.abc import Sequence
from typing import NamedTuple

from snugfit.machine import Devices
from train.common._sizes import MIB
from train.runtime._arrays import share_bytes
from train.step._programs import BatchProgram
from train.task._chunks import leading_size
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
        waiting_bytes = _BATCHES_ON_THEIR_WAY * _own(devices, batch_bytes)
        return HostShare(devices, waiting_bytes + max(reader_bytes, READER_BYTES))

    def batches_bytes(self, program: BatchProgram) -> int:
        """What the host holds of a program's batches outside training, where none is read ahead.

        Those are the examples, their stack and the batch before. A lone example needs no stacking.
        """
        copies = _BATCHES_ON_THEIR_WAY if leading_size(program.batch) > 1 else 1
        return copies * _own(self.devices, share_bytes(program.batch))

    def charged(self, size_bytes: int) -> int:
        """What so much of a process's memory takes from the limit of each device."""
        return size_bytes // self.devices.sharing if self.devices.platform == "cpu" else 0

    def saving_bytes(self, largest_bytes: int, state_bytes: int) -> int:
        """The two buffers through which a process saves or restores its shares of the state."""
        return (
            2 * max(min(CHECKPOINT_BUFFER_BYTES, state_bytes), largest_bytes) * self.devices.sharing
        )


def _own(devices: Devices, batch_bytes: int) -> int:
    """This process's part of a batch."""
    return batch_bytes * devices.sharing // devices.count
