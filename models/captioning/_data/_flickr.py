"""Flickr8k's token file, `name.jpg#n<TAB>caption`, and the split lists beside it."""

import re
from pathlib import Path

from models.captioning._data._catalog import SPLIT_NAMES, Catalog, Split, brief
from models.captioning._data._tokenize import tokenize
from train.data import counted, numbered_lines

_LINE = re.compile(r'"?([^\t]+?\.[\w.]{1,12})#\d+"?(?:[\s,;]\t*+([^\t]*))?')
_LIST = re.compile(r"(?!\.).*(train|dev|val|test)Images\.txt", re.IGNORECASE)
_STRAY = re.compile(r"\.\d+$")


def is_token_file(path: Path) -> bool:
    first = next((line for _, line in numbered_lines(path) if line and line.strip()), "")
    return _LINE.fullmatch("\t".join(first.strip().split("\t")[:2])) is not None


def read_tokens(path: Path, catalog: Catalog, split: Split) -> None:
    listed = _split_lists(path.parent, catalog)
    unlisted = Split.UNUSED if Split.TRAIN in listed.values() else split
    uncaptioned, left_out = dict(listed), dict[str, int]()
    for number, text in numbered_lines(path, catalog.problems):
        line = text or ""
        if match := _LINE.fullmatch(line.strip()):
            name, caption = match.groups("")
            row = catalog.image_row(name, listed.get(_file_name(name), unlisted))
            uncaptioned.pop(_file_name(name), None)
            catalog.add_caption(row, tokenize(caption))
            if catalog.splits[row] == Split.UNUSED:
                left_out.setdefault(name, number)
        elif line.strip():
            catalog.problems.add(
                f"{path}, line {number}: {brief(line.strip())} is not name.jpg#0<TAB>caption"
            )
    for name, listed_split in uncaptioned.items():  # So that they are counted.
        catalog.add_image(name, listed_split)
    if left_out:
        catalog.notes.append(
            f"Left out {counted(len(left_out), 'image')} that no split list names."
        )
    # The published file has one. Without the lists it is refused as any missing image is.
    if stray := next(filter(_STRAY.search, left_out), None):
        catalog.notes.append(
            f"{path}, line {left_out[stray]}: {stray} is a bad record, not an image's name."
        )


def _split_lists(folder: Path, catalog: Catalog) -> dict[str, Split]:
    listed: dict[str, Split] = {}
    for path in sorted(folder.glob("*")):
        if match := _LIST.fullmatch(path.name):
            split = SPLIT_NAMES[match[1].lower()]
            for number, line in numbered_lines(path, catalog.problems):
                if (name := _file_name(line or "")) and listed.setdefault(name, split) != split:
                    catalog.problems.add(f"{path}, line {number}: {name} is in another list too")
    return listed


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].strip()
