"""Which columns of a table are the source and the target, where that has one reading."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from train.common._errors import InputError
from train.data._folders import composed
from train.data._keys import SentenceKeys
from train.data._languages import CODES, ROLES, language, languages, other_languages
from train.data._problems import brief, listing
from train.data._tables import JSON_SUFFIXES, Table, heading, open_table
from train.data._text import suffix_of

_FILLERS = {"text", "sentence", "sentences", "word", "words", "phrase", "phrases"}
_HEADINGS = {
    *_FILLERS,
    *("id", "index", "question", "answer", "prompt", "response", "article", "summary", "label"),
    *("lang", "language", "col", "column", "reference", "from", "to", "comment", "notes"),
}
"""With the languages and the roles, the words of a line that is a header and not a pair."""
_NOT_A_SENTENCE = re.compile(
    r"[-+]?\d[-\d.,:/eET]*Z?( \d\d:[\d:.]+)?"  # A number or a date.
    r"|(?=\S*\d)[-\w.:/#]*\w|\w+_\w+|https?://\S+"  # A code or a link.
    r"|\{.*:.*\}|\[[\"'\d{].*\]"  # A serialised object.
    r"|CC[- ](BY|0).*",  # Tatoeba's credit.
    re.DOTALL | re.ASCII,
)
_WORD = re.compile(r"[^\W\d_][-\w]*[.!?]?")
_SAY = "Name them with --config.source_column and --config.target_column."

Columns = tuple[int, int]


class SentenceTable(NamedTuple):
    table: Table
    columns: Columns
    notes: Sequence[str] = ()


class _DoubtError(InputError):
    """The table has more than one reading, of which `columns_by_position` takes `columns`."""

    def __init__(self, message: str, columns: Columns = (0, 1)) -> None:
        super().__init__(message)
        self.columns = columns


def sentence_table(path: Path, keys: SentenceKeys) -> SentenceTable:
    table = _open(path, keys)
    find = _by_header if table.has_header else _by_content
    try:
        return SentenceTable(table, _by_keys(table, keys) or find(table, keys))
    except _DoubtError as doubt:
        if not keys.columns_by_position or len(table.columns) < 2:
            raise InputError(str(doubt)) from None
        source, target = map(table.name, doubt.columns)
        note = f"{path} leaves its columns in doubt. By columns_by_position, {source} is the source"
        return SentenceTable(table, doubt.columns, [f"{note} and {target} the target."])


def _open(path: Path, keys: SentenceKeys) -> Table:
    given = [keys.source_column, keys.target_column]
    headings = {heading(str(name)) for name in given if not (name is None or str(name).isdigit())}

    def is_header(cells: Sequence[str]) -> bool:
        return headings <= set(map(heading, cells)) if headings else bool(_named(cells, keys))

    def without_header() -> Table:
        return open_table(path, lambda _: False, loose=False)

    table = open_table(path, is_header, loose=False)
    if table.has_header:
        if suffix_of(path) not in (".csv", *JSON_SUFFIXES, ".parquet"):
            _name_further_columns(table, without_header(), keys)
        return without_header() if _is_a_row(table) else table
    # If the second line looks like a header too, as with src1 and src2, then neither is one.
    if [_reads_as_header(row) for row in table.head[:2]] in ([True], [True, False]):
        return open_table(path, lambda cells: list(cells) == table.head[0], loose=False)
    return table


def _name_further_columns(table: Table, rows: Table, keys: SentenceKeys) -> None:
    """A header may stop short of columns that hold no text, as above Anki's credits."""
    width = len(table.columns)
    if len(rows.columns) > width:
        text = _text_columns(dict(enumerate(_head_by_column(rows))))
        if keys.columns_by_position or max(text, default=width) < width:
            table.columns = [*table.columns, *rows.columns[width:]]


def _by_keys(table: Table, keys: SentenceKeys) -> Columns | None:
    source = table.find("source_column", keys.source_column)
    target = table.find("target_column", keys.target_column)
    if source is None and target is None:
        return None
    if len(table.columns) == 2:  # One key is enough.
        source = int(target == 0) if source is None else source
        target = 1 - source if target is None else target
    if source is None or target is None or source == target:
        raise InputError(f"{table.path} needs two different columns of sentences. {_SAY}")
    return source, target


def _by_header(table: Table, keys: SentenceKeys) -> Columns:
    if not (columns := _named(table.columns, keys)):
        if len(found := {*CODES.values()}.intersection(map(_meaning, table.columns)) - {"id"}) > 1:
            raise other_languages(table.path, found, keys)
        raise _DoubtError(
            f"{table.path} has the columns {listing(table.columns) or 'of no JSON object'}, and "
            f"not {keys.source_lang} and {keys.target_lang}, or source and target. {_SAY}"
        )
    cells = _head_by_column(table)
    text = _text_columns({column: cells[column] for column in columns})
    for column in columns:  # "source" may also be where a row came from, and "target" a class.
        if _meaning(table.columns[column]) in ROLES and column not in text:
            problem = f"{table.name(column)} holds no sentences, but such as"
            raise _DoubtError(f"{table.path}: {problem} {brief(cells[column][0])}. {_SAY}", columns)
    return columns


