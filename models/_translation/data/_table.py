"""Pairs in the columns of one file, as programs and spreadsheets save it."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from models._translation.data._languages import CODES, language, languages, other_languages
from models._translation.data._lines import NO_TAB, checked_lines
from models._translation.data._settings import Settings
from train import InputError
from train.data import Problems, counted

_HEAD_LINES = 50
_MAX_ROW_CHARACTERS = 65_536
_ROLES = dict.fromkeys(("source", "src", "input", "original"), "source") | dict.fromkeys(
    ("target", "tgt", "trg", "output", "translation"), "target"
)
_FILLERS = {"text", "sentence", "sentences", "word", "words", "phrase", "phrases"}
_OPEN_CELL = re.compile(r'"(?:[^"]|"")*+')
_CELL = re.compile(r'\t("(?:[^"\n]|"")*+"(?=\t|$)|[^\t]*)')
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header_line: int = 0
    header: Sequence[str] = ()
    columns: tuple[int, int] = (0, 1)


@dataclass(frozen=True)
class Table:
    path: Path
    settings: Settings

    @property
    def files(self) -> Sequence[Path]:
        return [self.path]

    def describe(self) -> str:
        layout = self._layout
        if layout.header:
            source, target = (layout.header[column] for column in layout.columns)
            columns = f"from column {source} to column {target}, named on line {layout.header_line}"
        else:
            columns = (
                f"which has no header, so the first column is the source "
                f"({self.settings.source_lang}) and the second the target"
            )
        quotes = ", with a spreadsheet's quotes removed" * (self._quoted and not self._is_csv)
        return f"{self.path.name}, {columns}{quotes}"

    def pairs(self, problems: Problems) -> Iterator[tuple[str, str]]:
        layout = self._layout
        (source, target), width = layout.columns, len(layout.header) or 2
        for number, cells in self._rows(problems):
            if not any(cells) or cells == layout.header:
                continue
            # A comma too many moves text into the wrong column, whereas a tab is never text.
            if len(cells) > max(source, target) and (
                layout.delimiter == "\t" or not any(cells[width:])
            ):
                yield cells[source], cells[target]
            elif layout.delimiter == "\t" and len(cells) == 1:
                problems.add(f"{self.path}, line {number}: {NO_TAB}")
            else:
                problems.add(
                    f"{self.path}, line {number}: it has {counted(len(cells), 'column')}, not "
                    f"{width}; name each column in a header, and put quotes around text that "
                    f"holds {layout.delimiter!r}"
                )

    def _rows(self, problems: Problems) -> Iterator[tuple[int, list[str]]]:
        """The cells of each row below the header, with the line on which it begins."""
        layout = self._layout
        every_line = (line or "" for line in checked_lines(self.path, problems))
        lines = itertools.islice(every_line, layout.header_line, None)
        if not self._quoted:
            for number, line in enumerate(lines, layout.header_line + 1):
                yield number, [cell.strip() for cell in line.split("\t")]
            return
        reader = csv.reader(
            (f"{line}\n" for line in lines),
            delimiter=layout.delimiter,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            number = layout.header_line + reader.line_num + 1
            try:
                yield number, [cell.replace("\n", " ").strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error:
                place = f"{self.path}, line {number}"
                problem = 'its quotes do not enclose a cell; close them, and double inner ones ("")'
                if layout.header_line + reader.line_num > number:  # It swallowed other rows.
                    raise InputError(f"{place}: {problem}.") from None
                problems.add(f"{place}: {problem}")

    @property
    def _is_csv(self) -> bool:
        return self.path.name.lower().removesuffix(".gz").endswith(".csv")

    @functools.cached_property
    def _quoted(self) -> bool:
        return self._is_csv or _has_spreadsheet_quotes(self.path)

    @functools.cached_property
    def _layout(self) -> _Layout:
        lines = list(itertools.islice(checked_lines(self.path), _HEAD_LINES))
        heads = {
            delimiter: [_cells(line or "", delimiter) for line in lines]
            for delimiter in ("\t;," if self._is_csv else "\t")
        }
        for delimiter, rows in heads.items():
            for number, cells in enumerate(rows, 1):
                if columns := named_columns(cells, self.settings):
                    return _Layout(delimiter, number, cells, columns)
        delimiter = max(heads, key=lambda key: sum(len(cells) > 1 for cells in heads[key]))
        if len(lines) == 1 and len(heads[delimiter][0]) > 3:
            raise InputError(
                f"{self.path} is one line of {len(heads[delimiter][0])} columns. Put one pair on "
                "each line, and end lines with LF or CRLF."
            )
        full = [(n, row) for n, row in enumerate(heads[delimiter], 1) if sum(map(bool, row)) > 1]
        for number, cells in full[:1]:
            if len(found := {*CODES.values()}.intersection(map(_heading, cells))) > 1:
                raise other_languages(f"{self.path}, line {number}", found, self.settings)
        if len(full) > 1 and all(len(row) > 2 and row[0].isdigit() for _, row in full[1:]):
            raise InputError(
                f"{self.path}, line {full[1][0]}: the first column is a number. Add a header that "
                f"names two columns {self.settings.source_lang} and {self.settings.target_lang}."
            )
        return _Layout(delimiter)


def named_columns(cells: Sequence[str], settings: Settings) -> tuple[int, int] | None:
    """Which of a header's cells name the source and the target."""
    wanted = languages(settings)
    names = [language(cell) if language(cell) in wanted else _heading(cell) for cell in cells]
    for source, target in itertools.product((wanted[0], "source"), (wanted[1], "target")):
        if source != target and source in names and target in names:
            return names.index(source), names.index(target)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]


def _heading(cell: str) -> str | None:
    """The language or else the role that a cell such as "English words" or "source" names."""
    without_region = re.sub(r"\b([a-z]{2})[-_][A-Z]{2}\b", r"\1", cell)
    words = set(re.findall(r"[^\W_]+", without_region.lower())) - _FILLERS
    if cell.endswith((".", "!", "?")) or words - CODES.keys() - _ROLES.keys():
        return None
    names = {CODES[word] for word in words if word in CODES} or {_ROLES[word] for word in words}
    return names.pop() if len(names) == 1 else None


def _has_spreadsheet_quotes(path: Path) -> bool:
    """Whether each quotation mark in a tab-separated file is one that a spreadsheet writes.

    That is so if all enclose whole cells, and for a reason: a quote, tab or line break inside
    one, or because all text is quoted, or because just the text with commas is.
    """
    found, needed, all_text, just_commas, unfinished = False, False, True, True, ""
    for line in checked_lines(path):
        if line is None or not (unfinished or '"' in line or all_text or just_commas):
            continue
        row = unfinished + line
        cells = _CELL.findall(f"\t{row}")
        if len(row) < _MAX_ROW_CHARACTERS and _OPEN_CELL.fullmatch(cells[-1]):
            unfinished = f"{row}\n"
            continue
        unfinished = ""
        for cell in cells:
            if (quoted := _QUOTED_CELL.fullmatch(cell)) and (len(cells) > 1 or "\t" not in cell):
                found, needed = True, needed or any(mark in quoted[1] for mark in '"\t\n')
            elif '"' in cell:
                return False
            elif cell.strip() and not cell.isdigit():
                all_text = False
            just_commas = just_commas and bool(quoted) == ("," in cell)
    return found and not unfinished and (needed or all_text or just_commas)
