"""The devices that a run is planned for: their memory, compiler options and observed peak."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax

from snugfit._cpu import _host
from snugfit._cpu._pages import in_tuned_memory
from snugfit._xla import _platform
from snugfit._xla._machine import total_and_free_bytes
from train._errors import InputError
from train._sizes import MIB, parse_size
from train.memory import _backend
from train.memory._cards import Card, find_card, stand_ins

MAX_DEVICES = 1024
_READER_BYTES = 8 * MIB
"""Set aside for decoding an example, so that a report without data holds for ordinary data."""
_DRIVER_BYTES = 768 * MIB
"""Left free on a GPU for the CUDA context and its libraries, which no allocator counts."""
_ROUNDING_BYTES = 8 * MIB
"""How far a GPU's allocator may fall short of the limit to which it was capped."""


class Watch(Protocol):
    runtime_bytes: int
    """The fixed footprint of imports and compiler, which the limit does not count."""

    def peak_bytes(self) -> int: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Device:
    """One kind of device, and all of that kind that the run uses. Sizes are those of one."""

    platform: str
    name: str
    total_bytes: int
    free_bytes: int
    members: tuple[Any, ...]
    card: Card | None = None
    """Set if the members only stand in for this card: they compile, and run nothing."""

    @staticmethod
    def default(
        count: int | None = None, memory_limit: str | int | None = None, target: str | None = None
    ) -> "Device":
        """Starts JAX. Without a `count`, one device, or all of them if there are many processes."""
        if count is not None and not 1 <= count <= MAX_DEVICES:
            raise InputError(f"--devices must be from 1 to {MAX_DEVICES}, not {count}.")
        _host.tune_allocator()
        if not jax.distributed.is_initialized():
            _backend.prepare(None if target else count, memory_limit, target=bool(target))
        if target:
            card = find_card(target)
            total = card.memory_mib * MIB
            members = stand_ins(card, count or 1)
            return Device("gpu", card.name, total, total - _DRIVER_BYTES, members, card)
        first, present = jax.local_devices()[0], tuple(jax.devices())
        name = "CPU" if first.platform == "cpu" else first.device_kind
        one = Device(first.platform, name, *total_and_free_bytes(first), (first,))
        alone = jax.process_count() == 1
        count = count or (1 if alone else len(present))
        found = one.with_count(count) if alone or count == len(present) else None
        if found is None:
            raise InputError(
                f"--devices={count} does not match the {len(present)} x {one.name} found. "
                "To plan for cards that you do not have, use report --target."
            )
        return found

    @property
    def count(self) -> int:
        return len(self.members)

    def with_count(self, count: int) -> "Device | None":
        """The same kind in another number, if this process can compile for that many."""
        if self.card is not None:
            return dataclasses.replace(self, members=stand_ins(self.card, count))
        members = tuple(jax.devices()[:count])
        if self.platform != "cpu":
            return dataclasses.replace(self, members=members) if len(members) == count else None
        if len(members) < count:
            members = _backend.more_cpu_devices(count)
        grown = dataclasses.replace(self, members=members)
        total, free = (n // grown._sharing for n in _host.total_and_free_bytes())
        return dataclasses.replace(grown, total_bytes=total, free_bytes=free)

    def limit_bytes(self, memory_limit: str | int | None) -> int:
        if memory_limit is None:
            return self.free_bytes
        return parse_size(memory_limit, self.total_bytes)

    def room_bytes(self, host_free_bytes: int, limit_bytes: int) -> int:
        """What each device can really hold, if this process may take that much of the host."""
        if self.platform == "cpu":
            return host_free_bytes // self._sharing
        card_bytes = self.total_bytes - _DRIVER_BYTES * (self.platform == "gpu")
        # An allocator that was capped to the limit says nothing about the card. One that started
        # earlier, with less, cannot grow.
        holds_limit = self.free_bytes + _ROUNDING_BYTES >= limit_bytes
        return card_bytes if holds_limit else min(self.free_bytes, card_bytes)

    def allowance_bytes(self, caller_bytes: int = 0) -> int:
        return _platform.allowance_bytes(self.platform, self.count, self._sharing, caller_bytes)

    def scratch_bytes(self, program_bytes: int) -> int:
        return _platform.scratch_bytes(self.platform, program_bytes)

    def cache_bytes(self) -> int:
        return _platform.cache_bytes(self.platform)

    def input_bytes(self, batch_bytes: int, reader_bytes: int) -> int:
        """Batches on their way to the device, which on CPU share its memory."""
        if self.platform != "cpu":
            return 0
        return 3 * batch_bytes + max(reader_bytes, _READER_BYTES) // self._sharing

    def host_bytes(self, batch_bytes: int, reader_bytes: int, own_bytes: int) -> int:
        """What a process needs beside its accelerators, if it holds `own_bytes` for each."""
        return self._sharing * (3 * batch_bytes + own_bytes) + max(reader_bytes, _READER_BYTES)

    def compiler_options(self) -> dict[str, Any]:
        return _platform.compiler_options(self.platform, self.count)

    def run(self, start: Callable[[], Any], temporary_bytes: int, spare_bytes: int) -> Any:
        """Waits for the results, so that no two programs' temporaries overlap."""
        if self.platform != "cpu":
            return jax.block_until_ready(start())
        return in_tuned_memory(start, temporary_bytes, spare_bytes, self._sharing)

    def watch(self) -> Watch:
        """Starts to observe. Call it after compiling and before any state exists."""
        if self.platform == "cpu":
            return _host.ResidentWatch(self._sharing)
        return _AllocatorWatch(self._own)

    @property
    def _own(self) -> list[Any]:
        return [member for member in self.members if member.process_index == jax.process_index()]

    @property
    def _sharing(self) -> int:
        """How many devices share this process's memory."""
        return max(1, len(self._own))


@dataclass
class _AllocatorWatch:
    devices: list[Any]
    runtime_bytes: int = 0

    def peak_bytes(self) -> int:
        return max(int(device.memory_stats()["peak_bytes_in_use"]) for device in self.devices)

    def close(self) -> None:
        """The allocator keeps its own count, so there is nothing to stop."""
