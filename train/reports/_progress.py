"""Progress with the time left and memory against the limit: a bar, or lines in a log file."""

import datetime
import time

from rich.progress import BarColumn, Progress, TextColumn

from train.common._console import console, say
from train.common._sizes import format_size

_LOG_SECONDS = 30


class ProgressBar:
    def __init__(self, first_step: int, last_step: int, limit_bytes: int) -> None:
        self._first_step, self._last_step, self._limit_bytes = first_step, last_step, limit_bytes
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("", total=last_step, completed=first_step)
        self._started = time.monotonic()
        self._shown = -float("inf")

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def update(self, step: int, loss: float, peak_bytes: int) -> None:
        now = time.monotonic()
        pause = 0.2 if console.is_terminal else _LOG_SECONDS
        if now - self._shown < pause and step < self._last_step:
            return
        self._shown = now
        seconds_per_step = (now - self._started) / (step - self._first_step)
        left = datetime.timedelta(seconds=round(seconds_per_step * (self._last_step - step)))
        line = (
            f"step {step}/{self._last_step}  loss {loss:.4g}  {left} left  "
            f"memory {format_size(peak_bytes)} of {format_size(self._limit_bytes)}"
        )
        if console.is_terminal:
            self._bar.update(self._task, completed=step, description=line, refresh=True)
        else:
            say(line)
