"""What must be said before JAX starts: how many CPU devices, and how much of a GPU."""

import os

import jax

from snugfit._xla._driver import LIBRARY_BYTES, CardMemory

_PATIENCE = (
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=1800 "
    "--xla_cpu_collective_call_terminate_timeout_seconds=3600"
)
"""CPU devices that share cores can reach a collective minutes apart. XLA would abort after 40 s."""


def cap_gpu_allocator(limit_bytes: int | None, card: CardMemory) -> None:
    """To the limit, or to what is free if that is less. JAX's own default is 75% of the card.

    Without a limit, a share that the user has set in the environment stands.
    """
    names = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
    if limit_bytes is None and any(name in os.environ for name in names):
        return
    room_bytes = max(card.free_bytes - LIBRARY_BYTES, 1)
    os.environ.pop(names[1], None)  # JAX refuses to see both names.
    # The share is of the whole card, however much of it is free.
    os.environ[names[0]] = f"{min(limit_bytes or room_bytes, room_bytes) / card.total_bytes:.9f}"


def set_cpu_devices(count: int) -> None:
    """Raises RuntimeError if JAX has already started with another number."""
    jax.config.update("jax_num_cpu_devices", count)
    if count > 1 and _PATIENCE not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{_PATIENCE} {flags}"
