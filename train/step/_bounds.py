"""Stops a program that no machine could run, before XLA spends minutes on it or aborts."""

import contextlib
import math
import re
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import core

from train.common._errors import InputError
from train.common._sizes import GIB

_MOST_OPERATIONS = 25_000
_MOST_ARGUMENT_BYTES = 2**50
_MOST_WRITTEN_BYTES = 2**58
"""XLA adds sizes up in 64 bits, and aborts the process if that overflows."""
_MOST_CONSTANT_BYTES = 2 * GIB
_OVERFLOW = re.compile(
    r"(?i)overflow|too (big|large)|maximum allowed|out of bounds for u?int|exceeding 2"
    r"|\b(214748364[78]|429496729[56]|922337203685477580[78])\b"
)
"""How NumPy, JAX and XLA say so, with errors of many types. The numbers are integers' limits."""


class TooLargeError(InputError):
    """The planner adds the config's keys to the message."""


_tracing = threading.RLock()


@contextlib.contextmanager
def bounded_trace(name: str) -> Iterator[None]:
    """Stops a trace without gradients that grows too long. A count is the same on any machine."""
    with _tracing:
        bind, thread, count = core.Primitive.bind, threading.get_ident(), 0

        class Counting:
            """It counts as `bind` is looked up. A wrapper's line would show in reports."""

            def __get__(self, primitive: Any, owner: Any = None) -> Any:
                nonlocal count
                count += threading.get_ident() == thread
                if count > _MOST_OPERATIONS and threading.get_ident() == thread:
                    raise TooLargeError(
                        f"{name!r} has over {_MOST_OPERATIONS:,} operations, too many to compile. "
                        "A Python loop repeats its operations, and a scan does not."
                    )
                return bind.__get__(primitive, owner)

        core.Primitive.bind = Counting()  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            core.Primitive.bind = bind  # type: ignore[method-assign]


def check_arguments(name: str, shapes: Any) -> None:
    if _bytes(jax.tree.leaves(shapes)) > _MOST_ARGUMENT_BYTES:
        raise TooLargeError(f"The weights and batch of {name!r} take over 1 PiB.")


def check_program(name: str, program: core.ClosedJaxpr) -> None:
    def written_bytes(jaxpr: core.Jaxpr) -> int:
        return sum(
            _bytes([result.aval for result in equation.outvars])
            + (equation.params["length"] if equation.primitive.name == "scan" else 1)
            * sum(map(written_bytes, core.jaxprs_in_params(equation.params)))
            for equation in jaxpr.eqns
        )

    if written_bytes(program.jaxpr) > _MOST_WRITTEN_BYTES:
        raise TooLargeError(f"One call of {name!r} would compute over 256 PiB of arrays.")
    if _bytes(program.consts) > _MOST_CONSTANT_BYTES:
        raise TooLargeError(
            f"{name!r} holds over 2 GiB of constants, too much to compile. "
            "A variable of the model is no constant."
        )


def excess_in(error: Exception) -> str | None:
    """What was too large, if that is why a trace or a compilation failed."""
    if isinstance(error, InputError | OSError):
        return str(error) if isinstance(error, TooLargeError) else None
    reason = str(error).partition("\n")[0][:200].rstrip(".")
    if isinstance(error, OverflowError | MemoryError) or _OVERFLOW.search(reason):
        return f"A size is too large ({reason or type(error).__name__})."
    return None


def _bytes(arrays: list[Any]) -> int:
    """In Python's integers, which do not overflow."""
    sized = (x for x in arrays if hasattr(x, "shape") and hasattr(x, "dtype"))
    return sum(math.prod(map(int, x.shape)) * x.dtype.itemsize for x in sized)
