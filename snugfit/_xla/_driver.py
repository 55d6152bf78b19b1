"""What NVIDIA's driver says about the visible cards. JAX need not have started.

`run.py` reads this file before anything is installed, so it imports only Python's own modules.
"""

import ctypes
import importlib.util
from collections.abc import Iterable
from typing import Any, NamedTuple

LIBRARY_BYTES = 512 * 2**20
"""Left free on a card for cuBLAS, cuDNN and NCCL, which allocate outside JAX's allocator."""
CONTEXT_BYTES = 256 * 2**20
"""Taken for the CUDA context of a card that is not here. A real card's is measured."""
OLDEST_CAPABILITY = {13: (7, 5), 12: (5, 2)}
"""The oldest card that JAX supports with each version of CUDA."""
EXTRAS = {13: "cuda", 12: "cuda12"}
_MAJOR, _MINOR = 75, 76
"""The driver's numbers for the two parts of a card's compute capability."""


class CardMemory(NamedTuple):
    total_bytes: int
    free_bytes: int
    """What neither this process, its context included, nor any other holds."""


class Suitable(NamedTuple):
    cuda: int | None
    """The newest version that the driver and every card support, if JAX has one."""
    reason: str


def card_count() -> int:
    """How many NVIDIA cards this process can see."""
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


def fullest_card(ordinals: Iterable[int]) -> CardMemory | None:
    """JAX takes the same share of every card, so the one with the least free decides."""
    cards = filter(None, map(card_memory, ordinals))
    return min(cards, key=lambda card: card.free_bytes / card.total_bytes, default=None)


def suitable_cuda() -> Suitable | None:
    """The newest CUDA that suits the cards and their driver, and why. None without a card."""
    if not (count := card_count()):
        return None
    driver, version = _driver(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    newest = version.value // 1000
    capability, name = min(_describe(driver, ordinal) for ordinal in range(count))
    usable = (n for n, oldest in OLDEST_CAPABILITY.items() if n <= newest and capability >= oldest)
    card = "{} has compute capability {}.{}".format(name, *capability)
    return Suitable(next(usable, None), f"{card}, and its driver supports CUDA up to {newest}")


def why_card_is_idle() -> str | None:
    """What to tell someone whose JAX has started on the CPU, if they have a card."""
    if (suitable := suitable_cuda()) is None:
        return None
    if suitable.cuda is None:
        return (
            f"This runs on the CPU. {suitable.reason}, but JAX needs compute capability 5.2 and "
            "CUDA 12 (driver 525)."
        )
    return (
        f"This runs on the CPU, because JAX has no working CUDA here. {suitable.reason}. To use "
        f"it, run: pip install 'jax[cuda{suitable.cuda}]'"
    )


def installed_cuda() -> int | None:
    """The version of CUDA for which JAX's plugin is installed."""
    return next((n for n in EXTRAS if importlib.util.find_spec(f"jax_cuda{n}_plugin")), None)


def _describe(driver: Any, ordinal: int) -> tuple[tuple[int, int], str]:
    card, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.pointer(card), ordinal)
    driver.cuDeviceGetAttribute(ctypes.pointer(major), _MAJOR, card)
    driver.cuDeviceGetAttribute(ctypes.pointer(minor), _MINOR, card)
    driver.cuDeviceGetName(name, len(name), card)
    return (major.value, minor.value), name.value.decode(errors="replace")


def _driver() -> Any:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver
