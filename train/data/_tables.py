"""The one table reader: CSV and its kin, JSON lists, JSON Lines and Parquet."""

import abc
import contextlib
import csv
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.data._account import Account, Place, Unheard
from train.data._folders import composed, open_file
from train.data._json import json_lines, json_records
from train.data._keys import Column
from train.data._problems import RecordError, brief, counted, listing
from train.data._request import over_limit
from train.data._text import (
    MAX_LINE_CHARACTERS,
    check_expansion,
    numbered_lines,
    one_line,
    opening,
    suffix_of,
)

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".tsv", ".csv", ".tab", ".txt", *JSON_SUFFIXES, ".parquet")
FILE_HEADINGS = (
    *("imagepath", "imgpath", "filepath", "imagefilename", "imagefile", "filename", "imagename"),
    *("imgname", "image", "images", "img", "photo", "picture", "audio", "audiopath", "fname"),
    *("file", "path", "imageid", "name", "id"),
)
"""Of several in one table, the earliest here names the file."""

_HEAD_ROWS = 51
_ROW_BYTES = 32
"""What a row of Parquet counts as, however well it is packed."""
_ABSENT = object()
_JSON_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:[^\t\r\n]*([\r\n]|$)')
_OPEN_CELL = re.compile(r'"(?:[^"]|"")*+')
_CELL = re.compile(r'\t("(?:[^"\n]|"")*+"(?=\t|$)|[^\t]*)')
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')

Row = tuple[Place, list[Any]]


