"""What follows from the way in which JAX's GPU allocator sizes its pool, and hands it out."""

from snugfit._sizes import MIB

_PAGE_BYTES = 2 * MIB
_ROUNDING_BYTES = 8 * MIB
"""How far a pool may fall short of the limit to which it was capped. The allowance covers it."""
_ALWAYS_SPLIT_BYTES = 128 * MIB


def request_bytes(limit_bytes: int) -> int:
    """What to ask for, so that the pool is within the limit once it is rounded up to pages."""
    return max(limit_bytes // _PAGE_BYTES * _PAGE_BYTES - _PAGE_BYTES // 2, 1)


def room_for(limit_bytes: int, free_bytes: int) -> int:
    """The limit, if what is free falls short of it only by the pool's rounding."""
    return limit_bytes if 0 < limit_bytes - free_bytes <= _ROUNDING_BYTES else free_bytes


def spare_bytes(largest_array_bytes: int) -> int:
    """How much of the pool must stay free, so that no array takes the room of those after it.

    The allocator gives an array the whole of a free block, unless what would be left is at least
    as large as the array, or 128 MiB.
    """
    return min(largest_array_bytes, _ALWAYS_SPLIT_BYTES) + _ROUNDING_BYTES
