"""Several processes as one run. Alone, a process passes through all of this at no cost.

Every process runs every program, so whatever one of them decides, all must learn.
"""

import contextlib
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from snugfit.machine import card_count, gathered, prepare_process
from train.common._console import console, say
from train.common._errors import InputError, LostProcessError
from train.common._sizes import GIB, parse_size
from train.task._task import Batch, Program, Run

T = TypeVar("T")

_SILENCE_SECONDS = 40
"""A process that has not been heard from for this long is lost."""
_FLAGS = "--coordinator=HOST:PORT, --num_processes and --process_id"
_BAD_INPUT = 2


def join(
    coordinator: str | None,
    count: int | None,
    index: int | None,
    devices: int | None,
    memory_limit: str | int | None,
) -> None:
    """Meets the processes that the flags name or, without flags, those of a Slurm job step."""
    given = (coordinator, count, index) != (None, None, None)
    if not given and "SLURM_STEP_NUM_TASKS" in os.environ:
        # JAX would read SLURM_NTASKS, which in the shell of `salloc` counts the whole allocation.
        count = int(os.environ["SLURM_STEP_NUM_TASKS"])
    if jax.distributed.is_initialized() or count == 1 or (count is None and not given):
        return
    where: dict[str, Any] = {"cluster_detection_method": "slurm", "num_processes": count}
    if given:
        where = _from_flags(coordinator, count, index)
    assert count is not None
    if devices is not None and (devices < count or devices % count):
        raise InputError(f"--devices={devices} counts all devices, so {count} must divide it.")
    cards = list(range(card_count())) if given else _own_cards()
    where |= {"local_device_ids": cards} if cards and not given else {}
    if memory_limit is not None:
        parse_size(memory_limit, GIB)
    prepare_process(memory_limit, (devices or count) // count, cards=cards)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    say(f"Waiting until all {count} processes have started.")
    jax.distributed.initialize(
        heartbeat_timeout_seconds=_SILENCE_SECONDS,
        shutdown_timeout_seconds=_SILENCE_SECONDS,
        **where,
    )
    console.quiet = not is_leader()


def _own_cards() -> list[int]:
    """Those of this Slurm task. JAX would take only the one with the task's number on its node."""
    visible, tasks = card_count(), []
    # It reads like "2(x3),1": two tasks on each of three nodes, and one on the fourth.
    layout = os.getenv("SLURM_STEP_TASKS_PER_NODE", "1")
    for each, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout):
        tasks += [int(each)] * int(nodes or 1)
    sharing = tasks[min(int(os.getenv("SLURM_NODEID", "0")), len(tasks) - 1)]
    if "SLURM_GPUS_PER_TASK" in os.environ or visible < sharing:  # It sees only its own.
        return list(range(visible))
    share, place = visible // sharing, int(os.getenv("SLURM_LOCALID", "0")) % sharing
    return list(range(place * share, (place + 1) * share))


def _from_flags(coordinator: str | None, count: int | None, index: int | None) -> dict[str, Any]:
    if coordinator is None or count is None or index is None:
        raise InputError(f"Several processes need all of {_FLAGS}.")
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"--coordinator must be HOST:PORT of process 0, not {coordinator!r}.")
    if not 0 <= index < count:
        raise InputError(f"--process_id counts from 0 and must be below --num_processes={count}.")
    loopback = host in ("localhost", "[::1]") or host.startswith("127.")
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator if loopback else None,
        "num_processes": count,
        "process_id": index,
        "cluster_detection_method": "deactivate",
    }


def is_leader() -> bool:
    """Whether this process is the one that writes logs and pages."""
    return jax.process_index() == 0


def from_all(value: int) -> list[int]:
    """Every process's `value`, which may be up to 2**62. None returns before all have called."""
    if jax.process_count() == 1:
        return [value]
    return [number for (number,) in gathered([value])]


def require_same(what: str, value: object) -> None:
    if len(set(from_all(zlib.crc32(ascii(value).encode())))) > 1:
        raise InputError(
            f"The processes differ in {what}. Give all the same flags, files and kind of machine."
        )


def together(work: Callable[[], T]) -> T:
    """`work()` on each process. Bad input or a signal on one of them is raised on all."""
    try:
        result = work()
    except (InputError, KeyboardInterrupt, SystemExit) as error:
        from_all(_BAD_INPUT if isinstance(error, InputError) else getattr(error, "code", 130))
        raise
    status = max(statuses := from_all(0))
    if status == _BAD_INPUT:
        raise InputError(f"Process {statuses.index(status)} met bad input. See its output.")
    if status:
        raise SystemExit(status)
    return result


def by_leader(work: Callable[[], None]) -> None:
    """`work()` on the leader alone. The others wait, and share its failure."""
    together(work if is_leader() else lambda: None)


def led_by(index: int, work: Callable[[Run], T], run: Run, programs: Sequence[Program]) -> T | None:
    """`work(run)` on one process. The others lend their devices to its calls, and get None."""
    if jax.process_count() == 1:
        return work(run)
    names = [program.name for program in programs]

    def announced(name: str, batch: Batch) -> Any:
        from_all(1 + names.index(name))
        return run(name, multihost_utils.broadcast_one_to_all(batch, is_source=True))

    def lead() -> T:
        try:
            return work(announced)
        finally:
            from_all(0)

    def follow() -> None:
        while number := from_all(0)[index]:
            program = programs[number - 1]
            room = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), program.batch)
            run(program.name, multihost_utils.broadcast_one_to_all(room, is_source=False))

    return together(lead if jax.process_index() == index else follow)


@contextlib.contextmanager
def naming_losses() -> Iterator[None]:
    """A collective fails in many ways when a peer is gone. They all mean the same to the user."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        named = any(word in str(error) for word in ("Gloo", "NCCL", "UNAVAILABLE", "DEADLINE"))
        if named and jax.distributed.is_initialized():
            raise LostProcessError(error) from error
        if "NCCL" in str(error):
            error.add_note(
                "The cards of this machine could not reach one another. NCCL_DEBUG=WARN shows why. "
                "Too little free memory on a card and too small a /dev/shm are the usual causes."
            )
        raise
