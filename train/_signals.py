"""Turns Ctrl-C and SIGTERM into a request that the loop honours between steps."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal: int | None = None

    def raise_if_set(self) -> None:
        """Ends the program as the signal would have: status 130 or 143."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal is not None:
            raise SystemExit(128 + self.signal)


@contextlib.contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Repeated signals are deferred too: launchers often pass on one that the child also got."""
    request = StopRequest()
    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: setattr(request, "signal", number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main_thread else ())
    }
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