def heading(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", composed(name)).lower()


def has_heading(cells: Sequence[str], given: Column, usual: Container[str]) -> bool:
    """Whether a line names the column that the user has `given`, or else a `usual` one."""
    if given is None or str(given).isdigit():
        return any(unnumbered(cell) in usual for cell in cells)
    return heading(str(given)) in map(heading, cells)


def unnumbered(name: str) -> str:
    """The heading that caption_1 and caption_2 share."""
    return heading(name).rstrip("0123456789")


class Table(abc.ABC):
    path: Path
    columns: Sequence[str]
    """The headings. Without a header they are "1", "2" and so on."""
    has_header = True

    @abc.abstractmethod
    def rows(self, account: Account, last_text: int | None = None) -> Iterator[Row]:
        """Each sound row that is not blank. The account gets all others.

        If `last_text` is the last column, it may hold commas and semicolons without quotes.
        """

    @functools.cached_property
    def head(self) -> list[list[Any]]:
        """The first rows, by which to judge the columns."""
        return [cells for _, cells in itertools.islice(self.rows(Unheard()), _HEAD_ROWS)]

    def cell(self, cells: Sequence[Any], column: int) -> Any:
        if not self.has(cells, column):
            raise RecordError(f"it has no cell for {self.name(column)}")
        return cells[column]

    def has(self, cells: Sequence[Any], column: int) -> bool:
        return column < len(cells) and cells[column] is not _ABSENT

    def name(self, column: int) -> str:
        return f"column {self.columns[column] or column + 1}"

    def find(self, key: str, given: Column, usual: Iterable[str] = ()) -> int | None:
        """The column that the user has `given` as `key`, or else the first with a `usual` name."""
        headings = [heading(name) for name in self.columns]
        for name in usual if given is None else [heading(str(given))]:
            if headings.count(name) > 1:
                raise InputError(f"{self.path}: two columns are {name}. Rename one.")
            if name in headings:
                return headings.index(name)
        if given is None:
            return None
        if str(given) in map(str, range(1, len(headings) + 1)):
            return int(given) - 1
        raise InputError(f"{key} is {given}, but {self.path} has {listing(self.columns)}.")

    def embedded(self) -> int | None:
        """The column that holds whole files, as Hugging Face stores images and sounds."""
        cells = self.head[0] if self.head else ()
        return next((column for column, cell in enumerate(cells) if embedded_file(cell)), None)

    def class_names(self, column: int) -> Sequence[str]:
        """What the numbers in a column stand for, if the file says."""
        return ()


def embedded_file(cell: Any) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def open_table(path: Path, is_header: Callable[[Sequence[str]], bool], *, loose: bool) -> Table:
    """`loose` is for a table whose quotation marks carry no meaning, so a stray one is harmless."""
    if suffix_of(path) == ".parquet":
        return _Parquet(path)
    text = opening(path)
    if suffix_of(path) in JSON_SUFFIXES or _JSON_OPENING.match(text):
        is_list = text.lstrip().startswith("[") and suffix_of(path) not in JSON_SUFFIXES[1:]
        return _Json(path, is_list)
    return _Delimited(path, is_header, loose, lf_only=not loose and "\n" in text)


class _Records(Table):
    """Rows that name their own fields. Those of `translation` count as columns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        first = itertools.islice(self._objects(Unheard()), _HEAD_ROWS)
        self.columns = list({key: None for _, record in first for key in record})

    @abc.abstractmethod
    def _records(self, account: Account) -> Iterator[tuple[Place, Any]]: ...

    def rows(self, account: Account, last_text: int | None = None) -> Iterator[Row]:
        known, telling = set(self.columns), {"split", *map(unnumbered, self.columns)}
        for place, record in self._objects(account):
            if late := [key for key in record.keys() - known if unnumbered(key) in telling]:
                cause = f"the first records lack its field {min(late)}; add it to the first one"
                account.bad(self.path, place, cause)
            else:
                yield place, [record.get(column, _ABSENT) for column in self.columns]

    def _objects(self, account: Account) -> Iterator[tuple[Place, dict[str, Any]]]:
        for place, record in self._records(account):
            if not isinstance(record, dict):
                account.bad(self.path, place, f"{brief(record)} is not an object")
            elif isinstance(record.get("translation"), dict):
                yield place, record.pop("translation") | record
            else:
                yield place, record


class _Json(_Records):
    def __init__(self, path: Path, is_list: bool) -> None:
        self._is_list = is_list
        super().__init__(path)

    def _records(self, account: Account) -> Iterator[tuple[Place, Any]]:
        if self._is_list:
            return ((record.place, record.value) for record in json_records(self.path))
        return ((n, record) for n, record in json_lines(self.path, account) if record is not None)


class _Parquet(_Records):
    def class_names(self, column: int) -> Sequence[str]:
        with self._open() as file, contextlib.suppress(KeyError, TypeError, ValueError):
            features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
            return [str(name) for name in features[self.columns[column]]["names"]]
        return ()

    def _records(self, account: Account) -> Iterator[tuple[Place, Any]]:
        with self._open() as file:
            groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
            declared_bytes = sum(g.total_byte_size + _ROW_BYTES * g.num_rows for g in groups)
            check_expansion(self.path, packed_bytes := self.path.stat().st_size, declared_bytes)
            row_bytes = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=0)
            if cause := over_limit(4 * row_bytes):
                raise InputError(f"{self.path}, each row: {cause}.")
            # The header counts a repeated value once, so batches are small, and are counted too.
            size, numbers, read_bytes = min(32, 1 + 2**20 // (1 + row_bytes)), itertools.count(1), 0
            for batch in file.iter_batches(size, use_threads=False):
                check_expansion(self.path, packed_bytes, read_bytes := read_bytes + batch.nbytes)
                yield from ((f"row {next(numbers)}", record) for record in batch.to_pylist())

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow.parquet  # It takes time and memory, so only its users load it.

        try:
            open_file(self.path).close()
            with pyarrow.parquet.ParquetFile(
                self.path, buffer_size=2**16, pre_buffer=False
            ) as file:
                yield file
        except (OSError, UnicodeDecodeError, pyarrow.ArrowException) as error:
            raise InputError(
                f"{self.path} is not a sound Parquet file ({error}). Copy or download it again."
            ) from None


class _Delimited(Table):
    def __init__(
        self, path: Path, is_header: Callable[[Sequence[str]], bool], loose: bool, lf_only: bool
    ) -> None:
        self.path, self._loose, self._lf_only = path, loose, lf_only
        lines = list(itertools.islice(self._lines(), _HEAD_ROWS))
        tabs = 2 * sum("\t" in line for line in lines) > sum(bool(line.strip()) for line in lines)
        heads = {
            delimiter: [_cells(line, delimiter) for line in lines]
            for delimiter in ("\t" if tabs and suffix_of(path) != ".csv" else "\t;,|")
        }
        for delimiter, rows in heads.items():
            for number, cells in enumerate(rows, 1):
                if len(cells) > 1 and is_header(cells):
                    self._delimiter, self._header_line, self.columns = delimiter, number, cells
                    return
        if not loose and suffix_of(path) != ".csv":  # The commas of plain text part no columns.
            heads = {"\t": heads["\t"]}
        self._delimiter = max(heads, key=lambda key: sum(len(row) > 1 for row in heads[key]))
        widths = Counter(max(2, _width(row)) for row in heads[self._delimiter] if any(row))
        width = min(widths, key=lambda width: (-widths[width], width), default=2)
        self.columns = [str(number + 1) for number in range(width)]
        self.has_header, self._header_line = False, 0

    def rows(self, account: Account, last_text: int | None = None) -> Iterator[Row]:
        width, mark = _width(self.columns), self._delimiter
        header = [name.lower() for name in self.columns[:width]] if self.has_header else [None]
        runs_on = last_text == len(self.columns) - 1 and mark in ",;"
        # Where the last column is often blank, a blank cell after it has been pushed out of it.
        pushes = self.has_header and any(
            len(raw) == len(self.columns) and any(raw) and not raw[width - 1]
            for _, raw in itertools.islice(self._split(Unheard()), _HEAD_ROWS)
        )
        for number, raw in self._split(account):
            cells = [cell.strip() for cell in raw]
            if not any(cells):
                continue
            pushed = pushes and not runs_on and len(raw) > len(self.columns) and cells[width - 1]
            if cells[0].lower() == header[0] and [c.lower() for c in cells[:width]] == header:
                account.leave_out(self.path, number, "it repeats the header")
            elif runs_on and any(cells[width:]):
                yield number, [*cells[: width - 1], mark.join(raw[width - 1 :]).strip()]
            elif any(cells[width:]) or pushed or (len(cells) < width and not self.has_header):
                found = counted(len(cells) if pushed else _width(cells), "cell")
                cause = (
                    f"it has {found}, not {width}; part the columns with {mark!r}, and put quotes "
                    "around text that holds one"
                )
                account.bad(self.path, number, cause)
            else:
                yield number, cells

    def _lines(self, account: Account | None = None) -> Iterator[str]:
        lines = numbered_lines(self.path, account, lf_only=self._lf_only)
        return (one_line(line or "") for _, line in lines)

    def _split(self, account: Account) -> Iterator[tuple[int, list[str]]]:
        """The cells of each row below the header, with the line on which it begins."""
        lines, mark = enumerate(self._lines(account), 1), self._delimiter
        for number, line in itertools.islice(lines, self._header_line):
            if number < self._header_line and any(_cells(line, mark)):
                account.leave_out(self.path, number, "it stands above the header")
        if not self._quoted:
            yield from ((number, line.split(mark)) for number, line in lines)
            return
        taken: list[tuple[int, str]] = []

        def feed() -> Iterator[str]:
            for number, line in lines:
                taken.append((number, line))
                bare = line.rstrip(" ")  # The strict parser allows no space after a last quote.
                yield (bare if bare.endswith('"') else line) + "\n"

        reader = csv.reader(feed(), delimiter=mark, skipinitialspace=not self._loose, strict=True)
        while True:
            taken.clear()
            try:
                cells = next(reader)
                yield taken[0][0], cells
            except StopIteration:
                return
            except csv.Error:
                number, line = taken[0]
                if len(taken) > 1:  # It has swallowed other rows, so it cannot be skipped.
                    raise unclosed_quote(self.path, number) from None
                if self._loose:
                    yield number, line.split(mark)
                else:
                    cause = 'its quotes do not enclose a cell; double the inner ones ("")'
                    account.bad(self.path, number, cause)

    @functools.cached_property
    def _quoted(self) -> bool:
        """Whether quotes enclose cells. Between tabs they are text, unless a spreadsheet's.

        A spreadsheet's all enclose whole cells, and for a reason: a quote, tab or line break
        inside one, or because all text is quoted, or because just the text with commas is.
        """
        if self._loose or self._delimiter != "\t" or suffix_of(self.path) == ".csv":
            return True
        found, needed, all_text, just_commas, unfinished = False, False, True, True, ""
        for line in self._lines():
            if not (unfinished or '"' in line or all_text or just_commas):
                continue
            row = unfinished + line
            cells = _CELL.findall(f"\t{row}")
            if len(row) < MAX_LINE_CHARACTERS and _OPEN_CELL.fullmatch(cells[-1]):
                unfinished = f"{row}\n"
                continue
            unfinished = ""
            for cell in cells:
                quoted = _QUOTED_CELL.fullmatch(cell)
                if quoted and (len(cells) > 1 or "\t" not in cell):
                    found, needed = True, needed or any(mark in quoted[1] for mark in '"\t\n')
                elif '"' in cell:
                    return False
                elif cell.strip() and not cell.isdigit():
                    all_text = False
                just_commas = just_commas and bool(quoted) == ("," in cell)
        return found and not unfinished and (needed or all_text or just_commas)


def unclosed_quote(path: Path, line: Place) -> InputError:
    return InputError(
        f'{path}, line {line}: a quote (") opens a cell and does not close it. Close it, or '
        'double each quote inside a quoted cell ("").'
    )


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]


def _width(cells: Sequence[str]) -> int:
    return max((column + 1 for column, cell in enumerate(cells) if cell), default=0)
