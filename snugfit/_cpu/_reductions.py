"""The scratch that YNNPACK's long reductions hide.

It cuts a last axis of over 32,768 elements into blocks of that length. Where elementwise operations
feed the reduction, as in a softmax over a vocabulary, it holds one block of every row at once.
XLA's analysis leaves that out.
"""

import math
import re

_BLOCK = 2**15
_ARRAY = re.compile(r"(%[\w.-]+) = [a-z]+(\d+)\[([\d,]*)\]\S* ([\w-]+)\(")
_REDUCTION = re.compile(r" reduce\((%[\w.-]+),.* dimensions=\{([\d,]+)\}")


def ynn_fusions(program: str) -> list[str]:
    """The computations in a compiled program's text that YNNPACK runs."""
    called = set(re.findall(r"calls=(%[\w.-]+).*__ynn_fusion", program))
    return [body for body in re.split(r"\n\n+", program) if body.partition(" ")[0] in called]


def reduction_bytes(program: str) -> int:
    """The most that one of the reductions in a compiled program's text takes."""
    largest = 0
    for body in ynn_fusions(program):
        arrays = {name: facts for name, *facts in _ARRAY.findall(body)}
        for operand, axes in _REDUCTION.findall(body):
            if operand not in arrays or arrays[operand][2] == "parameter":
                continue
            bits, shape, _ = arrays[operand]
            sizes, reduced = list(map(int, shape.split(","))), set(map(int, axes.split(",")))
            length = math.prod(sizes[axis] for axis in reduced)
            if length > _BLOCK and len(sizes) - 1 in reduced:
                largest = max(largest, math.prod(sizes) // length * _BLOCK * int(bits) // 8)
    return largest
