"""What must be said before JAX starts: which platform, how many CPU devices, how much GPU."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jaxlib import xla_client

from snugfit._compat_calls import has_started
from snugfit._xla._driver import card_count, installed_cuda
from snugfit._xla._startup import cap_gpu_allocator, card_to_use, set_cpu_devices
from train.common._sizes import parse_size


def prepare(
    devices: int | None,
    memory_limit: str | int | None,
    *,
    target: bool,
    cards: Sequence[int] | None = None,
) -> None:
    """For so many `devices`, or these `cards`. Once JAX has started, this changes nothing."""
    if has_started():
        return
    card = None if target else card_to_use(cards or range(devices or 1))
    if installed_cuda() and (target or not card_count()) and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")  # Or the plugin prints why it found no GPU.
    if card is not None:
        limit_bytes = None if memory_limit is None else parse_size(memory_limit, card.total_bytes)
        cap_gpu_allocator(limit_bytes, card)
    elif devices is not None:
        set_cpu_devices(devices)


@functools.cache
def more_cpu_devices(count: int) -> tuple[Any, ...]:
    """For a process in which JAX has already started with fewer."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())
