"""Tells which caption files a path means, and the format of each."""

import enum
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from models.captioning._data._catalog import SPLIT_NAMES, Split
from models.captioning._data._cocotalk import HDF5_SUFFIXES
from models.captioning._data._flickr import is_token_file
from models.captioning._data._json_formats import is_plain
from models.captioning._data._json_stream import records
from models.captioning._data._table import is_table
from models.captioning._data._walk import visible, walk
from train import InputError
from train.data import json_lines, numbered_lines, open_text

_LEVELS = 2
_NAMED = 20
_OPENING_CHARACTERS = 2**16
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SUFFIXES = (".json", *_LINES_SUFFIXES, ".csv", ".tsv", ".txt", ".token", *HDF5_SUFFIXES)
_NOT_CAPTIONS = re.compile(r"^(instances|person_keypoints|stuff|panoptic|image_info)_|\.lemma\.")
"""What the archives of COCO and Flickr8k hold beside their captions."""
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")


class Format(enum.Enum):
    COCO = enum.auto()
    KARPATHY = enum.auto()
    RAW = enum.auto()
    LIST = enum.auto()
    LINES = enum.auto()
    COCOTALK = enum.auto()
    TOKENS = enum.auto()
    TABLE = enum.auto()


class CaptionFile(NamedTuple):
    path: Path
    format: Format
    split: Split
    """For the images to which the file itself gives none."""


def caption_files(source: Path) -> list[CaptionFile]:
    """The files of the one data set that `source` is or holds."""
    if os.path.isdir(source):
        return _only_set(source)
    if not os.path.isfile(source):
        problem = "is not a regular file" if os.path.exists(source) else "does not exist"
        raise InputError(f"{source} {problem}. Give a caption file, its folder or tfds:NAME.")
    return _describe({source: source.name})


def _only_set(top: Path) -> list[CaptionFile]:
    """Plain JSON records count last, since logs and predictions look like them too."""
    refusals: list[str] = []
    found: list[dict[Path, str]] = []
    plain: list[dict[Path, str]] = []
    for groups in _groups_by_level(top):
        formats = [(group, form) for group in groups if (form := _first_format(group, refusals))]
        if found := [group for group, form in formats if form not in (Format.LIST, Format.LINES)]:
            break
        plain = plain or [group for group, _ in formats]
    if len(found := found or plain) == 1:
        return _describe(found[0])
    if found:
        listed = _listing([" with ".join(map(str, group)) for group in found])
        raise InputError(
            f"{top} holds {len(found)} data sets:\n{listed}\nGive one of the files, or a folder "
            "that holds one set."
        )
    raise InputError(
        f"{top} holds no caption file"
        + (f" that can be read:\n{_listing(refusals)}\n" if refusals else ". ")
        + "Give a JSON, HDF5, token or CSV file of captions; docs/caption-data.md has the formats."
    )


def _listing(items: list[str]) -> str:
    more = [f"and {len(items) - _NAMED:,} more"] * (len(items) > _NAMED)
    return "\n".join(f"  {item}" for item in items[:_NAMED] + more)


def _groups_by_level(top: Path) -> Iterator[list[dict[Path, str]]]:
    """Files whose paths below `top` differ only in the name of a split are one group."""
    folders = list(walk(top, _LEVELS))
    for level in range(_LEVELS + 1):
        groups: dict[str, dict[Path, str]] = {}
        for folder in folders:
            if len(folder.relative_to(top).parts) == level:
                for path in _candidates(folder):
                    name = str(path.relative_to(top))
                    groups.setdefault(_SPLIT_WORD.sub("\0", name.lower()), {})[path] = name
        yield list(groups.values())


def _candidates(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = {e.name for e in entries if e.name.lower().endswith(_SUFFIXES) and e.is_file()}
    except OSError:
        return []
    paths = [folder / n for n in sorted(names) if visible(n) and not _NOT_CAPTIONS.search(n)]
    # An HDF5 file and the JSON file of its name are one set.
    return [p for p in paths if p.suffix not in HDF5_SUFFIXES or f"{p.stem}.json" not in names]


def _first_format(group: dict[Path, str], refusals: list[str]) -> Format | None:
    for path in group:
        try:
            return _format(path)
        except InputError as error:
            refusals.append(str(error))
    return None


def _describe(group: dict[Path, str]) -> list[CaptionFile]:
    files = []
    for path, name in group.items():
        form, words = _format(path), _SPLIT_WORD.findall(name.lower())
        split = SPLIT_NAMES[words[-1]] if words else Split.TRAIN
        # Alone, a file called test.csv is more likely a trial than a split.
        if len(group) == 1 and (form, split) != (Format.COCO, Split.VAL):
            split = Split.TRAIN
        if len(group) > 1 and form == Format.COCOTALK:
            raise InputError(f"{path} is a whole data set. Give it, and not its folder.")
        files.append(CaptionFile(path, form, split))
    return files


def _format(path: Path) -> Format:
    if path.suffix.lower() in HDF5_SUFFIXES:
        return Format.COCOTALK
    with open_text(path) as file:
        opening = file.read(_OPENING_CHARACTERS)
    if path.suffix.lower() in _LINES_SUFFIXES or _opens_with_a_record(path, opening):
        return Format.LINES
    if path.suffix.lower() == ".json" or re.match(r'\s*(\[\s*)?\{\s*"', opening):
        return _json_format(path)
    if is_token_file(path):
        return Format.TOKENS
    if is_table(path):
        return Format.TABLE
    for number, line in itertools.islice(numbered_lines(path), _NAMED):
        if line is None:
            raise InputError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
    raise InputError(
        f"{path} is neither a table with columns of images and captions nor a token file "
        "(name.jpg#0<TAB>caption). If it is a table, head those columns image and caption."
    )


def _opens_with_a_record(path: Path, opening: str) -> bool:
    """Whether the first line is short, as a whole document's may not be, and a plain record."""
    short = "\n" in opening.lstrip() or len(opening) < _OPENING_CHARACTERS
    return short and opening.lstrip().startswith("{") and is_plain(next(json_lines(path))[1])


def _json_format(path: Path) -> Format:
    for section, _, value in records(path):
        keys = value.keys() if isinstance(value, dict) else set()
        if section == "ix_to_word":
            return Format.COCOTALK
        if section == "images" and "sentences" in keys:
            return Format.KARPATHY
        if section == "annotations" and "caption" in keys:
            return Format.COCO
        if not section and keys & {"file_path", "captions"}:
            return Format.RAW
        if not section and is_plain(value):
            return Format.LIST
    raise InputError(
        f"{path} holds no captions in a known layout. Give COCO's "
        '{"images", "annotations": [{"image_id", "caption"}]}, Karpathy\'s '
        '{"images": [{"filename", "sentences"}]} or a list such as [{"image", "caption"}].'
    )
