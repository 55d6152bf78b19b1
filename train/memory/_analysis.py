"""Compiling one program from shapes alone, and reading what XLA says that it needs."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from snugfit._cpu import _host
from snugfit._xla._analysis import analyse, compile_lowered
from snugfit._xla._buffers import Buffer
from snugfit._xla._platform import LEVEL_OPTION, UNTUNED
from snugfit._xla._workspace import workspace_bytes
from train.memory._bounds import check_program
from train.memory._buffers import peak_buffers
from train.memory._device import Device
from train.memory._plan import Levers
from train.memory._sites import Sites
from train.memory._slots import Slot, each


@dataclass(frozen=True, kw_only=True)
class Computation:
    """A program of the run, before its levers are chosen."""

    name: str
    build: Callable[[Levers], Callable[..., Any]]
    arguments: tuple[Any, ...]
    """Shapes only, of the whole arrays. The sizes below are those on one device."""
    mesh: Mesh
    inputs: tuple[Any, ...]
    """The slots of the arguments. What stands under a None is whole on every device."""
    outputs: Any = None
    state_bytes: int
    """All weights and optimiser state that are live while it runs."""
    idle_bytes: int = 0
    """The part of that state that is not among its arguments or results."""
    batch_bytes: int = 0
    caller_bytes: int = 0
    """What each process holds for it on the host."""
    forward: Callable[[Sites], Callable[..., Any]] | None = None
    """The computation without gradients, on the same arguments, if it may have sites."""
    trains: bool = False
    """Whether it takes gradients, and updates its first argument in place."""
    gradient_bytes: int = 0
    clipped_bytes: int = 0
    """The gradients that wait for their common norm before any is used."""
    batch_size: int = 1
    independent_examples: bool = False
    may_offload: bool = False
    loop_work: float = 2e6
    """What one more iteration of a loop costs, in floating-point operations."""
    faults_pages: bool = False
    """Whether its temporaries come fresh from the system for every call."""
    early_bytes: Callable[[], Mapping[str, int]] = dict
    """For each scan that could update its weights early, their size. It traces the program."""
    stream_shares: int = 1
    """Over how many devices the temporaries of one chunk of a stream are spread."""
    matmul_precision: str = "highest"


@dataclass(frozen=True)
class Analysis:
    """What a compiled program needs, for each device."""

    device_bytes: int
    host_bytes: int = 0
    """What it has offloaded."""
    workspace_bytes: int = 0
    """An allowance for the scratch of Eigen's matmuls, or of an absent cuDNN."""


def compile_program(
    computation: Computation,
    levers: Levers,
    device: Device,
    to_run: bool = True,
    lowered: jax.stages.Lowered | None = None,
    tuned: bool = False,
) -> tuple[jax.stages.Compiled, Analysis]:
    """Unless it is `to_run`, the code may be slow. Its buffers are the same.

    Only if it is `tuned` does a GPU time its kernels, which takes memory and may change buffers.
    """
    # An executable for an absent card cannot be loaded again, so it is not worth storing.
    with _without_cache() if device.card else contextlib.nullcontext():
        compiled = _compile(lowered or lower(computation, levers), device, to_run, {}, tuned)
    _host.trim()
    workspace = workspace_bytes(compiled, device.platform, absent=device.card is not None)
    on_device, on_host = analyse(compiled), analyse(compiled, "host_")
    return compiled, Analysis(on_device.device_bytes, on_host.device_bytes, workspace)


def live_buffers(
    computation: Computation, lowered: jax.stages.Lowered, device: Device
) -> list[Buffer]:
    """The temporaries at the peak. A cached executable could name lines that have since moved."""
    state = jax.tree.leaves(computation.inputs[0])
    shapes = {s.shape for s in state} | {s.sharding.shard_shape(s.stored.shape) for s in state}
    with _without_cache():
        again = functools.partial(_compile, lowered, device, False)
        return peak_buffers(None if device.card else again({}), shapes, again)


def _compile(
    lowered: jax.stages.Lowered,
    device: Device,
    to_run: bool,
    more_options: dict[str, Any],
    tuned: bool = False,
) -> jax.stages.Compiled:
    untuned = UNTUNED if device.platform == "gpu" and not tuned else {}
    options = untuned | device.compiler_options() | more_options
    if device.platform == "cpu" and not to_run and LEVEL_OPTION in options:
        options[LEVEL_OPTION] = 0  # It compiles in half the time.
    return compile_lowered(lowered, device.platform, options)


@contextlib.contextmanager
def _without_cache() -> Iterator[None]:
    enabled = jax.config.values["jax_enable_compilation_cache"]
    try:
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # JAX reads the setting only once.
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()


def lower(computation: Computation, levers: Levers) -> jax.stages.Lowered:
    function, mesh = computation.build(levers), computation.mesh
    whole = NamedSharding(mesh, PartitionSpec())

    def program(*arguments: Any) -> Any:
        results = function(*each(Slot.open, computation.inputs, arguments))
        return each(Slot.close, computation.outputs, results)

    def stored(slot: Slot | None, shapes: Any) -> Any:
        if slot is not None:
            return slot.stored
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=whole), shapes
        )

    def is_none(node: Any) -> bool:
        return node is None

    jitted = jax.jit(
        program,
        out_shardings=jax.tree.map(
            lambda slot: slot.sharding if slot else whole, computation.outputs, is_leaf=is_none
        ),
        donate_argnums=(0,) if computation.trains else (),
        keep_unused=True,  # An unused argument would vanish from the analysis, not from memory.
    )
    with (
        jax.sharding.use_abstract_mesh(mesh.abstract_mesh),
        jax.default_matmul_precision(computation.matmul_precision),
    ):
        traced = jitted.trace(
            *jax.tree.map(stored, computation.inputs, computation.arguments, is_leaf=is_none)
        )
        check_program(computation.name, traced.jaxpr)
        return traced.lower()
