"""The formats of caption files: tables, COCO's and Karpathy's JSON, and Flickr's token files."""

import ast
import contextlib
import functools
import itertools
import json
import posixpath
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from train._errors import InputError
from train.data._account import Place
from train.data._catalog import Catalog
from train.data._folders import file_names
from train.data._images import SUFFIXES
from train.data._json import field, json_records
from train.data._keys import CaptionKeys
from train.data._problems import RecordError, brief
from train.data._sources import file_column, file_in
from train.data._splits import TRAIN, split_in, split_named
from train.data._tables import (
    FILE_HEADINGS,
    JSON_SUFFIXES,
    Table,
    has_heading,
    open_table,
    unclosed_quote,
    unnumbered,
)
from train.data._text import numbered_lines, opening, suffix_of, text_of

_CAPTION_HEADINGS = (
    *("caption", "captions", "captiontext", "imagecaption", "sentence", "sentences"),
    *("description", "text", "comment", "raw"),
)
"""Of several in one table, the earliest here counts."""
_IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})\b", re.IGNORECASE)
_LIST_CELL = re.compile(r"""\[\s*(["'].*["']\s*,?\s*)?\]""", re.DOTALL)
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_TOKEN_LINE = re.compile(r'"?([^\t]+?\.[\w.]{1,12})(?:#\w+)?#\d+"?(?:[\s,;]\t*+([^\t]*))?')
_SPLIT_LIST = re.compile(r".*(train|dev|val|test)Images\.txt", re.IGNORECASE)

Reader = Callable[[Path, Catalog, str], None]
"""Takes a file, and the split of the images to which the file itself gives none."""


def reader_of(path: Path, keys: CaptionKeys) -> Reader | None:
    """None for neuraltalk2's index. Raises `InputError` for a file that holds no captions."""
    text = "" if suffix_of(path) == ".parquet" else opening(path)
    if _TOKEN_LINE.fullmatch(
        "\t".join(re.split("[\r\n]", text.strip())[0].split("\t")[:2]).strip()
    ):
        return _read_tokens
    is_document = suffix_of(path) == ".json" or re.match(r'\s*\{\s*"', text)
    if not is_document or suffix_of(path) in JSON_SUFFIXES[1:] or re.match(r"\s*\[\s*\{", text):
        return _table_reader(path, keys)
    with contextlib.suppress(InputError):  # It is either JSON Lines or one document.
        return _table_reader(path, keys)
    for section, _, value in json_records(path):
        fields = value if isinstance(value, dict) else {}
        if section == "ix_to_word":
            return None
        if section == "images" and "sentences" in fields:
            return _read_karpathy
        if section == "annotations" and "caption" in fields:
            return read_coco
    raise InputError(
        f"{path} holds no captions in a known layout. Give COCO's "
        '{"images", "annotations": [{"image_id", "caption"}]}, Karpathy\'s '
        '{"images": [{"filename", "sentences"}]} or a list such as [{"image", "caption"}].'
    )


def _table_reader(path: Path, keys: CaptionKeys) -> Reader:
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
        return functools.partial(_read_table, table, image, captions)
    for number, line in itertools.islice(numbered_lines(path), 20) if not table.has_header else ():
        if line is None:
            raise InputError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
    raise InputError(
        f"{path} is neither a table with columns of images and captions nor a token file "
        "(name.jpg#0<TAB>caption). Head those columns image and caption, or name them with "
        "--config.image_column and --config.caption_column."
    )


def is_sure(path: Path, reader: Reader | None) -> bool:
    """False for plain JSON records and bare ids, since logs and predictions look like them too."""
    if not isinstance(reader, functools.partial):
        return True
    table, image, _ = reader.args
    if suffix_of(path) in JSON_SUFFIXES:
        return not {"file_path", "captions"}.isdisjoint(table.columns)  # neuraltalk2's.
    return table.has_header or any(_IMAGE_NAME.search(row[image]) for row in table.head)


def _read_table(
    table: Table, image: int, captions: Sequence[int], path: Path, catalog: Catalog, split: str
) -> None:
    split_at = table.find("split", None, ["split"])
    id_at = (
        table.columns.index("id")
        if suffix_of(path) in JSON_SUFFIXES and "id" in table.columns
        else image
    )
    catalog.account.description.columns = {
        "image": table.name(image),
        "caption": " and ".join(map(table.name, captions)),
    }
    for place, cells in table.rows(catalog.account, captions[0] if len(captions) == 1 else None):
        try:
            others = [cells[column] for column in captions[1:] if table.has(cells, column)]
            texts = [t for cell in (table.cell(cells, captions[0]), *others) for t in _texts(cell)]
            if any("\n" in text and _IMAGE_NAME.search(text) for text in texts):
                raise unclosed_quote(path, place)  # A stray quote has swallowed other rows.
            own = table.cell(cells, split_at) if split_at is not None else None
            given = cells[id_at] if id_at != image and type(cells[id_at]) in (int, str) else None
            name, held = file_in(table.cell(cells, image), path, place, catalog.files)
            row = catalog.add_image(
                name, held, split if own is None else split_named(str(own)), given
            )
            for text in texts or [""]:
                catalog.add_caption(row, text, path, place)
        except RecordError as error:
            catalog.account.bad(path, place, str(error))


