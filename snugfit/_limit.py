"""The memory limit, as the user gives it."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from snugfit._sizes import GIB, MIB, parse_size
from snugfit._xla._analysis import size_bytes
from snugfit._xla._machine import total_and_free_bytes

Size = str | int | float


class Limit(NamedTuple):
    size_bytes: int
    is_default: bool
    """Whether it is what the device has free, which differs a little from run to run."""


def check_limit(memory_limit: Any) -> None:
    """Refuses a limit that cannot be read, without starting JAX."""
    if memory_limit is not None:
        limit_bytes(memory_limit, GIB)


def resolve_limit(memory_limit: Size | None, device: Any, arrays: Iterable[Any]) -> Limit:
    """`arrays` count towards the limit, so those that exist already are added to what is free."""
    if memory_limit is None:
        present = {id(array): array for array in arrays if _lies_on(array, device)}
        return Limit(total_and_free_bytes(device)[1] + size_bytes(list(present.values())), True)
    total_bytes = total_and_free_bytes(device)[0] if "%" in str(memory_limit) else 0
    return Limit(limit_bytes(memory_limit, total_bytes), False)


def limit_bytes(memory_limit: Any, total_bytes: int) -> int:
    """A float such as 2e9 is a number of bytes."""
    is_bytes = isinstance(memory_limit, float) and MIB <= memory_limit < math.inf
    try:
        return parse_size(int(memory_limit) if is_bytes else memory_limit, total_bytes)
    except ValueError as error:
        raise ValueError(f"memory_limit: {error}") from None


def _lies_on(array: Any, device: Any) -> bool:
    return isinstance(array, jax.Array) and device in array.sharding.device_set
