"""Finds labelled images and sounds, and reads a class from a folder or a file's name."""

import functools
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from train._errors import InputError
from train.data._account import Account
from train.data._audio import is_sound
from train.data._entries import SAY_WHERE, Entry, media_names, read_entries
from train.data._folders import file_names
from train.data._images import (
    is_image,
)
from train.data._items import Found, Wanted
from train.data._keys import LabelKeys, refuse_unused
from train.data._labelled_tables import is_label_table, label_table, table_entries, tfds_entries
from train.data._problems import listing
from train.data._sources import (
    Group,
    by_folder,
    grouped_files,
    table_files,
    unwrap,
)
from train.data._splits import (
    TEST,
    TRAIN,
    VALIDATION,
    choose_splits,
    roles,
    split_folders,
    split_in,
)
from train.data._tables import (
    TABLE_SUFFIXES,
)
from train.data._text import numbered_lines, other_format, suffix_of

_NOISE = "_background_noise_"
_LISTS = {TEST: "testing_list.txt", VALIDATION: "validation_list.txt"}
_FSDD_TEST_TAKES = 5


def labelled_files(source: Path | str, keys: LabelKeys, wanted: Wanted, account: Account) -> Found:
    refuse_unused(keys, ["value_range"], f"{source} holds no arrays")
    if isinstance(source, str):
        entries, audio = list(tfds_entries(source, keys, account)), False
    else:
        entries, audio = _find(source, keys, wanted.classes or (), account)
    read = roles(account.description.files, keys)
    account.know(*(entry.media for entry in entries if isinstance(entry.media, str)))
    entries = [e._replace(split=read[e.split]) for e in entries if e.split in read]
    emnist = isinstance(source, str) and re.search(r"\bemnist\b", source) is not None
    turned = emnist if keys.transpose is None else keys.transpose
    return read_entries(entries, wanted, account, audio=audio, turned=turned)


def _find(
    source: Path, keys: LabelKeys, classes: Container[str], account: Account
) -> tuple[list[Entry], bool]:
    """Folders and names give the classes, unless a table is named or they give fewer than two."""
    if source.is_file():
        if suffix_of(source) not in TABLE_SUFFIXES:
            cause = other_format(source) or "it is a single file without labels"
            raise InputError(f"{source}: {cause}. Give a folder per class, a table or arrays.")
        return table_entries(table_files(source, keys, is_label_table, bool, []), keys, account)
    names, audio = media_names(source, file_names(source), account)
    for name in (name for name in names if _NOISE in name.split("/")):
        account.leave_out(source / name, None, f"{_NOISE} is not a class")
    names = [name for name in names if _NOISE not in name.split("/")]
    groups, entries = {}, list[Entry]()
    if keys.label_column is None:
        guess = functools.partial(_layout, source, keys, classes, audio, account)
        groups = grouped_files(source, names, keys, is_sound if audio else is_image, guess)
        entries = list(_labels(source, groups, keys, audio))
    labels = {entry.label for entry in entries} - {None}
    if len(labels) < 2 and not keys.label_pattern and not any(x in classes for x in labels):
        refusals: list[str] = []
        files = table_files(
            source, keys, is_label_table, lambda p: bool(label_table(p, keys)), refusals
        )
        if files:
            return table_entries(files, keys, account)
        if keys.label_column is not None:
            raise InputError("\n  ".join([f"{source} holds no table of labels.", *refusals[:5]]))
        if names and not labels and not audio:
            raise InputError(
                f"{source} has no classes. Put its images in a folder per class, {SAY_WHERE}."
            )
    refuse_unused(keys, ("file_column", "image_folder"), "without label_column no table is read")
    account.description.columns = {"label": "the name of each file's folder"}
    if keys.label_pattern or (audio and entries and entries[0].label == _prefix(entries[0].name)):
        account.description.columns = {"label": "each file's name"}
    kept = {entry.name for entry in entries}
    for name in (name for name in names if name not in kept):
        account.leave_out(source / name, None, "it is in no class of a split that is read")
    if audio and groups.keys() == {TRAIN} and not keys.train_files:
        base = groups[TRAIN][0][0]
        if not split_in(base) and (listed := _by_lists(source / base, base, entries, account)):
            return listed, audio
        if not split_in(base) and (taken := _by_take(source, entries, account)):
            return taken, audio
    for split in {entry.split: None for entry in entries}:
        account.in_split(split, *(source / base for base, _ in groups[split]))
    return entries, audio


def _nested(names: Sequence[str], base: str) -> bool:
    return any("/" in name.removeprefix(base) for name in names)


