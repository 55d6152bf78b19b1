"""Opens a caption file as text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from train import InputError

MAX_LINE_CHARACTERS = 65_536
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Bytes that are not UTF-8 are let through, so that `check_text` can name their line."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file that can be read.") from None


def check_text(text: str, path: Path, first_line: int) -> None:
    if bad := _NOT_TEXT.search(text):
        line = first_line + text.count("\n", 0, bad.start())
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its ending, counted from 1."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            check_text(line, path, number)
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters. Put each caption on a line of its own."
                )
            yield number, line
