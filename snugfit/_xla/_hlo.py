"""Reads a compiled program: its instructions, their order, and where XLA put their results.

JAX ships no classes for these messages. The field numbers are those of XLA's `hlo.proto` and
`xla_data.proto`.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax

Index = tuple[int, ...]
"""A place in a nested tuple."""

_TYPES = {1: "pred", 2: "s8", 3: "s16", 4: "s32", 5: "s64", 6: "u8", 7: "u16", 8: "u32", 9: "u64"}
_TYPES |= {10: "f16", 11: "f32", 12: "f64", 15: "c64", 16: "bf16", 18: "c128"}
_TUPLE = 13
_HOST_MEMORY = 5


class _Message:
    """A protocol buffer without its schema. Nested messages are only read when asked for."""

    def __init__(self, data: bytes | memoryview = b"") -> None:
        self._fields: dict[int, list[Any]] = {}
        data, at = memoryview(data), 0
        while at < len(data):
            tag, at = _varint(data, at)
            value: int | memoryview
            if (wire_type := tag & 7) == 0:
                value, at = _varint(data, at)
            else:
                size, at = _varint(data, at) if wire_type == 2 else ({1: 8, 5: 4}[wire_type], at)
                value, at = data[at : at + size], at + size
            self._fields.setdefault(tag >> 3, []).append(value)

    def integer(self, number: int) -> int:
        return self._fields.get(number, [0])[-1]

    def integers(self, number: int) -> tuple[int, ...]:
        values = []
        for packed in self._fields.get(number, ()):
            at = 0
            while at < len(packed):
                value, at = _varint(packed, at)
                values.append(value)
        return tuple(values)

    def texts(self, number: int) -> list[str]:
        return [str(data, "utf-8", "replace") for data in self._fields.get(number, ())]

    def text(self, number: int) -> str:
        return "".join(self.texts(number))

    def messages(self, number: int) -> Iterator["_Message"]:
        return map(_Message, self._fields.get(number, ()))

    def message(self, number: int) -> "_Message":
        return next(self.messages(number), _Message())


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 128:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


class Slot(NamedTuple):
    """A range of one of the allocations that hold temporaries on the device."""

    allocation: int
    offset_bytes: int
    size_bytes: int


@dataclass(eq=False, repr=False)
class Instruction:
    opcode: str
    position: int
    """Which argument a parameter is, or which element a get-tuple-element takes."""
    name: str
    """JAX's scopes and primitive: `jit(step)/transpose(jvp(scope))/mul`."""
    frame: int
    _shape: _Message
    operands: list["Instruction"] = field(default_factory=list)
    bodies: list["Body"] = field(default_factory=list)
    """What it calls. A loop has its body, then its condition."""
    caller: "Instruction | None" = None
    slots: dict[Index, Slot] = field(default_factory=dict)
    """The temporaries that it defines."""

    def scopes(self) -> str:
        """Its name in full. What XLA inlines from a scatter or a reduction has a partial one."""
        name, caller = self.name, self.caller
        while name and caller and not name.startswith("jit("):
            name, caller = f"{caller.name}/{name}", caller.caller
        return name

    def shape(self, index: Index) -> tuple[str, tuple[int, ...]] | None:
        """The element type and dimensions of one result, or None if that is a tuple."""
        shape = self._shape
        for place in index:
            shape = list(shape.messages(4))[place]
        if shape.integer(2) == _TUPLE:
            return None
        return _TYPES.get(shape.integer(2), "?"), shape.integers(3)


class Body(NamedTuple):
    schedule: list[Instruction]
    """Empty for a fusion, whose instructions have no buffers of their own."""
    root: Instruction


class Program:
    def __init__(self, module: _Message, assignment: _Message) -> None:
        instructions, bodies = _read_bodies(module)
        _assign_slots(assignment, instructions)
        self.entry = bodies[module.integer(6)]
        tables = module.message(17)
        files = tables.texts(1)
        lines = [(files[place.integer(1) - 1], place.integer(3)) for place in tables.messages(3)]
        self._frames = [(lines[f.integer(1) - 1], f.integer(2)) for f in tables.messages(4)]

    def stack(self, instruction: Instruction) -> Iterator[tuple[str, int]]:
        """The files and lines that traced it, from the innermost outwards."""
        frame = instruction.frame
        while frame:
            line, frame = self._frames[frame - 1]
            yield line


def read_executable(compiled: jax.stages.Compiled) -> Program | None:
    """None if it carries no buffer assignment, as when it was compiled for an absent GPU."""
    stats: Any = compiled.memory_analysis()
    if not (assignment := stats.serialized_buffer_assignment_proto):
        return None
    executable: Any = compiled.runtime_executable()
    module = executable.hlo_modules()[0].as_serialized_hlo_module_proto()
    return Program(_Message(module), _Message(assignment))


def read_dump(compile_with: Callable[[dict[str, Any]], object]) -> Program | None:
    """Has a program compiled with the options that make XLA write it down."""
    with tempfile.TemporaryDirectory() as folder:
        compile_with({"xla_dump_to": folder, "xla_dump_hlo_as_proto": True})
        dumps = [path.read_bytes() for path in Path(folder).glob("*after_optimizations.hlo.pb")]
    if not dumps:
        return None
    dump = _Message(max(dumps, key=len))  # Any others are kernels that XLA tried out.
    return Program(dump.message(1), dump.message(3))


def _read_bodies(module: _Message) -> tuple[dict[int, Instruction], dict[int, Body]]:
    """Both by their ids. XLA lists whatever is called or read before what calls or reads it."""
    schedules = {s.integer(1): s.message(2).integers(1) for s in module.message(7).messages(1)}
    instructions: dict[int, Instruction] = {}
    bodies: dict[int, Body] = {}
    members: dict[int, dict[int, Instruction]] = {}
    low = 2**32 - 1  # The upper half of an id names the computation, and may be left out.
    for computation in module.messages(3):
        identity = computation.integer(5)
        local = members[identity] = {}
        for message in computation.messages(2):
            metadata = message.message(7)
            instruction = Instruction(
                message.text(2),
                message.integer(9) or message.integer(13),
                metadata.text(2),
                metadata.integer(15),
                message.message(3),
                [local[operand & low] for operand in message.integers(36)],
                [bodies[called] for called in message.integers(38)],
            )
            instructions[message.integer(35)] = local[message.integer(35) & low] = instruction
            for called in message.integers(38):
                for member in members[called].values():
                    member.caller = instruction
        schedule = [local[member & low] for member in schedules.get(identity, ())]
        bodies[identity] = Body(schedule, local[computation.integer(6) & low])
    return instructions, bodies


def _assign_slots(assignment: _Message, instructions: dict[int, Instruction]) -> None:
    places = {buffer.integer(1): buffer.message(3) for buffer in assignment.messages(1)}
    for allocation in assignment.messages(3):
        thread_local, argument, result, constant = map(allocation.integer, (3, 5, 7, 12))
        if thread_local or argument or result or constant or allocation.integer(8) == _HOST_MEMORY:
            continue
        for assigned in allocation.messages(9):
            place = places[assigned.integer(1)]
            instruction, index = instructions[place.integer(4)], place.integers(3)
            if assigned.integer(3) and instruction.shape(index):
                slot = Slot(allocation.integer(1), assigned.integer(2), assigned.integer(3))
                instruction.slots[index] = slot
