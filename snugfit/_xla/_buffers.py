"""The temporaries that are live at a program's peak, each with its shape, layer and source line."""

import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

import jax

from snugfit._sources import Frame, source_line
from snugfit._xla._hlo import Index, Instruction, Program, read_dump, read_executable
from snugfit._xla._liveness import Temporary, live_at_peak

Kind = Literal["activation", "gradient", "weight"]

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
    """The innermost `jax.named_scope("layer[NAME]")` around it, or empty."""
    source: str
    """`file.py:123`, or empty."""
    kind: Kind
    """A weight's gradient or update, a rearranged copy of a weight, or anything else."""


def _locate(stack: Iterator[Frame], scopes: str) -> tuple[str, str]:
    """An instruction's layer and source line, from its stack (innermost first) and its scopes."""
    layers = re.findall(r"layer\[([^\]]*)\]", scopes.partition(";")[0])
    return unquote(layers[-1]) if layers else "", source_line(stack)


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
    # State such as a step counter has the shape of every other scalar.
    shapes = {shape for shape in parameter_shapes if math.prod(shape) > 1}
    buffers = [_describe(program, held, shapes) for held in live_at_peak(program.entry)]
    return sorted(buffers, key=lambda buffer: -buffer.size_bytes)


def _describe(program: Program, temporary: Temporary, shapes: set[tuple[int, ...]]) -> Buffer:
    instruction, index = temporary.instruction, temporary.index
    element, dimensions = instruction.shape(index) or ("?", ())
    history = list(itertools.islice(_history(instruction, index), _SEARCHED)) or [instruction]

    def vagueness(step: Instruction) -> tuple[bool, bool, bool]:
        placed = any(_locate(program.stack(step), step.scopes()))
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
    layer, source = _locate(program.stack(origin), origin.scopes())
    return Buffer(
        size_bytes=temporary.slot.size_bytes,
        shape=f"{element}[{','.join(map(str, dimensions))}]",
        operation=origin.name.rpartition("/")[2] if named else origin.opcode,
        layer=layer,
        source=source,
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