def _layout(
    root: Path,
    keys: LabelKeys,
    classes: Container[str],
    audio: bool,
    account: Account,
    names: list[str],
) -> dict[str, list[Group]]:
    def is_class(base: str, folder: str) -> bool:
        named = audio and any(map(_prefix, names))
        return folder in classes or not (_nested(names, f"{base}{folder}/") or named)

    base = unwrap(names, is_class)
    groups = by_folder(names, base)
    folders = [folder for folder in groups if folder]
    splits = split_folders(folders)
    # Among other folders, one named "train" that holds its files directly is a class.
    nested = any(_nested(groups[folder], f"{base}{folder}/") for folder in splits)
    if splits and (nested or splits == folders or keys.label_pattern):

        def group(folder: str) -> Group:
            """An archive often repeats its own name, as in training_set/training_set."""
            twice = by_folder(groups[folder], f"{base}{folder}/").keys() == {folder}
            return base + f"{folder}/" * (1 + twice), groups[folder]

        chosen = choose_splits(root / base, splits, {}, account)
        return {split: list(map(group, found)) for split, found in chosen.items()}
    inner = {folder: by_folder(groups[folder], f"{base}{folder}/") for folder in folders}
    below = sorted({name for parts in inner.values() for name in parts})
    if below and split_folders(below) == below:  # As in cat/train and cat/test.
        chosen = choose_splits(root / base, below, {}, account)
        return {
            split: [
                (base, [n for parts in inner.values() for f in found for n in parts.get(f, ())])
            ]
            for split, found in chosen.items()
        }
    shared = [name for name in below if all(name in parts for parts in inner.values())]
    said = keys.label_folder or keys.label_pattern or keys.train_files
    if len(folders) > 1 and len(shared) > 1 and "" not in below and not said:
        raise InputError(
            f"The classes of {root} are either {listing(folders)} (--config.label_folder=1) or "
            f"{listing(below)} (--config.label_folder=2). If the first are splits, name them with "
            "--config.train_files and --config.validation_files."
        )
    return {TRAIN: [(base, names)]} if names else {}


def _labels(
    root: Path, groups: dict[str, list[Group]], keys: LabelKeys, audio: bool
) -> Iterator[Entry]:
    """A file that is in no class is passed over. One whose name lacks the label has None."""
    known: set[str | None] = set()
    for split, parts in groups.items():
        for base, names in parts:
            paths = [name.removeprefix(base).split("/") for name in names]
            depth, loose = keys.label_folder or 1, sum(len(path) == 1 for path in paths)
            labels: dict[str, str | None]
            if pattern := keys.label_pattern:
                texts = names if "/" in pattern.replace("^/", "") else [p[-1] for p in paths]
                matches = (re.search(pattern, text) for text in texts)
                labels = {
                    n: (m[1] or None) if m else None for n, m in zip(names, matches, strict=True)
                }
                if split == TEST and not any(labels.values()):
                    continue
            elif audio and 2 * loose > len(names):
                labels = {n: _prefix(n) for n, p in zip(names, paths, strict=True) if len(p) == 1}
                if split != TRAIN and known and not known & set(labels.values()):
                    continue
            elif loose == len(names) and len(parts) > 1:  # The keys name each class's folder.
                labels = dict.fromkeys(names, (root / base).name)
            else:
                labels = {n: p[depth - 1] for n, p in zip(names, paths, strict=True) if p[depth:]}
            known |= set(labels.values()) - {None}
            yield from (Entry(name, str(root / name), x, split) for name, x in labels.items())


def _prefix(name: str) -> str | None:
    label, underscore, _ = name.rpartition("/")[2].partition("_")
    return label if label and underscore else None


def _by_lists(folder: Path, base: str, entries: list[Entry], account: Account) -> list[Entry]:
    """The splits of Speech Commands."""
    listed: dict[str, str] = {}
    names = {entry.name for entry in entries}
    for split, path in ((split, folder / name) for split, name in _LISTS.items()):
        if path.is_file():
            account.in_split(TRAIN, folder)
            account.in_split(split, path)
            for number, line in numbered_lines(path):
                if line is None:
                    raise InputError(f"{path}, line {number}: not UTF-8 text. Save it as UTF-8.")
                if (name := base + line.strip().replace("\\", "/")) in names:
                    listed[name] = split
                elif line.strip():
                    account.leave_out(path, number, "there is no such sound")
    found = [entry._replace(split=listed.get(entry.name, TRAIN)) for entry in entries]
    return found if account.description.files else []


def _by_take(root: Path, entries: list[Entry], account: Account) -> list[Entry]:
    """The splits of the Free Spoken Digit Dataset, for names such as 7_jackson_32.wav."""
    found = []
    for entry in entries:
        match = re.fullmatch(r"([^_]+)_[^_]+_(\d+)", Path(entry.name).stem)
        if entry.label is not None and not (match and match[1] == entry.label):
            return []
        found.append(
            entry._replace(split=TEST) if match and int(match[2]) < _FSDD_TEST_TAKES else entry
        )
    if len({entry.split for entry in found if entry.label is not None}) < 2:
        return []
    account.in_split(TRAIN, root)
    account.in_split(TEST, f"the names LABEL_SPEAKER_0 to _{_FSDD_TEST_TAKES - 1}, as in FSDD")
    return found