def _by_content(table: Table, keys: SentenceKeys) -> Columns:
    """The only two columns of sentences, in the order that the file's name or codes give."""
    path, wanted, cells = table.path, languages(keys), _head_by_column(table)
    codes = [_language_code(column, well_known=len(cells) == 2) for column in cells]
    text = _text_columns({n: column for n, column in enumerate(cells) if not codes[n]})
    first, second = text[:2] if len(text) > 1 else (0, 1)
    if len(text) != 2:
        shown = "; ".join(f"{n + 1} has {brief(c[0])}" for n, c in enumerate(cells[:8]) if c)
        raise _DoubtError(
            f"{path} has no header, and {len(text)} of its columns hold sentences where two should "
            f"(column {shown}). Add a header that names two columns {keys.source_lang} and "
            f"{keys.target_lang}, or give their numbers as --config.source_column and "
            "--config.target_column.",
            (first, second),
        )
    order, sure = _order(path.name.lower(), cells, tuple(filter(None, codes)), wanted)
    if order == wanted:
        return first, second
    if order == wanted[::-1] and sure:
        return second, first
    one, other = (
        f"{brief(''.join(cells[a][:1]))} (--config.source_column={a + 1} "
        f"--config.target_column={b + 1})"
        for a, b in (text, text[::-1])
    )
    if order == wanted[::-1]:
        problem = f"{path} seems to put {order[0]} first, but source_lang is {keys.source_lang}."
        raise _DoubtError(f"{problem} Its source is either {one} or {other}.", (first, second))
    problem = f"{other_languages(path, order, keys)} Or say that the source is {one}."
    raise _DoubtError(problem, (first, second))


def _order(
    name: str, cells: Sequence[Sequence[str]], codes: tuple[str, ...], wanted: tuple[str, str]
) -> tuple[tuple[str, ...], bool]:
    """The languages of the two columns, and whether that is certain or only likely."""
    known = {*CODES, *wanted} - {"id"}
    if len(codes) == 2:
        return codes, True
    if (anki := re.fullmatch(r"([a-z]{3})\.txt(\.gz)?", name)) and anki[1] in known - {"eng"}:
        return ("en", language(anki[1])), True  # Anki names a file after its second language.
    for pair in itertools.pairwise(re.findall("[a-z]+", name)):
        if known.issuperset(pair):
            return tuple(map(language, pair)), False
    # All Anki's files begin with English, whatever they are called now.
    credited = any(cell.startswith("CC-BY") for column in cells for cell in column[:1])
    return wanted[::-1] if credited and wanted[1] == "en" else wanted, False


def _is_a_row(table: Table) -> bool:
    """Whether the header is a row like the others, which all begin with their languages' codes."""
    rows = [row for row in table.head if len(row) == len(table.columns)]
    named = [(n, name) for n, name in enumerate(table.columns) if _meaning(name)]
    same = (sum(row[n] == name for row in rows) for n, name in named)
    return any(2 * count > len(rows) for count in same)


def _named(cells: Sequence[str], keys: SentenceKeys) -> Columns | None:
    wanted = languages(keys)
    names = [language(cell) if language(cell) in wanted else _meaning(cell) for cell in cells]
    for source, target in itertools.product((wanted[0], "source"), (wanted[1], "target")):
        if source != target and source in names and target in names:
            return names.index(source), names.index(target)
    return None


def _words(cell: str) -> set[str]:
    without_region = re.sub(r"\b([a-z]{2})[-_][A-Z]{2}\b", r"\1", composed(cell))
    return set(re.findall(r"[^\W_]+", without_region.lower()))


def _meaning(cell: str) -> str | None:
    """The language or else the role that a cell such as "English words" or "source" names."""
    words = _words(cell) - _FILLERS
    if cell.endswith((".", "!", "?")) or words - CODES.keys() - ROLES.keys():
        return None
    names = {CODES[word] for word in words if word in CODES} or {ROLES[word] for word in words}
    return names.pop() if len(names) == 1 else None


def _reads_as_header(cells: Sequence[str]) -> bool:
    named = [cell for cell in cells if cell]
    numbered = named == [str(n) for n in range(len(named))]  # As pandas has them.
    if numbered or all(re.fullmatch(r"\w+_\w+", cell) for cell in named):
        return len(named) > 1
    known = {*_HEADINGS, *CODES, *ROLES}
    words = [{word.rstrip("0123456789") for word in _words(cell)} for cell in named]
    stops = any(cell.endswith((".", "!", "?")) for cell in cells)
    # A word list may begin with a word that is the same in both languages.
    distinct = len({cell.lower() for cell in named}) > 1
    return distinct and not stops and all(each and each <= known for each in words)


def _head_by_column(table: Table) -> list[list[str]]:
    """The first cells of each column that are not blank."""
    return [
        [str(row[n]) for row in table.head if table.has(row, n) and row[n] not in ("", None)]
        for n in range(len(table.columns))
    ]


def _text_columns(cells: Mapping[int, Sequence[str]]) -> list[int]:
    """Those that hold neither numbers, codes and objects, nor classes."""
    variety = {
        n: len(set(column))
        for n, column in cells.items()
        if not column or sum(map(bool, map(_NOT_A_SENTENCE.fullmatch, column))) < 0.9 * len(column)
    }
    words = [n for n, column in cells.items() if all(map(_WORD.fullmatch, column))]
    if not variety:  # Made-up words such as s1 look like codes, but here there is no other text.
        return words
    # Classes are a few words over and over, beside text that varies.
    most = max(variety.values())
    return [n for n, count in variety.items() if n not in words or not 0 < 10 * count <= most]


def _language_code(column: Sequence[str], *, well_known: bool) -> str | None:
    """The language of a column that has the same code, such as eng, on nearly every line."""
    codes = Counter(re.sub("_[A-Z][A-Za-z_]+$", "", cell) for cell in column)  # As in cmn_Hans.
    for code, count in codes.most_common(1):
        alike = not well_known and count > 2 and re.fullmatch("[a-z]{2,3}", code)
        if count >= 0.9 * len(column) and (alike or (code in CODES and len(code) <= 3)):
            return language(code)
    return None
