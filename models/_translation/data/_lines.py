"""Lines of text, split on LF only."""

import re
from collections.abc import Iterator
from pathlib import Path

from train.data import Problems, numbered_lines

NO_TAB = "it has no tab; put one between the source and the target"

_OTHER_BREAKS = re.compile(r"[\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def read_lines(
    path: Path, notes: list[str] | None = None, *, skip_bad: bool = False
) -> Iterator[str]:
    """One item for each line. A bad one is blank, and is refused or noted after the last."""
    problems = Problems("bad line")
    yield from (line or "" for line in checked_lines(path, problems))
    problems.settle([] if notes is None else notes, skip_bad=skip_bad)


def read_pairs(
    path: Path, notes: list[str] | None = None, *, skip_bad: bool = False
) -> Iterator[tuple[str, str]]:
    """As `read_lines`, for the first two columns. Headers and quotation marks are text."""
    problems = Problems("bad line")
    for number, line in enumerate(checked_lines(path, problems), 1):
        if line and line.strip() and "\t" not in line:
            problems.add(f"{path}, line {number}: {NO_TAB}")
            line = None
        source, target, *_ = *(line or "").split("\t"), ""
        yield source.strip(), target.strip()
    problems.settle([] if notes is None else notes, skip_bad=skip_bad)


def checked_lines(path: Path, problems: Problems | None = None) -> Iterator[str | None]:
    """Each line without its end, or None where it is not text."""
    for _, line in numbered_lines(path, problems, lf_only=True):
        yield None if line is None else one_line(line)


def one_line(text: str) -> str:
    return _OTHER_BREAKS.sub(" ", text.rstrip("\r\n").replace("\n", " "))
