"""The devices that a run is planned for: their memory, compiler options and observed peak."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from snugfit._cpu import _host
from snugfit._cpu._pages import in_tuned_memory
from snugfit._placement import MAX_DEVICES
from snugfit._xla import _platform
from snugfit._xla._cards import Card, find_card, stand_ins
from snugfit._xla._machine import total_and_free_bytes
from snugfit._xla._margin import margin_bytes
from snugfit._xla._profile import Profile, profile_of
from snugfit._xla._startup import idle_card_advice
from snugfit._xla._watch import Watch
from train.common._console import say
from train.common._errors import InputError
from train.common._sizes import MIB, parse_size
from train.memory import _backend

_READER_BYTES = 8 * MIB
"""Set aside for decoding an example, so that a report without data holds for ordinary data."""
_ROUNDING_BYTES = 8 * MIB
"""How far a GPU's allocator may fall short of the limit to which it was capped."""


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
    margin_bytes: int = 0
    """What this kind of accelerator has needed beyond the plan, when it ran out of memory."""

    @staticmethod
    def default(
        count: int | None = None, memory_limit: str | int | None = None, target: str | None = None
    ) -> "Device":
        """Starts JAX. Without a `count`, one device, or all of them if there are many processes."""
        if count is not None and not 1 <= count <= MAX_DEVICES:
            raise InputError(f"--devices must be from 1 to {MAX_DEVICES}, not {count}.")
        if not jax.distributed.is_initialized():
            _backend.prepare(None if target else count, memory_limit, target=bool(target))
        if target or jax.default_backend() == "cpu":
            _host.tune_allocator()
        if target:
            try:
                card = find_card(target)
                members = stand_ins(card, count or 1)
            except ValueError as error:
                raise InputError(str(error)) from None
            return Device("gpu", card.name, card.memory_mib * MIB, card.room_bytes, members, card)
        if advice := idle_card_advice():
            say(advice)
        first, present = jax.local_devices()[0], tuple(jax.devices())
        name = "CPU" if first.platform == "cpu" else first.device_kind
        margin = 0 if first.platform == "cpu" else margin_bytes(first)
        one = Device(first.platform, name, *_sizes(first, memory_limit), (first,), None, margin)
        alone = jax.process_count() == 1
        count = count or (1 if alone else len(present))
        found = one.with_count(count) if alone or count == len(present) else None
        if found is None:
            raise InputError(
                f"--devices={count} does not match the {len(present)} x {one.name} found. "
                "To plan for cards that you do not have, use report --target."
            )
        if found.platform != "cpu":  # Another program may be using one of the cards.
            free_bytes = min(_sizes(member, memory_limit)[1] for member in found.own)
            found = dataclasses.replace(found, free_bytes=free_bytes)
        return found

    @property
    def profile(self) -> Profile:
        return profile_of(self.platform)

    @property
    def times_kernels(self) -> bool:
        return self.platform == "gpu" and self.card is None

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
        limit_bytes = parse_size(memory_limit, self.total_bytes)
        return min(limit_bytes, self.free_bytes) if self.card else limit_bytes

    def room_bytes(self, host_free_bytes: int, limit_bytes: int) -> int:
        """What each device can really hold, if this process may take that much of the host."""
        if self.platform == "cpu":
            return host_free_bytes // self._sharing
        holds_limit = 0 < limit_bytes - self.free_bytes <= _ROUNDING_BYTES
        return limit_bytes if holds_limit else self.free_bytes

    def allowance_bytes(self, caller_bytes: int = 0) -> int:
        own = _platform.allowance_bytes(self.platform, self.count, self._sharing, caller_bytes)
        return own + self.margin_bytes

    def scratch_bytes(self, program_bytes: int) -> int:
        return _platform.scratch_bytes(self.platform, program_bytes)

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
        return Watch(self.own)

    @property
    def own(self) -> list[Any]:
        return [member for member in self.members if member.process_index == jax.process_index()]

    @property
    def _sharing(self) -> int:
        """How many devices share this process's memory."""
        return max(1, len(self.own))


def _sizes(device: Any, memory_limit: str | int | None) -> tuple[int, int]:
    """Its total and free memory. Where it does not tell, a limit that is a size stands for both."""
    try:
        return total_and_free_bytes(device)
    except ValueError as error:
        if memory_limit is None or "%" in str(memory_limit):
            raise InputError(str(error)) from None
        return (size_bytes := parse_size(memory_limit, 0)), size_bytes
