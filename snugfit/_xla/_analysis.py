"""Compiling a program so that all its memory is counted, and reading what XLA says it needs."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax

from snugfit._xla._platform import YNN_OPTION, compiler_options


class Footprint(NamedTuple):
    """The bytes that a compiled program needs on one device."""

    argument_bytes: int
    output_bytes: int
    alias_bytes: int
    """The outputs that are written over donated arguments."""
    temporary_bytes: int
    code_bytes: int

    @property
    def device_bytes(self) -> int:
        # Not XLA's `peak_memory_in_bytes`: on CPU that leaves the temporaries out.
        held = self.argument_bytes + self.output_bytes - self.alias_bytes
        return held + self.temporary_bytes + self.code_bytes


def compile_lowered(
    lowered: jax.stages.Lowered, platform: str, options: Mapping[str, Any] | None = None
) -> jax.stages.Compiled:
    """Compiles with `options`, which by default are the platform's own for one device."""
    chosen = dict(compiler_options(platform) if options is None else options)
    compiled = lowered.compile(chosen)
    if platform == "cpu" and _hides_buffers(compiled.as_text() or ""):
        return lowered.compile(chosen | {YNN_OPTION: ""})
    return compiled


def analyse(compiled: jax.stages.Compiled, space: Literal["", "host_"] = "") -> Footprint:
    """What the program needs on the device or, with `space="host_"`, has offloaded."""
    stats = compiled.memory_analysis()
    if stats is None:
        raise RuntimeError("XLA gives no memory analysis on this device")
    parts = ("argument", "output", "alias", "temp", "generated_code")
    return Footprint(*(getattr(stats, f"{space}{part}_size_in_bytes") for part in parts))


def _hides_buffers(program: str) -> bool:
    """Whether a YNNPACK reduction has drawn in the convolution or matmul that feeds it.

    YNNPACK then allocates their results itself, and the analysis does not count them.
    """
    called = set(re.findall(r"calls=(%[\w.-]+).*__ynn_fusion", program))
    return any(
        body.partition(" ")[0] in called and re.search(r" (convolution|dot)\(", body)
        for body in program.split("\n\n")
    )


def size_bytes(arrays: Any) -> int:
    """The bytes of a pytree of arrays or shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays))
