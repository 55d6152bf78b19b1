"""A function as `snugfit.plan` takes it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from snugfit._compiler import Compiler
from snugfit._keywords import Keywords
from snugfit._placement import default_device
from snugfit._program import trace
from snugfit._pytrees import Boundary
from snugfit._signature import Call
from snugfit._xla._cards import Card


class Function:
    """A function for `snugfit.plan`, with arrays or `jax.ShapeDtypeStruct`s for its arguments.

    It is traced once, however many limits it is planned for.

    Args:
        reserved_bytes: Memory that the caller holds only while this function runs.
        state: What stays in memory while it runs, where that is not the plan's whole `state`.
        runs_once: Leaves it as it was written if it fits so, which compiles soonest.

    The other keywords are those of `jax.jit`.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        reserved_bytes: int = 0,
        state: Any = None,
        runs_once: bool = False,
        **keywords: Any,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise ValueError(f"args must be a tuple of arguments, not a {type(args).__name__}.")
        self._keywords = Keywords(fun, **keywords)
        self._arguments = self._keywords.split(tuple(args), dict(kwargs or {}))
        self._reserved_bytes, self._runs_once = checked_bytes(reserved_bytes), runs_once
        self._state = None if state is None else by_identity(state)
        self._traces: dict[Any, Traced] = {}

    def _trace(self, devices: int | None, card: Card | None) -> "Traced":
        if (key := (devices, card, default_device())) not in self._traces:
            with Boundary() as boundary:
                call = Call(self._keywords, self._arguments, boundary, devices, card)
                program = trace(call)
            arrays = [*call.arrays, *program.constants]
            options = self._reserved_bytes, self._state, self._runs_once
            self._traces[key] = Traced(Compiler(program), arrays, *options)
        return self._traces[key]


class Traced(NamedTuple):
    compiler: Compiler
    arrays: list[Any]
    reserved_bytes: int
    state: dict[int, Any] | None
    runs_once: bool

    def lasting(self) -> list[Any]:
        """The arrays that outlive a call: those that it updates, and those that it closes over."""
        program = self.compiler.program
        return [self.arrays[i] for i in program.offered] + program.constants


def by_identity(state: Any) -> dict[int, Any]:
    return {id(leaf): leaf for leaf in jax.tree.leaves(state) if hasattr(leaf, "dtype")}


def checked_bytes(reserved_bytes: Any) -> int:
    if not isinstance(reserved_bytes, int) or reserved_bytes < 0:
        raise ValueError(
            f"reserved_bytes must be a whole number from 0 up, not {reserved_bytes!r}."
        )
    return reserved_bytes
