"""The terminal. Markup is off, so that a user's file names stay text."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.text import Text

console = Console(markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    # A file name that is not valid text must not end the run that mentions it.
    console.print(message.encode(errors="backslashreplace").decode(), soft_wrap=True)


@contextlib.contextmanager
def status(activity: str) -> Iterator[Callable[[str], None]]:
    """A spinner. The function that it gives names the part now under way."""
    with console.status(Text(activity), refresh_per_second=4) as spinner:
        yield lambda part: spinner.update(Text(f"{activity}: {part}"))


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
