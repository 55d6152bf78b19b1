"""The memory of this process: keeping it close to what is live, and reading its level."""

import contextlib
import ctypes
import gc
import platform
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from snugfit._sizes import MIB

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, in versions 2 and 1: the limit, the usage, and the prefix in `memory.stat`."""
_ROOMY_BYTES, _MOST_ARENAS = 64 * MIB, 4
_PYTHONS_OWN_FROZEN = 1000
_is_frozen = False
"""Whether objects are hidden already, by an outer call or by the caller, and must stay so."""


def limit_arenas(*, tight: bool) -> None:
    """In one heap the compiler's threads wait for one another, but each further heap keeps scratch.

    glibc settles the number when the next thread starts, and ignores it after that.
    """
    if GLIBC is not None:
        GLIBC.mallopt(_M_ARENA_MAX, 1 if tight else _MOST_ARENAS)


def tune_allocator(spare_bytes: int = 0) -> None:
    """Stops glibc from hoarding freed blocks, which XLA's analysis cannot see.

    Large blocks go back to the system at once. The scratch of a matmul, a few MiB, stays in the
    heap, because faulting it in again for every call costs a tenth of a step. Where the limit
    has bytes to spare, so does that of the largest matmuls.
    """
    if GLIBC is not None:
        kept = 16 * MIB if spare_bytes >= _ROOMY_BYTES else 6 * MIB
        GLIBC.mallopt(_M_MMAP_THRESHOLD, kept)
        GLIBC.mallopt(_M_TRIM_THRESHOLD, 2 * kept)


def trim() -> None:
    """Hands everything that is no longer in use back to the system."""
    gc.collect()
    if GLIBC is not None:
        GLIBC.malloc_trim(0)


@contextlib.contextmanager
def collecting_new_objects() -> Iterator[None]:
    """Hides what exists from the garbage collector, whose passes would take a fifth of tracing."""
    global _is_frozen
    # Counting walks every frozen object, so a caller that has frozen some is asked only once.
    if _is_frozen := _is_frozen or gc.get_freeze_count() > _PYTHONS_OWN_FROZEN:
        yield
        return
    gc.freeze()
    _is_frozen = True
    try:
        yield
    finally:
        gc.unfreeze()
        _is_frozen = False


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def high_water_bytes() -> int:
    """The most that this process has ever had resident, as the kernel counted it."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss would start from the mark of the process that launched this one.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def total_and_free_bytes() -> tuple[int, int]:
    """Of the machine, or of a container or a Slurm job where that has less."""
    memory = psutil.virtual_memory()
    sizes = [(memory.total, memory.available), *_cgroup_sizes()]
    total = min(total for total, _ in sizes)
    return total, max(0, min(total - resident_bytes(), *(free for _, free in sizes)))


def _cgroup_sizes() -> Iterator[tuple[int, int]]:
    """The limit of each control group around this process, and what is left of it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents) if controller in _CGROUP_FILES else ():
            # A container sees only its own group, as the root. A group with no limit says "max".
            with contextlib.suppress(OSError, ValueError):
                yield _cgroup_size(_CGROUPS / controller / folder, *_CGROUP_FILES[controller])


def _cgroup_size(folder: Path, limit: str, usage: str, prefix: str) -> tuple[int, int]:
    limit_bytes, used_bytes = int((folder / limit).read_text()), 0
    with contextlib.suppress(OSError, ValueError, KeyError):
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        # The kernel drops cached files before it kills a process.
        cached = sum(int(counts[f"{prefix}{state}_file"]) for state in ("active", "inactive"))
        used_bytes = int((folder / usage).read_text()) - cached
    return limit_bytes, limit_bytes - used_bytes
