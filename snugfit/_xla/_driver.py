"""What NVIDIA's driver says about the visible cards. JAX need not have started."""

import ctypes
import importlib.util
from typing import Any, NamedTuple

from snugfit._sizes import MIB

LIBRARY_BYTES = 512 * MIB
"""Left free on a card for cuBLAS, cuDNN and NCCL, which allocate outside JAX's allocator."""
CONTEXT_BYTES = 256 * MIB
"""Taken for the CUDA context of a card that is not here. A real card's is measured."""


class CardMemory(NamedTuple):
    total_bytes: int
    free_bytes: int
    """What neither this process, its context included, nor any other holds."""


def card_count() -> int:
    count = ctypes.c_int()
    driver = _driver()
    return 0 if driver is None or driver.cuDeviceGetCount(ctypes.pointer(count)) else count.value


def card_memory(ordinal: int = 0) -> CardMemory | None:
    """None without such a card."""
    card, context = ctypes.c_int(), ctypes.c_void_p()
    total, free = ctypes.c_size_t(), ctypes.c_size_t()
    driver = _driver()
    if driver is None or driver.cuDeviceGet(ctypes.pointer(card), ordinal):
        return None
    if driver.cuDeviceTotalMem_v2(ctypes.pointer(total), card):
        return None
    # Only a context can ask what is free. A card that has no room even for that has nothing free.
    if not driver.cuDevicePrimaryCtxRetain(ctypes.pointer(context), card):
        if not driver.cuCtxPushCurrent_v2(context):
            driver.cuMemGetInfo_v2(ctypes.pointer(free), ctypes.pointer(ctypes.c_size_t()))
            driver.cuCtxPopCurrent_v2(ctypes.pointer(context))
        driver.cuDevicePrimaryCtxRelease_v2(card)
    return CardMemory(total.value, free.value)


def installed_cuda() -> int | None:
    """The version of CUDA for which JAX's plugin is installed."""
    return next((n for n in (13, 12) if importlib.util.find_spec(f"jax_cuda{n}_plugin")), None)


def _driver() -> Any:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver
