"""Finds labelled images and sounds, and decides whether their paths or a table give the classes."""

import os
from collections.abc import Collection
from pathlib import Path

from train.common._errors import InputError
from train.data._account import Account, Unheard
from train.data._entries import SAY_WHERE, Entry, media_names, read_entries
from train.data._folders import file_names
from train.data._items import Found, Wanted
from train.data._keys import LabelKeys, refuse_unused
from train.data._labelled_folders import ClassFolders
from train.data._labelled_tables import label_tables, table_entries, tfds_entries
from train.data._problems import listing
from train.data._splits import roles
from train.data._tables import TABLE_SUFFIXES
from train.data._text import other_format, suffix_of

_NOISE = "_background_noise_"


def labelled_files(source: Path | str, keys: LabelKeys, wanted: Wanted, account: Account) -> Found:
    if keys.value_range != "depth":
        refuse_unused(keys, ["value_range"], f"{source} holds no arrays")
    mistaken = False
    if isinstance(source, str):
        entries, audio = list(tfds_entries(source, keys, account)), False
    elif source.is_dir():
        entries, audio, mistaken = _in_folder(source, keys, wanted.classes or (), account)
    elif suffix_of(source) in TABLE_SUFFIXES:
        entries, audio = table_entries(label_tables(source, keys, []), keys, account)
    else:
        cause = other_format(source) or "it is a single file without labels"
        raise InputError(f"{source}: {cause}. Give a folder per class, a table or arrays.")
    read = roles(account.description.files, keys)
    account.know(*(entry.media for entry in entries if isinstance(entry.media, str)))
    entries = [e._replace(split=read[e.split]) for e in entries if e.split in read]
    return read_entries(entries, wanted, account, audio=audio)._replace(splits_as_classes=mistaken)


def _in_folder(
    root: Path, keys: LabelKeys, classes: Collection[str], account: Account
) -> tuple[list[Entry], bool, bool]:
    """The entries, whether they are sounds, and whether their splits are read as classes."""
    names, audio = media_names(root, file_names(root), account)
    for name in (name for name in names if _NOISE in name.split("/")):
        account.leave_out(root / name, None, f"{_NOISE} is not a class")
    names = [name for name in names if _NOISE not in name.split("/")]
    folders = ClassFolders(root, keys, classes, audio, account)
    entries = folders.entries(names) if keys.label_column is None else []
    labels = {entry.label for entry in entries} - {None}
    if not keys.label_pattern and labels.isdisjoint(classes):
        refusals: list[str] = []
        if len(labels) > 1 and not classes:
            _refuse_rival_table(root, keys, entries)
        elif tables := label_tables(root, keys, refusals):
            return *table_entries(tables, keys, account), False
        elif keys.label_column is not None:
            raise InputError("\n  ".join([f"{root} holds no table of labels.", *refusals[:5]]))
        elif names and not labels and not audio:
            raise InputError(
                f"{root} has no classes. Put its images in a folder per class, {SAY_WHERE}."
            )
    refuse_unused(keys, ("file_column", "image_folder"), "without label_column no table is read")
    kept = {entry.name for entry in entries}
    for name in (name for name in names if name not in kept):
        account.leave_out(root / name, None, "it is in no class of a split that is read")
    return folders.settle(entries), audio, folders.splits_as_classes


def _refuse_rival_table(root: Path, keys: LabelKeys, entries: list[Entry]) -> None:
    """A table may repeat what the paths say, in any words. If it says otherwise, a key decides."""
    if keys.label_folder:
        return
    try:
        rows, _ = table_entries(label_tables(root, keys, []), keys, table := Unheard())
    except InputError:  # There is no table of these files.
        return
    said = {row.media: row.label for row in rows}
    paths = ((e.label, os.path.realpath(str(e.media))) for e in entries if said and e.label)
    pairs = {(label, said[path]) for label, path in paths if path in said}
    by_path, by_table = ({str(pair[side]) for pair in pairs} for side in (0, 1))
    if len(pairs) > min(len(by_path), len(by_table)):
        files = listing(name for names in table.description.files.values() for name in names)
        column = table.description.columns["label"].removeprefix("column ")
        raise InputError(
            f"The classes of {root} are either {listing(sorted(by_path))}, by the files' paths "
            f"(--config.label_folder=1), or {listing(sorted(by_table))}, by {files} "
            f"(--config.label_column={column})."
        )
