"""The devices that a whole program runs on, or is planned for, and how much memory they have."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jaxlib import xla_client

from snugfit import _process
from snugfit._compat_calls import has_started
from snugfit._cpu import _host
from snugfit._limit import Size, check_limit, limit_bytes
from snugfit._placement import check_devices
from snugfit._sizes import MIB
from snugfit._xla._cards import find_card, stand_ins
from snugfit._xla._driver import card_count, installed_cuda
from snugfit._xla._machine import total_and_free_bytes
from snugfit._xla._margin import margin_bytes
from snugfit._xla._monitor import PeakMonitor
from snugfit._xla._platform import allowance_bytes, compiler_options
from snugfit._xla._pool import room_for
from snugfit._xla._startup import card_to_use


def prepare_process(
    memory_limit: Size | None = None,
    devices: int | None = None,
    *,
    target: str | None = None,
    cards: Sequence[int] | None = None,
) -> None:
    """`configure_process` for a command, which leaves alone whatever JAX has already settled.

    With a `target` no card is used. `cards` are the ordinals that this process is to take.
    """
    check_limit(memory_limit)
    check_devices(devices)
    unused = installed_cuda() and (target or not card_count())
    if unused and not has_started() and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")  # Or the plugin prints why it found no GPU.
    card = None if target else card_to_use(cards or range(devices or 1))
    _process.configure(
        memory_limit, None if target else devices, card, tight=memory_limit is not None
    )


@dataclass(frozen=True)
class Devices:
    """Some devices of one kind, with the `total_bytes` and `free_bytes` of one."""

    platform: str
    name: str
    total_bytes: int
    free_bytes: int
    members: tuple[Any, ...]
    target: str | None = None
    """Set if the members only stand in for this card: they compile, and run nothing."""

    @staticmethod
    def find(
        count: int | None = None, memory_limit: Size | None = None, target: str | None = None
    ) -> "Devices":
        """Without a `count`, one device, or all of them if there are several processes.

        For a device that does not say how much memory it has, `memory_limit` stands in.
        """
        check_devices(count)
        if target:
            card = find_card(target)
            sizes = card.memory_mib * MIB, card.room_bytes
            return Devices("gpu", card.name, *sizes, stand_ins(card, count or 1), target)
        first, present = jax.local_devices()[0], len(jax.devices())
        name = "CPU" if first.platform == "cpu" else first.device_kind
        one = Devices(first.platform, name, *_sizes(first, memory_limit), (first,))
        alone = jax.process_count() == 1
        count = count or (1 if alone else present)
        found = one.with_count(count) if alone or count == present else None
        if found is None:
            raise ValueError(f"devices={count} does not match the {present} x {name} found.")
        if found.platform == "cpu":
            return found
        # Another program may be using one of the cards.
        free_bytes = min(_sizes(member, memory_limit)[1] for member in found.own)
        return dataclasses.replace(found, free_bytes=free_bytes)

    @property
    def count(self) -> int:
        return len(self.members)

    @property
    def own(self) -> list[Any]:
        """Those of this process."""
        mine = [member for member in self.members if member.process_index == jax.process_index()]
        return list(self.members) if self.target else mine

    @property
    def sharing(self) -> int:
        """How many of them share this process's memory."""
        return max(1, len(self.own))

    def with_count(self, count: int) -> "Devices | None":
        """The same kind in another number, if this process can compile for that many."""
        if self.target:
            return dataclasses.replace(self, members=stand_ins(find_card(self.target), count))
        members = tuple(jax.devices()[:count])
        if self.platform != "cpu":
            return dataclasses.replace(self, members=members) if len(members) == count else None
        grown = dataclasses.replace(
            self, members=members if len(members) == count else _more_cpu_devices(count)
        )
        total, free = (size // grown.sharing for size in _host.total_and_free_bytes())
        return dataclasses.replace(grown, total_bytes=total, free_bytes=free)

    def as_default(self) -> Any:
        """A context in which `devices=count` means these devices."""
        return jax.default_device(None if self.target else self.own[0])

    def limit_bytes(self, memory_limit: Size | None) -> int:
        if memory_limit is None:
            return self.free_bytes
        size_bytes = limit_bytes(memory_limit, self.total_bytes)
        return min(size_bytes, self.free_bytes) if self.target else size_bytes

    def room_bytes(self, host_free_bytes: int, limit_bytes: int) -> int:
        """What each device can really hold, if this process may take that much of the host."""
        if self.platform == "cpu":
            return host_free_bytes // self.sharing
        return room_for(limit_bytes, self.free_bytes)

    def allowance_bytes(self) -> int:
        """What a plan sets aside on each for the memory that XLA's analysis does not show."""
        real = self.platform != "cpu" and not self.target
        margin = margin_bytes(self.own[0]) if real else 0
        return allowance_bytes(self.platform, self.count, self.sharing) + margin

    def compiler_options(self) -> dict[str, Any]:
        """Those that snugfit compiles with."""
        return compiler_options(self.platform, self.count)

    def monitor(self) -> PeakMonitor:
        """Starts to observe the peak. Call it after compiling and before any state exists."""
        return PeakMonitor(self.own)


def host_total_and_free_bytes() -> tuple[int, int]:
    """Of the machine, or of a container or a Slurm job where that has less."""
    return _host.total_and_free_bytes()


def _sizes(device: Any, memory_limit: Size | None) -> tuple[int, int]:
    try:
        return total_and_free_bytes(device)
    except ValueError:
        if memory_limit is None or "%" in str(memory_limit):
            raise
        return (size_bytes := limit_bytes(memory_limit, 0)), size_bytes


@functools.cache
def _more_cpu_devices(count: int) -> tuple[Any, ...]:
    """For a process in which JAX has already started with fewer."""
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return tuple(client.devices())
