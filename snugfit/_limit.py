"""The memory limit, as the user gives it."""

import math
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from snugfit._hosts import from_all
from snugfit._layout import share_bytes
from snugfit._placement import Placement
from snugfit._sizes import GIB, MIB, format_size, parse_size
from snugfit._xla._machine import total_and_free_bytes
from snugfit._xla._pool import room_for
from snugfit._xla._startup import idle_card_advice

Size = str | int | float

_NOTABLE_SHARE = 0.95


class Limit(NamedTuple):
    size_bytes: int
    is_default: bool
    """Whether it is what the device has free, which differs a little from run to run."""


def check_limit(memory_limit: Any) -> None:
    """Refuses a limit that cannot be read, without starting JAX."""
    if memory_limit is not None:
        limit_bytes(memory_limit, GIB)


def resolve_limit(memory_limit: Size | None, placement: Placement, arrays: Iterable[Any]) -> Limit:
    """For each device. An accelerator's is never above what is really free on it.

    `arrays` count towards the limit, so those that exist already are added to what is free.
    """
    if placement.card is None and (advice := idle_card_advice()):
        warnings.warn(advice, stacklevel=1)  # Python shows it once.
    if memory_limit is not None and placement.platform == "cpu" and "%" not in str(memory_limit):
        return Limit(min(from_all(placement, [limit_bytes(memory_limit, 0)]))[0], False)
    try:
        total_bytes, room_bytes = _total_and_room_bytes(placement, arrays)
    except ValueError:
        if memory_limit is None or "%" in str(memory_limit):
            raise
        total_bytes = room_bytes = limit_bytes(memory_limit, 0)
    asked_bytes = room_bytes if memory_limit is None else limit_bytes(memory_limit, total_bytes)
    if placement.card is None:
        room_bytes = room_for(asked_bytes, room_bytes)
    size_bytes = asked_bytes if placement.platform == "cpu" else min(asked_bytes, room_bytes)
    if size_bytes < _NOTABLE_SHARE * asked_bytes and placement.card is None:
        warnings.warn(
            f"The limit is {format_size(asked_bytes)}, but only {format_size(room_bytes)} of the "
            "device can be had, so that is planned for. JAX takes 75% of a card unless "
            "snugfit.configure_process is called first.",
            stacklevel=2,
        )
    varies = (memory_limit is None or size_bytes < asked_bytes) and placement.card is None
    return Limit(min(from_all(placement, [size_bytes]))[0], varies)


def _total_and_room_bytes(placement: Placement, arrays: Iterable[Any]) -> tuple[int, int]:
    if card := placement.card:
        return card.memory_mib * MIB, card.room_bytes
    present = {id(array): array for array in arrays if isinstance(array, jax.Array)}.values()
    sharing = len(placement.own) if placement.platform == "cpu" else 1
    totals, rooms = [], []
    for device in placement.own:
        total_bytes, free_bytes = total_and_free_bytes(device)
        here = (array for array in present if device in array.sharding.device_set)
        totals.append(total_bytes // sharing)
        rooms.append(free_bytes // sharing + sum(share_bytes(x, x.sharding) for x in here))
    return min(totals), min(rooms)


def limit_bytes(memory_limit: Any, total_bytes: int) -> int:
    """A float such as 2e9 is a number of bytes."""
    is_bytes = isinstance(memory_limit, float) and MIB <= memory_limit < math.inf
    try:
        return parse_size(int(memory_limit) if is_bytes else memory_limit, total_bytes)
    except ValueError as error:
        raise ValueError(f"memory_limit: {error}") from None
