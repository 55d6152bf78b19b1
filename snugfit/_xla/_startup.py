"""What must be said before JAX starts: how many CPU devices, and how much of a GPU."""

import os
from collections.abc import Iterable

import jax

from snugfit._xla._driver import (
    LIBRARY_BYTES,
    CardMemory,
    fullest_card,
    installed_cuda,
    why_card_is_idle,
)
from snugfit._xla._pool import request_bytes

_PATIENCE = (
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1800 "
    "--xla_cpu_collective_call_terminate_timeout_seconds=3600"
)
"""CPU devices that share cores can reach a collective minutes apart. XLA would abort after 40 s."""


def card_to_use(ordinals: Iterable[int]) -> CardMemory | None:
    """The fullest of these cards, or None if JAX will not run on them."""
    return fullest_card(ordinals) if installed_cuda() and not _wants_cpu() else None


def idle_card_advice() -> str | None:
    """For a machine with a card that JAX does not use, though nobody asked for the CPU."""
    return why_card_is_idle() if jax.default_backend() == "cpu" and not _wants_cpu() else None


def _wants_cpu() -> bool:
    return bool(jax.config.values["jax_platforms"] == "cpu")


def cap_gpu_allocator(limit_bytes: int | None, card: CardMemory) -> None:
    """To the limit, or to what is free if that is less. JAX's own default is 75% of the card.

    Without a limit, a share that the user has set in the environment stands.
    """
    names = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    if limit_bytes is None and any(name in os.environ for name in names):
        return
    room_bytes = max(card.free_bytes - LIBRARY_BYTES, 1)
    os.environ.pop(names[1], None)  # JAX refuses to see both names.
    pool_bytes = request_bytes(min(limit_bytes or room_bytes, room_bytes))
    # The share is of the whole card, however much of it is free.
    os.environ[names[0]] = f"{pool_bytes / card.total_bytes:.12f}"


def set_cpu_devices(count: int) -> None:
    """Raises RuntimeError if JAX has already started with another number."""
    jax.config.update("jax_num_cpu_devices", count)
    if count > 1 and _PATIENCE not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{_PATIENCE} {flags}"
