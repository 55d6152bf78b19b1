"""Reads the split and the class of an image or a sound from its folders and its name."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from train.common._errors import InputError
from train.data._account import Account
from train.data._audio import is_sound
from train.data._entries import Entry
from train.data._images import is_image
from train.data._keys import LabelKeys
from train.data._problems import listing
from train.data._sources import Group, by_folder, grouped_files, unwrap
from train.data._splits import TEST, TRAIN, VALIDATION, choose_splits, split_folders, split_in
from train.data._text import numbered_lines

_LISTS = {TEST: "testing_list.txt", VALIDATION: "validation_list.txt"}
_FSDD_TEST_TAKES = 5


@dataclass
class ClassFolders:
    root: Path
    keys: LabelKeys
    classes: Collection[str]
    """Those of a trained model. They decide between two readings."""
    audio: bool
    account: Account
    splits_as_classes: bool = False
    """Whether the model has learnt the split folders as classes, so that they are read as such."""

    def entries(self, names: list[str]) -> list[Entry]:
        """A file that is in no class is passed over. One whose name lacks the label has None."""
        is_wanted = is_sound if self.audio else is_image
        self._groups = grouped_files(self.root, names, self.keys, is_wanted, self._layout)
        return list(self._labelled())

    def settle(self, entries: list[Entry]) -> list[Entry]:
        """Enters the splits in the account, once `entries` are known to be the data set."""
        first = entries[0] if entries else None
        named = self.keys.label_pattern or (first and first.label == self._prefix(first.name))
        self.account.description.columns = {"label": f"each file's {'name' if named else 'folder'}"}
        if self.audio and self._groups.keys() == {TRAIN} and not self.keys.train_files:
            base = self._groups[TRAIN][0][0]
            if not split_in(base) and (own := self._by_lists(base, entries) or self._fsdd(entries)):
                return own
        for split in {entry.split: None for entry in entries}:
            self.account.in_split(split, *(self.root / base for base, _ in self._groups[split]))
        return entries

    def _layout(self, names: list[str]) -> dict[str, list[Group]]:
        def is_class(base: str, folder: str) -> bool:
            wraps = _nested(names, f"{base}{folder}/") or any(map(self._prefix, names))
            return folder in self.classes or not wraps

        base = unwrap(names, is_class)
        groups = by_folder(names, base)
        inner = {name: by_folder(files, f"{base}{name}/") for name, files in groups.items() if name}
        below = sorted({name for parts in inner.values() for name in parts})
        splits = split_folders(inner)
        # Among other folders, one named "train" that holds its files directly is a class.
        nested = any(inner[folder].keys() - {""} for folder in splits)
        if splits and (nested or splits == list(inner) or self.keys.label_pattern):
            if self._knows(inner) and (set(below) - set(inner)).isdisjoint(self.classes):
                self.splits_as_classes = len(splits) > 1
                return {TRAIN: [(base, names)]}
            # An archive often repeats its own name, as in training_set/training_set.
            starts = {f: base + f"{f}/" * (1 + (inner[f].keys() == {f})) for f in splits}
            chosen = choose_splits(self.root / base, splits, {}, self.account)
            return {s: [(starts[f], groups[f]) for f in found] for s, found in chosen.items()}
        if below and split_folders(below) == below:  # As in cat/train and cat/test.
            return {
                split: [(base, [n for p in inner.values() for f in found for n in p.get(f, ())])]
                for split, found in choose_splits(self.root / base, below, {}, self.account).items()
            }
        return {TRAIN: [(base, names)]} if names else {}

    def _knows(self, folders: Collection[str]) -> bool:
        return not self.keys.label_pattern and all(name in self.classes for name in folders)

    def _labelled(self) -> Iterator[Entry]:
        trained: set[str | None] = set()
        depth = self.keys.label_folder or self._depth()
        for split, parts in self._groups.items():
            for base, names in parts:
                paths = {name: name.removeprefix(base).split("/") for name in names}
                loose = [name for name, path in paths.items() if len(path) == 1]
                optional = split == TEST
                labels: dict[str, str | None]
                if pattern := self.keys.label_pattern:
                    whole = "/" in pattern.replace("^/", "")
                    matches = {n: re.search(pattern, n if whole else paths[n][-1]) for n in names}
                    labels = {n: (m[1] or None) if m else None for n, m in matches.items()}
                elif self.audio and 2 * len(loose) > len(names):
                    labels, optional = {name: self._prefix(name) for name in loose}, split != TRAIN
                elif len(loose) == len(names) and len(parts) > 1:  # A key names each class.
                    labels = dict.fromkeys(names, (self.root / base).name)
                else:
                    labels = {name: path[depth - 1] for name, path in paths.items() if path[depth:]}
                if split == TRAIN:
                    trained |= {*labels.values(), *self.classes} - {None}
                # A competition's test files, as in test/unknown, have no labels.
                if not (optional and trained and trained.isdisjoint(labels.values())):
                    yield from (Entry(n, str(self.root / n), x, split) for n, x in labels.items())

    def _depth(self) -> int:
        """Which folder is the class, unless folders that all hold the same ones leave it open."""
        if self.keys.label_pattern or not self._groups:
            return 1
        base, names = next(iter(self._groups.values()))[0]
        groups = by_folder(names, base)
        inner = [by_folder(files, f"{base}{name}/") for name, files in groups.items() if name]
        folders, below = list(filter(None, groups)), sorted(set().union(*inner))
        shared = [name for name in below if all(name in parts for parts in inner)]
        if min(len(folders), len(shared)) < 2 or "" in below or self._knows(folders):
            return 1
        if split_folders(below) == below:
            return 1
        if self._knows(below):
            return 2
        raise InputError(
            f"The classes of {self.root / base} are either {listing(folders)} "
            f"(--config.label_folder=1) or {listing(below)} (--config.label_folder=2). If the "
            "first are splits, name them with --config.train_files and --config.validation_files."
        )

    def _prefix(self, name: str) -> str | None:
        label, underscore, _ = name.rpartition("/")[2].partition("_")
        return label if self.audio and label and underscore else None

    def _by_lists(self, base: str, entries: list[Entry]) -> list[Entry]:
        """The splits of Speech Commands."""
        splits = dict.fromkeys((entry.name for entry in entries), TRAIN)
        lists = {s: p for s, name in _LISTS.items() if (p := self.root / base / name).is_file()}
        for split, path in lists.items():
            self.account.in_split(TRAIN, self.root / base)
            self.account.in_split(split, path)
            for number, line in numbered_lines(path):
                if line is None:
                    raise InputError(f"{path}, line {number}: not UTF-8 text. Save it as UTF-8.")
                if (name := base + line.strip().replace("\\", "/").removeprefix("./")) in splits:
                    splits[name] = split
                elif line.strip():
                    self.account.leave_out(path, number, "there is no such sound")
        return [entry._replace(split=splits[entry.name]) for entry in entries] if lists else []

    def _fsdd(self, entries: list[Entry]) -> list[Entry]:
        """The splits of the Free Spoken Digit Dataset, for names such as 7_jackson_32.wav."""
        found = []
        for entry in entries:
            match = re.fullmatch(r"([^_]+)_[^_]+_(\d+)", Path(entry.name).stem)
            if entry.label is not None and not (match and match[1] == entry.label):
                return []
            is_test = match and int(match[2]) < _FSDD_TEST_TAKES
            found.append(entry._replace(split=TEST) if is_test else entry)
        if len({entry.split for entry in found if entry.label is not None}) < 2:
            return []
        self.account.in_split(TRAIN, self.root)
        self.account.in_split(TEST, f"the names LABEL_SPEAKER_0 to _{_FSDD_TEST_TAKES - 1} (FSDD)")
        return found


def _nested(names: Sequence[str], base: str) -> bool:
    return any("/" in name.removeprefix(base) for name in names)
