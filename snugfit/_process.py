"""The settings that hold for a whole process. They change only when the user asks."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from snugfit._compat_calls import has_started
from snugfit._cpu import _host
from snugfit._cpu._pages import WORTHWHILE_BYTES, in_tuned_memory
from snugfit._limit import Size, check_limit, limit_bytes
from snugfit._placement import check_devices
from snugfit._xla._driver import CardMemory
from snugfit._xla._startup import cap_gpu_allocator, card_to_use, set_cpu_devices

_configured = False


def configure_process(memory_limit: Size | None = None, devices: int | None = None) -> None:
    """Makes memory that a call has freed leave the process too. Call it before JAX is first used.

    It stops glibc from keeping freed blocks, and has large temporaries on CPU put in huge pages.

    Args:
        memory_limit: On an NVIDIA GPU, JAX's allocator takes only this much of the card. The
            default is all that is free, less room for CUDA's own libraries.
        devices: Without a GPU, the number of CPU devices that JAX starts with.
    """
    check_limit(memory_limit)
    check_devices(devices)
    card = card_to_use(range(devices or 1))
    if has_started():
        if card is None and devices not in (None, count := len(jax.local_devices(backend="cpu"))):
            raise ValueError(
                f"devices={devices} comes too late, since JAX has started with {count}. "
                "Call snugfit.configure_process before any array is made."
            )
        if card is not None and memory_limit is not None:
            warnings.warn(
                "JAX has started, so its share of the GPU can no longer be capped. "
                "Call snugfit.configure_process before any array is made.",
                stacklevel=2,
            )
    configure(memory_limit, devices, card, tight=True)  # Any function may bring its own limit.


def configure(
    memory_limit: Size | None, devices: int | None, card: CardMemory | None, *, tight: bool
) -> None:
    """What can still be set, for this card or else for the CPU. `tight` counts every MiB there."""
    global _configured
    if card is None:  # Otherwise the limit is not on the host.
        _host.limit_arenas(tight=tight)
        _host.tune_allocator()
        if devices is not None and not has_started():
            set_cpu_devices(devices)
    elif not has_started():
        capped = None if memory_limit is None else limit_bytes(memory_limit, card.total_bytes)
        cap_gpu_allocator(capped, card)
    _configured = True


def release_freed_memory() -> None:
    """Returns what the compiler has left in the heap."""
    if _configured:
        _host.trim()


def run_on_cpu(
    start: Callable[[], list[Any]], temporary_bytes: int, spare_bytes: int, devices: int
) -> list[Any]:
    """Waits for the results, or the next call would allocate while this one still runs."""
    if _configured and temporary_bytes >= WORTHWHILE_BYTES:
        return in_tuned_memory(start, temporary_bytes, spare_bytes, devices)
    results = start()
    # They all become ready together. The gradient of an integer is a NumPy array.
    first = next((result for result in results if not isinstance(result, np.ndarray)), None)
    if first is None:
        jax.effects_barrier()
    else:
        first.block_until_ready()
    return results
