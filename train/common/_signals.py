"""Ctrl-C, SIGTERM and a closed terminal, turned into stops that lose no work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class StopRequest:
    signal: int | None = None

    def raise_if_set(self) -> None:
        """Ends the program as the signal would have: status 129, 130 or 143."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal is not None:
            raise SystemExit(128 + self.signal)


@contextlib.contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Repeated signals are deferred too: launchers often pass on one that the child also got."""
    request = StopRequest()

    def defer(number: int) -> None:
        request.signal = number

    # `nohup` ignores SIGHUP so that the run goes on.
    ignored = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else []
    with _handling([number for number in _STOPS if number not in ignored], defer):
        yield request


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[None]:
    """A signal that would end the process on the spot raises SystemExit, so clean-ups run."""
    fatal = [number for number in _STOPS if signal.getsignal(number) == signal.SIG_DFL]
    with _handling(fatal, lambda number: StopRequest(number).raise_if_set()):
        yield


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handle: Callable[[int], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: handle(number))
        for number in (numbers if in_main_thread else ())
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
