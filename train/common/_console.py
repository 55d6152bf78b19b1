"""The terminal. Markup is off, so that a user's file names stay text."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


class _Output:
    """Standard output, whose loss ends no run: a closed terminal or pipe becomes /dev/null."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


class _Console(Console):
    @property  # type: ignore[misc]
    def file(self) -> Any:
        return _Output(super().file)


# A notebook gets plain lines. It cannot move a cursor, and Rich's widgets would need ipywidgets.
console = _Console(
    markup=False,
    emoji=False,
    highlight=False,
    force_jupyter=False,
    force_terminal=False if Console().is_jupyter else None,
)


def say(message: str) -> None:
    # A file name that is not valid text must not end the run that mentions it.
    console.print(message.encode(errors="backslashreplace").decode(), soft_wrap=True)


@contextlib.contextmanager
def status(activity: str) -> Iterator[Callable[[str], None]]:
    """A spinner. The function that it gives names the part now under way."""
    with console.status(Text(activity), refresh_per_second=4) as spinner:
        yield lambda part: spinner.update(Text(f"{activity}: {part}"))


def print_tables(tables: Mapping[str, Sequence[Mapping[str, object]]]) -> None:
    """Prints the tables that are all text, and narrow enough to read."""
    for title, rows in tables.items():
        lines = [list(row.values()) for row in rows]
        if rows and all(isinstance(cell, str) for line in lines for cell in line):
            table = Table(*rows[0], box=None, pad_edge=False)
            for line in lines:
                table.add_row(*map(str, line))
            if (
                console.measure(table, options=console.options.update_width(10**6)).maximum
                <= console.width
            ):
                say(title)
                console.print(table)


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