def _texts(cell: Any) -> list[str]:
    """A cell may hold a list, as JSON, Python or NumPy writes it."""
    if isinstance(cell, str) and _LIST_CELL.fullmatch(cell.strip()):
        if _STRING.sub("", cell).strip("[], \n"):
            raise RecordError("its list of captions cannot be read; write it as JSON")
        cell = [_unquoted(literal) for literal in _STRING.findall(cell)]
    items = cell if isinstance(cell, list) else [cell]
    return [text_of(item.get("raw", item) if isinstance(item, dict) else item) for item in items]


def _unquoted(literal: str) -> str:
    with contextlib.suppress(ValueError):
        return json.loads(literal, strict=False)
    with contextlib.suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(literal)
    raise RecordError(f"{brief(literal)} in its list of captions cannot be read")


def read_coco(path: Path, catalog: Catalog, split: str) -> None:
    rows: dict[str, int] = {}

    def add_image(image: Any, place: Place) -> None:
        image_id = field(image, "id", int, str)
        name, _ = file_in(field(image, "file_name", str), path, place, catalog.files)
        row = catalog.add_image(name, None, split, image_id)
        if rows.setdefault(str(image_id), row) != row:
            raise RecordError(f"another image has its id, {brief(image_id)}")

    def add_caption(annotation: Any, place: Place) -> None:
        image_id = field(annotation, "image_id", int, str)
        if (row := rows.get(str(image_id))) is None:
            raise RecordError(f"no image has the id {brief(image_id)}")
        if "caption" not in annotation:
            raise RecordError('it has no "caption"')
        catalog.add_caption(row, text_of(annotation["caption"]), path, place)

    catalog.account.description.columns = {"image": "file_name", "caption": "annotations"}
    first = next(r.section for r in json_records(path) if r.section in ("images", "annotations"))
    if first == "images":
        _read_sections(path, catalog, images=add_image, annotations=add_caption)
    else:
        _read_sections(path, catalog, images=add_image)
        _read_sections(path, catalog, annotations=add_caption)


def _read_karpathy(path: Path, catalog: Catalog, split: str) -> None:
    def caption(sentence: Any) -> str:
        """`raw` comes first, since Karpathy's `tokens` split words that others keep whole."""
        raw = field(sentence, "raw", str, required=False)
        return " ".join(map(text_of, field(sentence, "tokens", list) if raw is None else [raw]))

    def add(image: Any, place: Place) -> None:
        folder = field(image, "filepath", str, required=False) or ""
        given = posixpath.join(folder, field(image, "filename", str))
        name, _ = file_in(given, path, place, catalog.files)
        captions = [caption(sentence) for sentence in field(image, "sentences", list)]
        image_id = field(image, "cocoid", int, str, required=False)
        row = catalog.add_image(name, None, split_of(image, split), image_id)
        for text in captions:
            catalog.add_caption(row, text, path, place)

    catalog.account.description.columns = {"image": "filename", "caption": "sentences"}
    _read_sections(path, catalog, images=add)


def split_of(image: Any, default: str) -> str:
    name = field(image, "split", str, required=False)
    return default if name is None else split_named(name)


def _read_sections(path: Path, catalog: Catalog, **adders: Callable[[Any, Place], None]) -> None:
    for record in json_records(path):
        try:
            if record.section in adders:
                adders[record.section](record.value, record.place)
        except RecordError as error:
            catalog.account.bad(path, record.place, str(error))


def _read_tokens(path: Path, catalog: Catalog, split: str) -> None:
    """Lines of `name.jpg#n<TAB>caption`, with Flickr8k's lists of each split beside them."""
    account, listed = catalog.account, dict[str, str | None]()
    for name in filter(_SPLIT_LIST.fullmatch, file_names(path.parent, 0)):
        own = split_in(_SPLIT_LIST.sub(r"\1", name)) or split
        account.in_split(own, file := path.parent / name)
        for number, line in numbered_lines(file, account):
            if (image := _file_name(line or "")) and listed.setdefault(image, own) != own:
                account.bad(file, number, f"{image} is in another list too")
    unlisted, uncaptioned = None if TRAIN in listed.values() else split, dict(listed)
    for number, text in numbered_lines(path, account):
        if match := _TOKEN_LINE.fullmatch(line := (text or "").strip()):
            name, caption = match.groups("")
            uncaptioned.pop(_file_name(name), None)
            if role := listed.get(_file_name(name), unlisted):
                row = catalog.add_image(file_in(name, path, number, catalog.files)[0], None, role)
                catalog.add_caption(row, caption, path, number)
            else:
                account.leave_out(path, number, f"no split list names {name}")
        elif line:
            account.bad(path, number, f"{brief(line)} is not name.jpg#0<TAB>caption")
    for name, role in uncaptioned.items():  # So that they are named.
        catalog.add_image(name, None, role)


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].strip()
