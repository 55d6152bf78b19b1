"""Compiling one program from shapes alone, and reading what XLA says that it needs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from train.memory import _host
from train.memory._device import YNN_OPTION, Device
from train.memory._plan import Levers
from train.memory._sites import Sites


@dataclass(frozen=True, kw_only=True)
class Computation:
    """A program of the run, before its levers are chosen."""

    name: str
    build: Callable[[Levers], Callable[..., Any]]
    arguments: tuple[Any, ...]
    """Shapes only."""
    state_bytes: int
    """All weights and optimiser state that are live while it runs."""
    idle_bytes: int = 0
    """The part of that state that is not among its arguments or results."""
    batch_bytes: int = 0
    forward: Callable[[Sites], Callable[..., Any]] | None = None
    """The computation without gradients, on the same arguments, if it may have sites."""
    trains: bool = False
    """Whether it takes gradients, and updates its first argument in place."""
    gradient_bytes: int = 0
    batch_size: int = 1
    independent_examples: bool = False


def compile_program(
    computation: Computation, levers: Levers, device: Device
) -> tuple[jax.stages.Compiled, int]:
    """The executable, and the bytes that XLA's analysis gives for it."""
    function = jax.jit(
        computation.build(levers),
        donate_argnums=(0,) if computation.trains else (),
        keep_unused=True,  # An unused argument would vanish from the analysis, not from memory.
    )
    lowered, options = function.lower(*computation.arguments), device.compiler_options()
    compiled = lowered.compile(options)
    if device.platform == "cpu" and _hides_buffers(compiled.as_text() or ""):
        compiled = lowered.compile(options | {YNN_OPTION: ""})
    stats = compiled.memory_analysis()
    if stats is None:
        raise RuntimeError(f"XLA gives no memory analysis on {device.name}")
    _host.trim()
    # Not `peak_memory_in_bytes`: on CPU that leaves the temporaries out.
    return compiled, (
        stats.argument_size_in_bytes
        + stats.output_size_in_bytes
        - stats.alias_size_in_bytes
        + stats.temp_size_in_bytes
        + stats.generated_code_size_in_bytes
    )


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
