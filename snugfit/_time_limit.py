"""A limit on the time that planning may take, for searches whose answer is optional."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar


class _OutOfTime(BaseException):
    """Like an interrupt, it must pass the handlers that turn a failed compilation into an error."""


class _Timer:
    def __init__(self, seconds: float) -> None:
        self._checked = time.monotonic()
        self._deadline, self._longest_seconds = self._checked + seconds, 0.0

    def check(self) -> None:
        now = time.monotonic()
        self._longest_seconds = max(self._longest_seconds, now - self._checked)
        self._checked = now
        if now + self._longest_seconds >= self._deadline:
            raise _OutOfTime


_timer: ContextVar[_Timer | None] = ContextVar("timer", default=None)


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[Callable[[], None]]:
    """Leaves the block, with no error, if the planning inside it would take longer than this.

    XLA cannot be interrupted. So planning looks at the clock before it rewrites or compiles a
    program, and stops if less time is left than its longest stretch has taken so far. What it has
    compiled stays in the cache. An inner limit replaces an outer one while it lasts.

    Args:
        seconds: How long the block may take.

    Yields:
        A function that looks at the clock in the same way. Call it before slow work of your own.
    """
    token = _timer.set(_Timer(seconds))
    try:
        with contextlib.suppress(_OutOfTime):
            yield check_time
    finally:
        _timer.reset(token)


def check_time() -> None:
    if timer := _timer.get():
        timer.check()
