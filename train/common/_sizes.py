"""The library's memory sizes, where one that cannot be read is the user's mistake."""

from snugfit import machine
from snugfit.machine import format_size
from train.common._errors import InputError

__all__ = ["GIB", "MIB", "format_size", "parse_size"]

MIB, GIB = 2**20, 2**30


def parse_size(size: str | int, total_bytes: int) -> int:
    """The bytes in `size`. A percentage is taken of `total_bytes`."""
    try:
        return machine.parse_size(size, total_bytes)
    except ValueError as error:
        raise InputError(str(error)) from None
