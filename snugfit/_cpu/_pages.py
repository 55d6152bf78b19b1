"""Sparing a CPU program the page faults that fresh memory costs: up to a fifth of a large step."""

import contextlib
import ctypes
import mmap
import time
from collections.abc import Callable
from typing import Any

import jax

from snugfit._cpu._host import GLIBC, tune_allocator
from snugfit._sizes import MIB

WORTHWHILE_BYTES = 32 * MIB
_MARGIN_BYTES = 4 * MIB
"""How far the system may move a mapping to align it."""
_TRIES, _PAUSE_SECONDS = 20, 0.001


def in_tuned_memory(start: Callable[[], Any], size: int, spare_bytes: int, count: int = 1) -> Any:
    """As `in_huge_pages`, while the heap keeps as much scratch as `spare_bytes` allows."""
    tune_allocator(spare_bytes)
    try:
        return in_huge_pages(start, size, count)
    finally:
        tune_allocator()


def in_huge_pages(start: Callable[[], Any], size: int, count: int) -> Any:
    """The results of `start`, whose `count` devices each have `size` bytes of temporaries.

    XLA maps these anew for each call, in another thread, and does not say where. They will lie
    where blocks of their size would lie now. A wrong guess loses nothing but the saving.
    """
    worthwhile = GLIBC is not None and size >= WORTHWHILE_BYTES
    addresses = _next_addresses(size, count) if worthwhile else []
    results = start()
    _wait_until(lambda: all(_advise(address, size) for address in addresses))
    jax.block_until_ready(results)
    # They are unmapped a moment later. Until then, the next guess would be wrong.
    _wait_until(lambda: not any(_advise(address, size) for address in addresses))
    return results


def _wait_until(condition: Callable[[], bool]) -> None:
    for _ in range(_TRIES):
        if condition():
            return
        time.sleep(_PAUSE_SECONDS)


def _next_addresses(size: int, count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        try:
            blocks = [
                stack.enter_context(mmap.mmap(-1, size, mmap.MAP_PRIVATE)) for _ in range(count)
            ]
        except OSError:  # XLA will fail too, with the error that leads to a tighter plan.
            return []
        return [ctypes.addressof(ctypes.c_char.from_buffer(block)) for block in blocks]


def _advise(address: int, size: int) -> bool:
    """Asks for huge pages, which fails unless the block is mapped."""
    assert GLIBC is not None
    inner = ctypes.c_void_p(address + _MARGIN_BYTES), ctypes.c_size_t(size - 2 * _MARGIN_BYTES)
    return not GLIBC.madvise(*inner, mmap.MADV_HUGEPAGE)
