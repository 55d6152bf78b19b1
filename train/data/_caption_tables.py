"""Tables with a column of images and one or more of captions."""

import ast
import contextlib
import itertools
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.data._catalog import Catalog
from train.data._images import SUFFIXES
from train.data._keys import CaptionKeys
from train.data._problems import RecordError, brief
from train.data._sources import file_column, file_in
from train.data._splits import split_named
from train.data._tables import (
    FILE_HEADINGS,
    JSON_SUFFIXES,
    Table,
    has_heading,
    open_table,
    unclosed_quote,
    unnumbered,
)
from train.data._text import numbered_lines, suffix_of, text_of

_CAPTION_HEADINGS = (
    *("caption", "captions", "captiontext", "imagecaption", "sentence", "sentences"),
    *("description", "text", "comment", "raw"),
)
"""Of several in one table, the earliest here counts."""
_IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)
_LIST_CELL = re.compile(r"""\[\s*(["'].*["']\s*,?\s*)?\]""", re.DOTALL)
_SERIALISED = re.compile(r"""\s*(\[?\{\s*["']|\[+\s*(["']|[-\d.]+\s*,))""")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")


@dataclass(frozen=True)
class CaptionTable:
    table: Table
    image: int
    captions: Sequence[int]

    @property
    def is_sure(self) -> bool:
        """False for plain JSON records and bare ids, as logs and predictions look like them too."""
        table = self.table
        if suffix_of(table.path) in JSON_SUFFIXES:
            return not {"file_path", "captions"}.isdisjoint(table.columns)  # neuraltalk2's.
        return table.has_header or any(_IMAGE_NAME.search(row[self.image]) for row in table.head)

    def __call__(self, path: Path, catalog: Catalog, split: str) -> None:
        table, (first, *others) = self.table, self.captions
        split_at = table.find("split", None, ["split"])
        has_ids = suffix_of(path) in JSON_SUFFIXES and "id" in table.columns
        id_at = table.columns.index("id") if has_ids else self.image
        catalog.account.description.columns = {
            "image": table.name(self.image),
            "caption": " and ".join(map(table.name, self.captions)),
        }
        for place, cells in table.rows(catalog.account, None if others else first):
            try:
                held = [
                    table.cell(cells, first),
                    *(cells[n] for n in others if table.has(cells, n)),
                ]
                texts = [text for cell in held for text in _texts(cell)]
                if any("\n" in text and _IMAGE_NAME.search(text) for text in texts):
                    raise unclosed_quote(path, place)  # A stray quote has swallowed other rows.
                named = None if split_at is None else table.cell(cells, split_at)
                own = split if named is None else split_named(str(named))
                has_id = id_at != self.image and type(cells[id_at]) in (int, str)
                name, media = file_in(table.cell(cells, self.image), path, place, catalog.files)
                row = catalog.add_image(name, place, own, media, cells[id_at] if has_id else None)
                for text in texts or [""]:
                    catalog.add_caption(row, text, path, place)
            except RecordError as error:
                catalog.account.bad(path, place, str(error))


def caption_table(path: Path, keys: CaptionKeys) -> CaptionTable:
    """Raises `InputError` for a file that is no such table."""

    def is_header(cells: Sequence[str]) -> bool:
        images = has_heading(cells, keys.image_column, FILE_HEADINGS)
        return images and has_heading(cells, keys.caption_column, _CAPTION_HEADINGS)

    table = open_table(path, is_header, loose=True)
    image = file_column(table, "image_column", keys.image_column)
    plain = [unnumbered(name) for name in table.columns]  # caption_1, caption_2
    usual = next((name for name in _CAPTION_HEADINGS if name in plain), None)
    captions = [column for column, name in enumerate(plain) if name == usual]
    if (given := table.find("caption_column", keys.caption_column)) is not None:
        captions = [given]
    if not table.has_header and table.head and (image is None or not captions):
        first = [cell for cell in table.head[0] if cell]
        named = [column for column, cell in enumerate(first) if _IMAGE_NAME.search(cell)]
        if not named and all(" " not in row[0] and " " in row[1] for row in table.head):
            named = [0]  # Ids without a suffix.
        if len(first) == 2 and len(named) == 1 and not first[1 - named[0]].isdigit():
            image, captions = named[0], [1 - named[0]]
    # Predictions give each image by its number, and so do not count.
    numbered = image is not None and keys.image_column is None and plain[image] == "imageid"
    if numbered and table.head and type(table.head[0][image or 0]) is int:
        image = None
    if image is not None and captions:
        return CaptionTable(table, image, captions)
    for number, line in itertools.islice(numbered_lines(path), 20) if not table.has_header else ():
        if line is None:
            raise InputError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
    raise InputError(
        f"{path} is neither a table with columns of images and captions nor a token file "
        "(name.jpg#0<TAB>caption). Head those columns image and caption, or name them with "
        "--config.image_column and --config.caption_column."
    )


def _texts(cell: Any) -> list[str]:
    """A cell may hold a list, as JSON, Python or NumPy writes it."""
    if isinstance(cell, str) and _LIST_CELL.fullmatch(cell.strip()):
        if _STRING.sub("", cell).strip("[], \n"):
            raise RecordError("its list of captions cannot be read; write it as JSON")
        cell = [_unquoted(literal) for literal in _STRING.findall(cell)]
    elif isinstance(cell, str) and _SERIALISED.match(cell):
        raise RecordError(f"{brief(cell)} is data, not a caption or a list of captions")
    items = cell if isinstance(cell, list) else [cell]
    return [text_of(item.get("raw", item) if isinstance(item, dict) else item) for item in items]


def _unquoted(literal: str) -> str:
    with contextlib.suppress(ValueError):
        return json.loads(literal, strict=False)
    with contextlib.suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(literal)
    raise RecordError(f"{brief(literal)} in its list of captions cannot be read")
