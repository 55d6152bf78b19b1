"""A log of one JSON object a line. What it costs to go on does not grow with its length."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from train.common._errors import InputError
from train.common._files import sync
from train.common._formats import Format

SKIPPED = "not_finite"
_TOTALS_FORMAT = Format()
_MOST_POINTS = 400
_BLOCK_BYTES = 2**14

Row = dict[str, Any]
Curves = dict[str, list[tuple[float, float]]]
"""By metric, points of a step and a value."""


@dataclass
class _Totals:
    """What the log's first `size` bytes add up to. `last_line` shows that they are the same."""

    size: int = 0
    last_line: str = ""
    skipped: int = 0
    width: int = 1
    bins: dict[str, dict[int, tuple[float, float, int]]] = field(default_factory=dict)
    """By metric, for every `width` steps: the sums of the steps and the values, and their count."""

    def add(self, row: Row) -> None:
        if SKIPPED in row:
            self.skipped += 1
            return
        for name in (name for name in row if name != "step"):
            curve = self.bins.setdefault(name, {})
            _add_to(curve, (row["step"] - 1) // self.width, (row["step"], row[name], 1))
            while len(self.bins[name]) > _MOST_POINTS:
                self._widen()

    def _widen(self) -> None:
        self.width *= 2
        for name, curve in self.bins.items():
            self.bins[name] = {}
            for place, sums in curve.items():
                _add_to(self.bins[name], place // 2, sums)


class Log:
    """Each row has its `step`. A crash can leave half a line, or one of zeros."""

    def __init__(self, path: Path, cache: Path) -> None:
        self._path, self._totals_file = path, cache / f"{path.stem}-totals.json"
        self._totals: _Totals | None = None

    def append(self, step: int, values: Mapping[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")

    def sync(self) -> None:
        sync(self._path)

    def cut_after(self, step: int) -> None:
        self._path.touch()
        size = next((end for row, end in self._backwards() if row["step"] <= step), 0)
        os.truncate(self._path, size)
        if self._totals and self._totals.size > size:
            self._totals = None

    def last(self) -> Row:
        """The last row that holds numbers, if there is one."""
        return next((row for row, _ in self._backwards() if SKIPPED not in row), {})

    def rows(self) -> list[Row]:
        return [row for row, _ in self._backwards()][::-1]

    def count_skipped(self) -> int:
        return self._caught_up().skipped

    def curves(self) -> Curves:
        """Each metric, as means over so many steps that a few hundred points remain."""
        return {
            name: [(steps / count, total / count) for steps, total, count in curve.values()]
            for name, curve in self._caught_up().bins.items()
        }

    def save_totals(self) -> None:
        """A resumed run then reads only the lines after these."""
        _TOTALS_FORMAT.write(self._totals_file, vars(self._caught_up()))

    def _caught_up(self) -> _Totals:
        totals = self._totals = self._totals or self._saved_totals()
        with self._path.open("rb") as file:
            file.seek(totals.size)
            for line in file:
                if row := _row(line):
                    totals.add(row)
                    totals.size, totals.last_line = file.tell(), line.decode()
        return totals

    def _saved_totals(self) -> _Totals:
        try:
            totals = TypeAdapter(_Totals).validate_python(_TOTALS_FORMAT.read(self._totals_file))
            line = totals.last_line.encode()
            with self._path.open("rb") as file:
                file.seek(totals.size - len(line))
                return totals if file.read(len(line)) == line else _Totals()
        except (InputError, OSError, ValueError):
            return _Totals()

    def _backwards(self) -> Iterator[tuple[Row, int]]:
        """The rows from the last to the first, each with the place where it ends."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            start = end = file.seek(0, os.SEEK_END)
            rest = b""
            while start:
                size = min(start, max(_BLOCK_BYTES, len(rest)))
                start = file.seek(start - size)
                lines = (file.read(size) + rest).splitlines(keepends=True)
                rest = lines.pop(0) if start else b""
                for line in reversed(lines):
                    if row := _row(line):
                        yield row, end
                    end -= len(line)


def _row(line: bytes) -> Row | None:
    try:
        row = json.loads(line.decode()) if line.endswith(b"\n") else None
    except ValueError:
        return None
    return row if isinstance(row, dict) and "step" in row else None


def _add_to(
    curve: dict[int, tuple[float, float, int]], place: int, sums: tuple[float, float, int]
) -> None:
    steps, total, count = curve.get(place, (0, 0, 0))
    curve[place] = (steps + sums[0], total + sums[1], count + sums[2])
