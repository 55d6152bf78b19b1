"""Which temporaries are live at a program's peak.

An executable records where each buffer lies but not for how long, so the schedule is replayed.
"""

from dataclasses import dataclass

from snugfit._xla._hlo import Body, Index, Instruction, Slot

_CALLS = ("call", "conditional", "while")


@dataclass(eq=False)
class Temporary:
    slot: Slot
    instruction: Instruction
    index: Index
    """Which of the instruction's results it is."""
    start: int
    end: int


_Held = dict[Index, Temporary]
"""The temporaries behind a value, which may be a tuple."""

_TIE = 1.001


def live_at_peak(entry: Body) -> list[Temporary]:
    """Of two peaks that all but tie, the first says more: it holds a value, not its gradient."""
    replay = _Replay()
    replay.run(entry, [])
    live: list[Temporary] = []
    peak, peak_bytes = live, 0
    for new in replay.temporaries:
        # A result that is written over its operand takes that operand's place.
        live = [old for old in live if old.end >= new.start and not _overlap(old.slot, new.slot)]
        live.append(new)
        if (live_bytes := sum(temporary.slot.size_bytes for temporary in live)) > _TIE * peak_bytes:
            peak, peak_bytes = live, live_bytes
    return peak


class _Replay:
    """Goes through every instruction once, and notes when each temporary is last read."""

    def __init__(self) -> None:
        self.temporaries: list[Temporary] = []
        self._time = 0

    def run(self, body: Body, arguments: list[_Held]) -> _Held:
        values: dict[Instruction, _Held] = {}
        for instruction in body.schedule:
            operands = [values[operand] for operand in instruction.operands]
            if instruction.opcode == "parameter":
                held = arguments[instruction.position] if arguments else {}
            elif instruction.opcode == "get-tuple-element":
                held, operands = _element(operands[0], instruction.position), []
            elif instruction.opcode in _CALLS:
                held = self._call(instruction, operands)
            else:
                held = _passed_on(instruction.opcode, operands)
            self._time += 1
            values[instruction] = held = held | self._define(instruction, held)
            if instruction.opcode != "call":
                for operand in operands:
                    self._read(operand)
        self._read(values[body.root])
        return values[body.root]

    def _call(self, instruction: Instruction, operands: list[_Held]) -> _Held:
        if instruction.opcode == "call":
            return self.run(instruction.bodies[0], operands)
        if instruction.opcode == "conditional":
            for branch, operand in zip(instruction.bodies, operands[1:], strict=True):
                self.run(branch, [operand])
            return {}
        body, condition = instruction.bodies
        self.run(condition, operands)
        results = self.run(body, operands)
        for index, initial in operands[0].items():
            # A carry usually starts as zeros. What the loop writes there says more about it.
            if result := results.get(index):
                initial.instruction, initial.index = result.instruction, result.index
        return results

    def _define(self, instruction: Instruction, held: _Held) -> _Held:
        defined = {
            index: Temporary(slot, instruction, index, self._time, self._time)
            for index, slot in instruction.slots.items()
            if index not in held or held[index].slot != slot
        }
        self.temporaries += defined.values()
        return defined

    def _read(self, held: _Held) -> None:
        for temporary in held.values():
            temporary.end = self._time


def _passed_on(opcode: str, operands: list[_Held]) -> _Held:
    """The buffers of its operands that an instruction gives as its own result."""
    if opcode in ("bitcast", "opt-barrier", "add-dependency", "all-reduce-done"):
        return operands[0]
    if opcode == "tuple":
        return {(i, *index): t for i, held in enumerate(operands) for index, t in held.items()}
    if opcode.endswith("-start"):  # It reads its operands until it is done.
        return {(-1, *index): t for index, t in _passed_on("tuple", operands).items()}
    if opcode.endswith("-done"):
        return _element(operands[0], 0 if opcode == "copy-done" else 1)
    return {}


def _element(held: _Held, position: int) -> _Held:
    return {index[1:]: temporary for index, temporary in held.items() if index[:1] == (position,)}


def _overlap(a: Slot, b: Slot) -> bool:
    return (
        a.allocation == b.allocation
        and a.offset_bytes < b.offset_bytes + b.size_bytes
        and b.offset_bytes < a.offset_bytes + a.size_bytes
    )
