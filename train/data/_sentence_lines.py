"""Files with a sentence on each line, in which every line keeps its place."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from train.common._errors import InputError
from train.data._folders import composed
from train.data._problems import BadRecord, Problems, counted
from train.data._text import numbered_lines, one_line


def read_sentences(path: Path, notes: list[str], *, skip_bad: bool) -> Iterator[str]:
    """Each line of a prediction's input. A bad one is blank, and is refused or noted at the end."""
    problems = Problems("bad line")
    yield from (line or "" for _, line in _lines(path, problems))
    problems.settle(notes, skip_bad=skip_bad)


def read_sentence_pairs(
    path: Path, notes: list[str], *, skip_bad: bool
) -> Iterator[tuple[str, str]]:
    """The same for the first two columns. Headers and quotation marks are text."""
    problems = Problems("bad line")
    for number, line in _lines(path, problems):
        if line and line.strip() and "\t" not in line:
            cause = "it has no tab; put one between the source and the target"
            problems.add(BadRecord(str(path), number, cause))
            line = None
        source, target, *_ = *(line or "").split("\t"), ""
        yield source.strip(), target.strip()
    problems.settle(notes, skip_bad=skip_bad)


def aligned_lines(first: Path, second: Path, problems: Problems) -> Iterator[tuple[int, str, str]]:
    """The number and both sides of each line that is text in both files."""
    sides = _lines(first, problems), _lines(second, problems)
    sources = targets = 0
    for (left, source), (right, target) in itertools.zip_longest(*sides, fillvalue=(0, None)):
        sources, targets = left or sources, right or targets
        if source is not None and target is not None:
            yield left, source, target
    if sources != targets:
        raise InputError(
            f"{first} has {counted(sources, 'line')}, but {second} has {targets:,}. Each line must "
            "translate the same line of the other file: restore the missing lines, or remove the "
            "extra ones, blank lines at the end included."
        )


def _lines(path: Path, problems: Problems) -> Iterator[tuple[int, str | None]]:
    for number, line in numbered_lines(path, problems, lf_only=True):
        yield number, line and composed(one_line(line))
