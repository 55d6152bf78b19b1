"""A caption file's format: COCO's and Karpathy's JSON and Flickr's token files, or a table."""

import contextlib
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.data._account import Place
from train.data._arrays import HDF5_SUFFIXES
from train.data._caption_tables import caption_table
from train.data._catalog import Catalog
from train.data._folders import file_names
from train.data._json import field, json_records
from train.data._keys import CaptionKeys
from train.data._problems import RecordError, brief
from train.data._sources import file_in
from train.data._splits import TRAIN, split_in, split_named
from train.data._tables import (
    JSON_SUFFIXES,
)
from train.data._text import numbered_lines, opening, suffix_of, text_of

_TOKEN_LINE = re.compile(r'"?([^\t]+?\.[\w.]{1,12})(?:#\w+)?#\d+"?(?:[\s,;]\t*+([^\t]*))?')
_SPLIT_LIST = re.compile(r".*(train|dev|val|test)Images\.txt", re.IGNORECASE)

Reader = Callable[[Path, Catalog, str], None]
"""Takes a file, and the split of the images to which the file itself gives none."""


def reader_of(path: Path, keys: CaptionKeys) -> Reader | None:
    """None for neuraltalk2's two files. Raises `InputError` for one that holds no captions."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        return None
    text = "" if suffix_of(path) == ".parquet" else opening(path)
    first_line = re.split("[\r\n]", text.strip())[0]
    if _TOKEN_LINE.fullmatch("\t".join(first_line.split("\t")[:2]).strip()):
        return _read_tokens
    is_document = suffix_of(path) == ".json" or re.match(r'\s*\{\s*"', text)
    if not is_document or suffix_of(path) in JSON_SUFFIXES[1:] or re.match(r"\s*\[\s*\{", text):
        return caption_table(path, keys)
    with contextlib.suppress(InputError):  # It is either JSON Lines or one document.
        return caption_table(path, keys)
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


def read_coco(path: Path, catalog: Catalog, split: str) -> None:
    rows: dict[str, int] = {}

    def add_image(image: Any, place: Place) -> None:
        image_id = field(image, "id", int, str)
        name, _ = file_in(field(image, "file_name", str), path, place, catalog.files)
        row = catalog.add_image(name, place, split, None, image_id)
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
        row = catalog.add_image(name, place, split_of(image, split), None, image_id)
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
    account, listed = catalog.account, dict[str, str]()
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
                row = catalog.add_image(file_in(name, path, number, catalog.files)[0], number, role)
                catalog.add_caption(row, caption, path, number)
            else:
                account.leave_out(path, number, f"no split list names {name}")
        elif line:
            account.bad(path, number, f"{brief(line)} is not name.jpg#0<TAB>caption")
    for name, role in uncaptioned.items():  # So that they are named.
        catalog.add_image(name, None, role)


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].strip()
