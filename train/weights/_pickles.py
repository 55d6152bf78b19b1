"""Reads a pickle as plain data. Nothing is imported or called: a call is only written down.

`pickle.Unpickler` with an allow-list would still let a few bytes ask for gigabytes of memo, or
overflow the stack by hashing nested tuples.
"""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any


@dataclass(frozen=True)
class Name:
    """A class or a function, such as `collections.OrderedDict`."""

    dotted: str


@dataclass(frozen=True, eq=False)
class Call:
    function: Name
    arguments: Any


@dataclass(frozen=True, eq=False)
class Reference:
    """A persistent id: an object that is stored outside the pickle."""

    fields: Any


_ORDERED_DICT = Name("collections.OrderedDict")
_MAX_CHARACTERS = 1000
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = (
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE"),
)


def read_pickle(stream: IO[bytes], allowed: Callable[[str], bool]) -> Any:
    """The next pickle of `stream`. Raises ValueError if it is broken or a name is not `allowed`."""
    machine = _Machine(allowed)
    try:
        for opcode, argument, _ in pickletools.genops(stream):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (LookupError, TypeError, AttributeError, OverflowError):
        raise ValueError("its pickle is malformed") from None


class _Machine:
    def __init__(self, allowed: Callable[[str], bool]) -> None:
        self.stack: list[Any] = []
        self._allowed = allowed
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if opcode in _LITERALS:
                if isinstance(argument, str) and len(argument) > _MAX_CHARACTERS:
                    raise ValueError(f"it has a name of over {_MAX_CHARACTERS} characters")
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "MARK":
                self._below_marks.append(stack)
                self.stack = []
            case "TUPLE":
                items = self._since_mark()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._top(int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self._top(1) if opcode == "APPEND" else self._since_mark()
                self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._top(2) if opcode == "SETITEM" else self._since_mark()
                self.stack[-1].update(_as_dict(zip(items[::2], items[1::2], strict=True)))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "GLOBAL" | "INST" | "STACK_GLOBAL":
                dotted = ".".join(argument.split(" ") if argument else self._top(2))
                if opcode == "INST" or not self._allowed(dotted):
                    raise ValueError(f"it names {dotted[:80]!r}, which is not plain data")
                stack.append(Name(dotted))
            case "BINPERSID":
                stack.append(Reference(stack.pop()))
            case "REDUCE":
                stack.append(_call(*self._top(2)))
            case "BUILD":
                stack.pop()  # An object's attributes.
            case _:
                raise ValueError(f"its pickle uses {opcode}, which is not supported")

    def _top(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._below_marks.pop()
        return items


def _call(function: Any, arguments: Any) -> Any:
    if not isinstance(function, Name):
        raise TypeError
    if function != _ORDERED_DICT:
        return Call(function, arguments)
    # Python 2 passes the items as an argument. They are used up, so that they cannot be multiplied.
    items = arguments[0] if arguments else []
    found = _as_dict(items)
    items.clear()
    return found


def _as_dict(pairs: Any) -> dict[str | int, Any]:
    found = {}
    for key, value in pairs:
        # Other keys can be chosen to collide, or to take for ever to hash.
        if not (isinstance(key, str) or (isinstance(key, int) and key.bit_length() < 32)):
            raise TypeError
        found[key] = value
    return found
