"""Compiling a program so that all its memory is counted, and reading what XLA says it needs."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax

from snugfit._cpu._reductions import ynn_fusions
from snugfit._xla._platform import LEVEL_OPTION, YNN_MATMULS, YNN_OPTION, compiler_options


class Footprint(NamedTuple):
    """The bytes that a compiled program needs on one device."""

    argument_bytes: int
    output_bytes: int
    alias_bytes: int
    """The outputs that are written over donated arguments."""
    temporary_bytes: int
    code_bytes: int
    workspace_bytes: int = 0
    """An estimate of what its kernels and the allocator take, beside `device_bytes`."""
    host_bytes: int = 0
    """What it has offloaded to the host's pinned memory."""

    @property
    def device_bytes(self) -> int:
        # Not XLA's `peak_memory_in_bytes`: on CPU that leaves the temporaries out.
        held = self.argument_bytes + self.output_bytes - self.alias_bytes
        return held + self.temporary_bytes + self.code_bytes


def compile_lowered(
    lowered: jax.stages.Lowered,
    platform: str,
    options: Mapping[str, Any] | None = None,
    draft_first: bool = False,
) -> jax.stages.Compiled:
    """Compiles with `options`, which by default are the platform's own for one device.

    A CPU program that hides buffers is compiled again. Where that is likely, `draft_first` finds
    out from unoptimised code, which is quicker to make. The result is the same either way.
    """
    chosen = dict(compiler_options(platform) if options is None else options)
    if platform != "cpu" or chosen.get(YNN_OPTION) in ("", YNN_MATMULS):
        return lowered.compile(chosen)
    draft: dict[str, Any] = {LEVEL_OPTION: 0} if draft_first and chosen.get(LEVEL_OPTION) else {}
    compiled = lowered.compile(chosen | draft)
    if _hides_buffers(compiled.as_text() or ""):
        return lowered.compile(chosen | {YNN_OPTION: YNN_MATMULS})
    return lowered.compile(chosen) if draft else compiled


def analyse(compiled: jax.stages.Compiled, space: Literal["", "host_"] = "") -> Footprint:
    """What the program needs on the device or, with `space="host_"`, has offloaded."""
    stats = compiled.memory_analysis()
    if stats is None:
        raise RuntimeError("XLA gives no memory analysis on this device")
    parts = ("argument", "output", "alias", "temp", "generated_code")
    return Footprint(*(getattr(stats, f"{space}{part}_size_in_bytes") for part in parts))


def _hides_buffers(program: str) -> bool:
    """Whether a YNNPACK reduction has drawn in a convolution or a matmul beside it.

    YNNPACK then allocates their results itself, and the analysis does not count them.
    """
    fusions = (set(re.findall(r" ([a-z-]+)\(%", body)) for body in ynn_fusions(program))
    return any(names & {"convolution", "dot"} and names != {"dot"} for names in fusions)


def size_bytes(arrays: Any) -> int:
    """The bytes of a pytree of arrays or shapes."""
    return sum(
        math.ceil(leaf.size * _element_bytes(leaf.dtype)) for leaf in jax.tree.leaves(arrays)
    )


@functools.cache
def _element_bytes(dtype: Any) -> float:
    """XLA packs types of 2 or 4 bits, to which NumPy gives a byte each."""
    packed = re.match(r"(u?int|float)([24])(_|$)", dtype.name)
    return int(packed[2]) / 8 if packed else dtype.itemsize
