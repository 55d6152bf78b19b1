"""COCO's captions, Karpathy's splits, and plain records such as neuraltalk2's raw list."""

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

from models.captioning._data._catalog import Catalog, RecordError, Split, brief, split_named
from models.captioning._data._headings import find_columns
from models.captioning._data._json_stream import field, records
from models.captioning._data._tokenize import tokenize
from train.data import json_lines


def read_coco(path: Path, catalog: Catalog, split: Split) -> None:
    rows: dict[int | str, int] = {}

    def add_image(image: Any) -> None:
        image_id = field(image, "id", int, str)
        row = catalog.image_row(field(image, "file_name", str), split, image_id)
        if rows.setdefault(_id_key(image_id), row) != row:
            raise RecordError(f"another image has its id, {brief(image_id)}")

    def add_caption(annotation: Any) -> None:
        image_id = field(annotation, "image_id", int, str)
        if (row := rows.get(_id_key(image_id))) is None:
            raise RecordError(f"no image has the id {brief(image_id)}")
        if "caption" not in annotation:
            raise RecordError('it has no "caption"')
        catalog.add_caption(row, _words(annotation["caption"]))

    first = next(r.section for r in records(path) if r.section in ("images", "annotations"))
    if first == "images":
        _read(path, catalog, {"images": add_image, "annotations": add_caption})
    else:
        _read(path, catalog, {"images": add_image})
        _read(path, catalog, {"annotations": add_caption})


def read_karpathy(path: Path, catalog: Catalog, split: Split) -> None:
    def add(image: Any) -> None:
        folder = field(image, "filepath", str, required=False) or ""
        name, image_id = field(image, "filename", str), _optional_id(image, "cocoid")
        captions = [_sentence(sentence) for sentence in field(image, "sentences", list)]
        row = catalog.image_row(posixpath.join(folder, name), split_of(image, split), image_id)
        for words in captions:
            catalog.add_caption(row, words)

    _read(path, catalog, {"images": add})


def read_list(path: Path, catalog: Catalog, split: Split) -> None:
    _read(path, catalog, {"": lambda record: _add_plain(record, catalog, split)})


def read_lines(path: Path, catalog: Catalog, split: Split) -> None:
    for number, record in json_lines(path, catalog.problems):
        try:
            if record is not None:
                _add_plain(record, catalog, split)
        except RecordError as error:
            catalog.problems.add(f"{path}, line {number}: {error}")


def is_plain(record: Any) -> bool:
    """Whether it names an image file and has captions, under keys that could head a table."""
    if not isinstance(record, dict):
        return False
    image, captions, _ = _plain_keys(record)
    return isinstance(record.get(image), str) and captions[0] in record


def split_of(image: Any, default: Split) -> Split:
    name = field(image, "split", str, required=False)
    return default if name is None else split_named(name)


def _add_plain(record: Any, catalog: Catalog, split: Split) -> None:
    image_id = _optional_id(record, "id")
    image_key, caption_keys, split_key = _plain_keys(record)
    captions: list[list[str]] = []
    for key in caption_keys:
        if key not in record:
            raise RecordError(f'it has no "{key}"')
        captions += map(_words, record[key] if isinstance(record[key], list) else [record[key]])
    if (name := field(record, split_key, str, required=False)) is not None:
        split = split_named(name)
    row = catalog.image_row(field(record, image_key, str), split, image_id)
    for words in captions:
        catalog.add_caption(row, words)


def _plain_keys(record: dict[str, Any]) -> tuple[str, list[str], str]:
    """Of the image, the captions and the split. neuraltalk2's own come first."""
    keys = tuple(record)
    image, captions, split = find_columns(keys)
    own_image, own_captions = "file_path" in keys, "captions" in keys
    return (
        "file_path" if own_image or image is None else keys[image],
        ["captions"] if own_captions or not captions else [keys[column] for column in captions],
        "split" if split is None else keys[split],
    )


def _read(path: Path, catalog: Catalog, sections: dict[str, Callable[[Any], None]]) -> None:
    for record in records(path):
        try:
            if record.section in sections:
                sections[record.section](record.value)
        except RecordError as error:
            catalog.problems.add(f"{path}, {record.place}: {error}")


def _sentence(sentence: Any) -> list[str]:
    """`raw` comes first, since Karpathy's `tokens` split words that other formats keep whole."""
    if (raw := field(sentence, "raw", str, required=False)) is not None:
        return tokenize(raw)
    return [word for token in field(sentence, "tokens", list) for word in _words(token)]


def _words(caption: Any) -> list[str]:
    if caption is not None and type(caption) not in (str, int, float):
        raise RecordError(f"the caption {brief(caption)} is not text")
    return [] if caption is None else tokenize(str(caption))


def _optional_id(image: Any, key: str) -> int | str | None:
    return field(image, key, int, str, required=False)


def _id_key(image_id: int | str) -> int | str:
    """Makes "42" and 42 one id, and leaves "042" another."""
    numeric = isinstance(image_id, str) and image_id.isdecimal() and len(image_id) < 20
    return int(image_id) if numeric and str(int(image_id)) == image_id else image_id
