"""Images and sounds whose class is a column of a table or a feature of a TFDS set."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from train.common._errors import InputError
from train.data._account import Account, Place
from train.data._audio import is_sound
from train.data._entries import Entry
from train.data._folders import composed, locate
from train.data._images import Embedded, is_image
from train.data._keys import Column, LabelKeys, refuse_unused
from train.data._problems import RecordError, listing
from train.data._rows import Blobs
from train.data._sources import file_column, file_in, table_files
from train.data._splits import SPLITS, TEST, roles, split_named
from train.data._tables import (
    FILE_HEADINGS,
    TABLE_SUFFIXES,
    Table,
    has_heading,
    heading,
    open_table,
)
from train.data._text import suffix_of, text_of
from train.data._tfds import open_tfds

_SUFFIXES = set(TABLE_SUFFIXES) - {".txt"}
_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target")


def label_tables(source: Path, keys: LabelKeys, refusals: list[str]) -> dict[str, list[Path]]:
    """The tables of each split that `source` is or holds."""

    def is_candidate(name: str) -> bool:
        """Kaggle's sample of a submission has the columns of a table of labels."""
        return suffix_of(name) in _SUFFIXES and "submission" not in name.lower()

    found = table_files(source, keys, is_candidate, lambda path: bool(_open(path, keys)), refusals)
    if found:
        lacking = [f"{split}_files" for split in SPLITS if split not in found]
        refuse_unused(keys, lacking, "the labels are in tables, and it names none")
    return found


def _open(path: Path, keys: LabelKeys) -> tuple[Table, int, int]:
    """With its columns of files and of labels."""

    def is_header(cells: Sequence[str]) -> bool:
        files = has_heading(cells, keys.file_column, FILE_HEADINGS)
        return files and has_heading(cells, keys.label_column, _LABEL_HEADINGS)

    table = open_table(path, is_header, loose=False)
    files = file_column(table, "file_column", keys.file_column)
    labels = table.find("label_column", keys.label_column, _LABEL_HEADINGS)
    if files is None or labels is None:
        raise InputError(
            f"{path} has no columns of files and of labels. Head them file and label, or name "
            "them with --config.file_column and --config.label_column."
        )
    return table, files, labels


def table_entries(
    files: dict[str, list[Path]], keys: LabelKeys, account: Account
) -> tuple[list[Entry], bool]:
    refuse_unused(keys, ["label_pattern"], "the labels are in a table")
    tables, blobs, audio = [], Blobs(), False
    for split, path in ((split, path) for split, paths in files.items() for path in paths):
        if split == TEST and TEST not in roles({*account.description.files, TEST}, keys):
            account.in_split(TEST, path)
            continue
        try:
            table, file_at, label_at = _open(path, keys)
        except InputError:
            if split != TEST:
                raise
            account.leave_out(path, None, "it has no labels")
            continue
        account.description.columns = {"file": table.name(file_at), "label": table.name(label_at)}
        audio |= heading(table.columns[file_at]) == "audio"
        tables.append((path, rows := list(_rows(table, file_at, label_at, split, blobs, account))))
        for own in {entry.split: None for _, entry in rows} or [split]:
            account.in_split(own, path)
    entries, read = [], roles(account.description.files, keys)
    labels: dict[str, str | None] = {}
    for path, rows in tables:
        named = [entry.name for _, entry in rows if isinstance(entry.media, str)]
        found = iter(locate(named, path, keys.image_folder, _is_media)[0] if named else ())
        for place, entry in rows:
            media = next(found) if isinstance(entry.media, str) else entry.media
            first = labels.setdefault(media, entry.label) if isinstance(media, str) else entry.label
            if media and first == entry.label:
                entries.append(entry._replace(media=media))
            elif entry.split in read:
                cause = f"an earlier row gives it the class {first}" if media else "no such file"
                account.bad(path, place, f"{entry.name}: {cause}")
    # In the order that the same files have in a folder per class.
    entries.sort(key=lambda entry: (SPLITS.index(entry.split), entry.label, entry.name.split("/")))
    sounds = sum(is_sound(e.media if isinstance(e.media, str) else e.name) for e in entries)
    return entries, audio or 2 * sounds > len(entries)


def _rows(
    table: Table, file_at: int, label_at: int, split: str, blobs: Blobs, account: Account
) -> Iterator[tuple[Place, Entry]]:
    split_at, classes = table.find("split", None, ["split"]), table.class_names(label_at)
    for place, cells in table.rows(account):
        try:
            name, held = file_in(table.cell(cells, file_at), table.path, place, blobs)
            own = split if split_at is None else split_named(text_of(table.cell(cells, split_at)))
            label = table.cell(cells, label_at)
            if classes and type(label) is int:
                label = classes[label] if 0 <= label < len(classes) else None
            if label := composed(text_of(label)).strip():
                yield place, Entry(composed(name), held or name, label, own)
            else:
                account.leave_out(table.path, place, f"{name} has no label")
        except RecordError as error:
            account.bad(table.path, place, str(error))


def _is_media(name: str) -> bool:
    return is_image(name) or is_sound(name)


def tfds_entries(source: str, keys: LabelKeys, account: Account) -> Iterator[Entry]:
    refuse_unused(keys, ("label_pattern", "image_folder"), f"{source} has features")
    records = open_tfds(source)

    def feature(key: str, given: Column, among: Sequence[str], usual: str) -> str:
        only = among if len(among) == 1 else ()
        preferred = [*(records.info.supervised_keys or ()), usual, *only]
        for name in preferred if given is None else [given]:
            if name in among:
                return str(name)
        raise InputError(
            f"{source} has no single {usual} among its features ({listing(records.info.features)}"
            f"). Name one with --config.{key}, or choose a set such as tfds:mnist."
        )

    image = feature("file_column", keys.file_column, records.images, "image")
    label = feature("label_column", keys.label_column, records.class_labels, "label")
    account.description.columns = {"image": f"feature {image}", "label": f"feature {label}"}
    names, chosen = records.info.features[label].names, records.choose(source, keys, account)
    for split in roles(chosen, keys):
        for part in chosen[split]:
            for index in range(len(records[part])):
                if (number := records[part][index][label]) < 0:
                    account.leave_out(source, f"{part}#{index}", "it has no label")
                    continue
                load = functools.partial(records.encoded, part, index, image)
                name = f"{part}#{index}"
                yield Entry(name, Embedded(f"{source} {name}", load), names[number], split)
