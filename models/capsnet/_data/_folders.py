"""Reads each file's split and class from its place in a folder."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

from models.capsnet._data._found import TRAIN, VALIDATION, Entry, first_of, listing
from train import InputError
from train.data import Problems, numbered_lines

_NOISE = "_background_noise_"
_LISTS = ("validation_list.txt", "testing_list.txt")
_FSDD_TEST_TAKES = 5


def label_files(
    root: Path, names: Sequence[str], classes: Container[str], notes: list[str], *, audio: bool
) -> list[Entry]:
    """`names` are paths below `root`. `classes` are known not to be folders that wrap the data."""
    if noise := {name for name in names if _NOISE in name.split("/")}:
        notes.append(f"Left out the {len(noise)} files in {_NOISE}, which is not a class.")
        names = [name for name in names if name not in noise]
    base = _unwrap(names, classes, audio)
    groups = _by_folder(names, base)
    splits = {folder.lower(): folder for folder in groups if folder.lower() in TRAIN + VALIDATION}
    # Among other folders, one named "train" that holds its files directly is a class.
    if not any(_nested(groups[folder], f"{base}{folder}/") for folder in splits.values()) and (
        not splits or groups.keys() - {"", *splits.values()}
    ):
        entries = _label(root, names, base, notes, audio)
        if not audio:
            return entries
        return _by_lists(root, base, entries, notes) or _by_take(entries, notes) or entries
    if others := [n for folder in groups if folder.lower() not in splits for n in groups[folder]]:
        notes.append(
            f"Left out {len(others)} files outside the splits, such as {root / others[0]}."
        )
    entries = []
    for words in (TRAIN, VALIDATION):
        if (word := first_of(words, splits)) is None:
            continue
        files, folder = groups[splits[word]], f"{base}{splits[word]}/"
        if entries and not _nested(files, folder) and _nested([e.name for e in entries], base, 2):
            known = {entry.label for entry in entries}
            if not (audio and any(_prefix(name) in known for name in files)):
                notes.append(f"Left out {root / folder}, which has no folder per class.")
                continue
        labelled = _label(root, files, folder, notes, audio)
        entries += [entry._replace(validation=words == VALIDATION) for entry in labelled]
    return entries


def _by_folder(names: Sequence[str], base: str) -> dict[str, list[str]]:
    """`names` by the folder that follows `base`, or by "" where none does."""
    groups = defaultdict(list)
    for name in names:
        folder, slash, _ = name.removeprefix(base).partition("/")
        groups[folder if slash else ""].append(name)
    return dict(groups)


def _nested(names: Sequence[str], base: str, depth: int = 1) -> bool:
    return any(name.count("/", len(base)) >= depth for name in names)


def _unwrap(names: Sequence[str], classes: Container[str], audio: bool) -> str:
    """The folders that only wrap the data, as an unpacked archive's do."""
    base = ""
    while len(groups := _by_folder(names, base)) == 1:
        (folder,) = groups
        if not folder or folder in classes or folder.lower() in TRAIN + VALIDATION:
            break
        if not _nested(names, f"{base}{folder}/") and not (audio and any(map(_prefix, names))):
            break
        base += f"{folder}/"
    return base


def _label(
    root: Path, names: Sequence[str], base: str, notes: list[str], audio: bool
) -> list[Entry]:
    groups = _by_folder(names, base)
    loose = groups.pop("", [])
    filed = [Entry(name, folder) for folder, files in groups.items() for name in files]
    if audio and len(loose) > len(filed):
        if filed:
            notes.append(f"Left out {len(filed)} files in folders: {listing(groups)}.")
        return [Entry(name, _prefix(name)) for name in loose]
    if loose and not filed:
        raise InputError(f"{root / base} has no classes. Put its images in a folder per class.")
    if loose:
        notes.append(
            f"Left out {len(loose)} files that are in no class, such as {root / loose[0]}."
        )
    return filed


def _prefix(name: str) -> str | None:
    label, underscore, _ = name.rpartition("/")[2].partition("_")
    return label if label and underscore else None


def _by_lists(root: Path, base: str, entries: list[Entry], notes: list[str]) -> list[Entry]:
    """The split of Speech Commands. No file of either list is trained on."""
    files = [root / base / name for name in _LISTS if (root / base / name).is_file()]
    if not files:
        return []
    lists = [{base + name for name in _listed(file)} for file in files]
    unused = lists[-1] - lists[0]
    kept = [e._replace(validation=e.name in lists[0]) for e in entries if e.name not in unused]
    note = f"The {sum(entry.validation for entry in kept)} files in {files[0]} are for validation."
    if len(kept) < len(entries):
        note += f" The {len(entries) - len(kept)} in {files[-1].name} are left out."
    notes.append(note)
    return kept


def _listed(file: Path) -> list[str]:
    problems = Problems("bad line")
    names = [line.strip().replace("\\", "/") for _, line in numbered_lines(file, problems) if line]
    problems.refuse("Mend them, so that no file of the list is trained on.")
    return names


def _by_take(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """The split of the Free Spoken Digit Dataset, for names such as 7_jackson_32.wav."""
    split = []
    for entry in entries:
        match = re.fullmatch(r"([^_]+)_[^_]+_(\d+)", Path(entry.name).stem)
        if entry.label is not None and not (match and match[1] == entry.label):
            return []
        split.append(entry._replace(validation=bool(match and int(match[2]) < _FSDD_TEST_TAKES)))
    if len({entry.validation for entry in split if entry.label is not None}) < 2:
        return []
    notes.append(
        f"The names have the form LABEL_SPEAKER_INDEX, so the {sum(e.validation for e in split)} "
        f"files with index 0-{_FSDD_TEST_TAKES - 1} are for validation, as in FSDD."
    )
    return split
