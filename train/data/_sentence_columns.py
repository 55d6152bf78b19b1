"""Which columns of a table are the source and the target, where that has one reading."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from train._errors import InputError
from train.data._folders import composed
from train.data._keys import SentenceKeys
from train.data._languages import CODES, ROLES, language, languages, other_languages
from train.data._problems import brief, listing
from train.data._tables import Table, heading, open_table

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
_SAY = "Name them with --config.source_column and --config.target_column."


class SentenceTable(NamedTuple):
    table: Table
    columns: tuple[int, int]


def sentence_table(path: Path, keys: SentenceKeys) -> SentenceTable:
    given = [keys.source_column, keys.target_column]
    headings = {heading(str(name)) for name in given if not (name is None or str(name).isdigit())}

    def is_header(cells: Sequence[str]) -> bool:
        return headings <= set(map(heading, cells)) if headings else bool(_named(cells, keys))

    table = open_table(path, is_header, loose=False)
    if table.has_header and _is_a_row(table):
        table = open_table(path, lambda _: False, loose=False)
    elif not table.has_header and table.head and _reads_as_header(first := table.head[0]):
        table = open_table(path, lambda cells: list(cells) == first, loose=False)
    source = table.find("source_column", keys.source_column)
    target = table.find("target_column", keys.target_column)
    if len(table.columns) == 2 and (source is None) != (target is None):
        source, target = (1 - (target or 0), target) if source is None else (source, 1 - source)
    if source is not None and target is not None and source != target:
        return SentenceTable(table, (source, target))
    if source is not None or target is not None:
        raise InputError(f"{path} needs two different columns of sentences. {_SAY}")
    if not table.has_header:
        return SentenceTable(table, _by_content(table, keys))
    if columns := _named(table.columns, keys):
        for column in columns:  # "source" may also be where a row came from, and "target" a class.
            cells = [str(row[column]) for row in table.head if table.has(row, column)]
            if _meaning(table.columns[column]) in ROLES and not _holds_sentences(cells):
                problem = f"{table.name(column)} holds no sentences, but such as {brief(cells[0])}"
                raise InputError(f"{path}: {problem}. {_SAY}")
        return SentenceTable(table, columns)
    if len(found := {*CODES.values()}.intersection(map(_meaning, table.columns)) - {"id"}) > 1:
        raise other_languages(path, found, keys)
    raise InputError(
        f"{path} has the columns {listing(table.columns) or 'of no JSON object'}, and not "
        f"{keys.source_lang} and {keys.target_lang}, or source and target. {_SAY}"
    )


def _is_a_row(table: Table) -> bool:
    """Whether the header is a row like the others, which all begin with their languages' codes."""
    rows = [row for row in table.head if len(row) == len(table.columns)]
    same = (sum(row[n] == name for row in rows) for n, name in enumerate(table.columns) if name)
    return any(2 * count > len(rows) for count in same)


def _named(cells: Sequence[str], keys: SentenceKeys) -> tuple[int, int] | None:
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
    if named == [str(n) for n in range(len(named))] or all(
        re.fullmatch(r"\w+_\w+", n) for n in named
    ):
        return len(named) > 1  # As pandas numbers columns, and as programs name them.
    known = {*_HEADINGS, *CODES, *ROLES}
    words = [{word.rstrip("0123456789") for word in _words(cell)} for cell in cells if cell]
    stops = any(cell.endswith((".", "!", "?")) for cell in cells)
    # A word list may begin with a word that is the same in both languages.
    distinct = len({cell.lower() for cell in cells if cell}) > 1
    return distinct and not stops and all(each and each <= known for each in words)


def _by_content(table: Table, keys: SentenceKeys) -> tuple[int, int]:
    """The only two columns of sentences, in the order that the file's name or codes give."""
    path, wanted = table.path, languages(keys)
    cells = [[row[n] for row in table.head if row[n]] for n in range(len(table.columns))]
    codes = [_language_code(column) for column in cells]
    text = [n for n, column in enumerate(cells) if not codes[n] and _holds_sentences(column)]
    if len(text) != 2:
        shown = "; ".join(f"{n + 1} has {brief(c[0])}" for n, c in enumerate(cells[:8]) if c)
        raise InputError(
            f"{path} has no header, and {len(text)} of its columns hold sentences where two should "
            f"(column {shown}). Add a header that names two columns {keys.source_lang} and "
            f"{keys.target_lang}, or give their numbers as --config.source_column and "
            "--config.target_column."
        )
    first, second = text
    name, known = path.name.lower(), {*CODES, *wanted} - {"id"}
    anki = re.fullmatch(r"([a-z]{3})\.txt(\.gz)?", name)
    pairs = itertools.pairwise(re.findall("[a-z]+", name))
    in_name = next((tuple(map(language, pair)) for pair in pairs if known.issuperset(pair)), ())
    credited = any(cell.startswith("CC-BY") for column in cells for cell in column[:1])
    if len(order := tuple(filter(None, codes))) == 2:
        sure = True
    elif anki and anki[1] in known - {"eng"}:  # Anki names the file after the second language.
        order, sure = ("en", language(anki[1])), True
    else:  # All Anki's files begin with English, whatever they are called now.
        order, sure = in_name or (wanted[::-1] if credited and wanted[1] == "en" else wanted), False
    if order == wanted:
        return first, second
    one, other = (
        f"{brief(''.join(cells[a][:1]))} (--config.source_column={a + 1} "
        f"--config.target_column={b + 1})"
        for a, b in (text, text[::-1])
    )
    if order != wanted[::-1]:
        raise InputError(f"{other_languages(path, order, keys)} Or say that the source is {one}.")
    if sure:
        return second, first
    raise InputError(
        f"{path} seems to put {order[0]} first, but source_lang is {keys.source_lang}. Its source "
        f"is either {one} or {other}."
    )


def _language_code(column: Sequence[str]) -> str | None:
    """The language of a column that has the same code, such as eng, on nearly every line."""
    codes = Counter(cell.partition("_")[0] for cell in column).most_common(1)
    if codes and codes[0][1] >= 0.9 * len(column) and re.fullmatch("[a-z]{2,3}", codes[0][0]):
        return language(codes[0][0]) if len(column) > 2 or codes[0][0] in CODES else None
    return None


def _holds_sentences(column: Sequence[str]) -> bool:
    """A column of a few words over and over holds classes."""
    others = sum(_NOT_A_SENTENCE.fullmatch(cell) is not None for cell in column)
    classes = 10 * len(set(column)) <= len(column) and all(
        c.isascii() and " " not in c for c in column
    )
    return not column or (others < 0.9 * len(column) and not classes)
