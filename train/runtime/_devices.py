"""Starting JAX on the devices that the flags name."""

import jax

from snugfit.machine import Devices, prepare_process
from train.common._errors import InputError
from train.common._sizes import GIB, parse_size

_MAX_DEVICES = 1024


def start_devices(
    count: int | None = None, memory_limit: str | int | None = None, target: str | None = None
) -> Devices:
    """Makes the settings that hold for the whole process, so only a run or a command calls it."""
    if count is not None and not 1 <= count <= _MAX_DEVICES:
        raise InputError(f"--devices must be from 1 to {_MAX_DEVICES}, not {count}.")
    if memory_limit is not None:
        parse_size(memory_limit, GIB)
    try:
        if not jax.distributed.is_initialized():
            prepare_process(memory_limit, count, target=target)
        return Devices.find(count, memory_limit, target)
    except ValueError as error:
        if not str(error).startswith("devices="):
            raise InputError(str(error)) from None
        remedy = "To plan for cards that you do not have, use report --target."
        raise InputError(f"--{error} {remedy}") from None
