"""One split's pairs, streamed from wherever they lie."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from models._translation.data._lines import checked_lines, one_line
from train import InputError
from train.data import Problems, counted


class Reader(Protocol):
    @property
    def files(self) -> Sequence[Path]:
        """Those whose change makes a store stale."""

    def describe(self) -> str:
        """Completes "Read 5 pairs from"."""

    def pairs(self, problems: Problems) -> Iterator[tuple[str, str]]:
        """Every pair that is not among the problems, with no white space around its sides."""


@dataclass(frozen=True)
class AlignedFiles:
    files: tuple[Path, Path]

    def describe(self) -> str:
        return " and ".join(path.name for path in self.files)

    def pairs(self, problems: Problems) -> Iterator[tuple[str, str]]:
        sides = (enumerate(checked_lines(path, problems), 1) for path in self.files)
        sources = targets = 0
        for (left, source), (right, target) in itertools.zip_longest(*sides, fillvalue=(0, None)):
            sources, targets = left or sources, right or targets
            if source is not None and target is not None:
                yield source.strip(), target.strip()
        if sources != targets:
            raise InputError(
                f"{self.files[0]} has {counted(sources, 'line')}, but {self.files[1]} has "
                f"{targets:,}. Each line must translate the same line of the other file: restore "
                "the missing lines, or remove the extra ones, blank lines at the end included."
            )


@dataclass(frozen=True)
class TfdsSplit:
    name: str
    files: Sequence[Path]
    records: Any
    keys: tuple[str, str]

    def describe(self) -> str:
        return self.name

    def pairs(self, problems: Problems) -> Iterator[tuple[str, str]]:
        for index in range(len(self.records)):
            record = self.records[index]
            source, target = (_decoded(record[key]) for key in self.keys)
            if source is None or target is None:
                problems.add(f"{self.name}, record {index}: not UTF-8 text")
            else:
                yield source.strip(), target.strip()


@dataclass(frozen=True)
class InMemory:
    lines: Sequence[tuple[str, str]]
    files: Sequence[Path] = ()

    def describe(self) -> str:
        return "memory"

    def pairs(self, problems: Problems) -> Iterator[tuple[str, str]]:
        return ((source.strip(), target.strip()) for source, target in self.lines)


def _decoded(raw: bytes) -> str | None:
    try:
        return None if b"\0" in raw else one_line(raw.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return None
