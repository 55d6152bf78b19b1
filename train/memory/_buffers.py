"""The temporaries that are live at a program's peak, each with its shape, layer and source line."""

import functools
import itertools
import math
import os
import sysconfig
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax

from train.memory._hlo import Index, Instruction, Program, read_dump, read_executable
from train.memory._liveness import Temporary, live_at_peak
from train.memory._submodules import callers_in, layer_in

Kind = Literal["activation", "gradient", "weight"]

_ENGINE = Path(__file__).resolve().parents[1]
_REARRANGING = ("bitcast", "convert", "copy", "reshape", "reverse", "transpose")
_STORING = "dynamic-update-slice"
_SEARCHED = 64
"""How many instructions are searched for one that says where a buffer comes from."""


@dataclass(frozen=True)
class Buffer:
    size_bytes: int
    shape: str
    """As XLA holds it on one device, where axes may be merged or reordered: `f32[8,64,64]`."""
    operation: str
    """JAX's primitive or, for what the compiler added, XLA's opcode."""
    layer: str
    """The path of the submodule that made it, or empty."""
    source: str
    """`file.py:123`, or empty."""
    kind: Kind
    """A weight's gradient or update, a rearranged copy of a weight, or anything else."""


def peak_buffers(
    compiled: jax.stages.Compiled | None,
    parameter_shapes: Collection[tuple[int, ...]] = (),
    compile_with: Callable[[dict[str, Any]], object] | None = None,
) -> list[Buffer]:
    """Every temporary on one device at the moment when they add up to most, largest first.

    They may add up to less than `temp_size_in_bytes`, which includes the gaps between them.
    `parameter_shapes` are those on one device. Only if no executable says where its
    buffers are, `compile_with` is asked to compile it again with some more compiler options.
    Without that, the list is then empty.
    """
    program = read_executable(compiled) if compiled else None
    if program is None and compile_with is not None:
        program = read_dump(compile_with)
    if program is None:
        return []
    shapes = set(parameter_shapes)
    buffers = [_describe(program, temporary, shapes) for temporary in live_at_peak(program.entry)]
    return sorted(buffers, key=lambda buffer: -buffer.size_bytes)


def _describe(program: Program, temporary: Temporary, shapes: set[tuple[int, ...]]) -> Buffer:
    instruction, index = temporary.instruction, temporary.index
    element, dimensions = instruction.shape(index) or ("?", ())
    history = list(itertools.islice(_history(instruction, index), _SEARCHED)) or [instruction]

    def vagueness(step: Instruction) -> tuple[bool, bool, bool]:
        placed = layer_in(step.scopes()) or _source(program, step)
        computes_it = step.caller is instruction and step.opcode not in _REARRANGING
        return not placed, step.opcode == _STORING, not computes_it

    origin = min(history, key=vagueness)
    kind: Kind = "activation"
    if any(_merges(shape, dimensions) for shape in shapes):
        if all(step.opcode in (*_REARRANGING, "parameter") for step in history):
            kind = "weight"
        elif _follows_backward_pass(origin, history):
            kind = "gradient"
    named = origin.name and origin.opcode != "parameter"
    return Buffer(
        size_bytes=temporary.slot.size_bytes,
        shape=f"{element}[{','.join(map(str, dimensions))}]",
        operation=origin.name.rpartition("/")[2] if named else origin.opcode,
        layer=layer_in(origin.scopes()),
        source=_source(program, origin),
        kind=kind,
    )


def _follows_backward_pass(origin: Instruction, history: list[Instruction]) -> bool:
    """JAX scopes the forward pass as `jvp(...)`, the backward pass as `transpose(jvp(...))`."""
    steps = [origin] if "jvp(" in origin.scopes() else history
    return any("transpose(" in step.scopes() for step in steps)


def _history(start: Instruction, index: Index) -> Iterator[Instruction]:
    """The instructions that a result was computed by, nearest first, through fusions and loops."""
    queue, seen = deque([(start, index)]), set()
    while queue:
        if (place := queue.popleft()) in seen:
            continue
        seen.add(place)
        if same := _same_value(*place):
            queue.appendleft(same)
        elif (step := place[0]).opcode != "constant":
            yield step
            operands = step.operands[1:2] if step.opcode == _STORING else step.operands
            queue.extend((operand, ()) for operand in operands)


def _same_value(instruction: Instruction, index: Index) -> tuple[Instruction, Index] | None:
    """Where a result comes from, if the instruction only hands it on."""
    opcode, caller = instruction.opcode, instruction.caller
    if opcode == "get-tuple-element":
        return instruction.operands[0], (instruction.position, *index)
    if opcode == "tuple" and index:
        return instruction.operands[index[0]], index[1:]
    if opcode == "opt-barrier":
        return instruction.operands[0], index
    if opcode in ("fusion", "call", "conditional", "while"):
        return instruction.bodies[0].root, index
    if opcode == "parameter" and caller and caller.opcode in ("fusion", "call", "while"):
        return caller.operands[instruction.position], index
    return None


def _merges(shape: tuple[int, ...], dimensions: tuple[int, ...]) -> bool:
    """Whether reordering and merging the axes of `shape` can give `dimensions`."""
    if math.prod(shape) != math.prod(dimensions):
        return False
    return not shape or any(
        _merges(shape[1:], (*dimensions[:i], size // shape[0], *dimensions[i + 1 :]))
        for i, size in enumerate(dimensions)
        if size % shape[0] == 0
    )


def _source(program: Program, instruction: Instruction) -> str:
    """The innermost line of a model or task, as opposed to a library or the engine."""
    stack = itertools.takewhile(lambda f: not _starts_trace(f[0]), program.stack(instruction))
    for file, line in [*stack, *callers_in(instruction.scopes())]:
        path, ours = _locate(file)
        if ours:
            return f"{_short(path)}:{line}"
    return ""


def _short(file: Path) -> Path:
    """Reports are passed on, so this names no folder above the project's, nor the user's own."""
    here = Path.cwd()
    in_project = here.parent != here and here not in Path(os.path.expanduser("~")).parents
    roots = [here] * in_project + [_ENGINE.parent]
    return next((file.relative_to(r) for r in roots if file.is_relative_to(r)), Path(file.name))


def _starts_trace(file: str) -> bool:
    """Whether frames further out can only be those of the script that started the run."""
    path, _ = _locate(file)
    return path.parent == _ENGINE or path == _ENGINE / "memory" / "_analysis.py"


@functools.cache
def _locate(file: str) -> tuple[Path, bool]:
    """The file's path, and whether it holds the code of a model."""
    path = Path(os.path.realpath(file) if os.path.isabs(file) else file)
    if any(path.is_relative_to(_ENGINE.parent / package) for package in ("models", "configs")):
        return path, True
    library = (
        path.is_relative_to(_ENGINE)
        or path.is_relative_to(os.path.realpath(sysconfig.get_path("stdlib")))
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or file.startswith("<frozen ")
    )
    return path, not library
