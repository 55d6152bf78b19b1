"""The names of the splits, which files belong to each, and the share that is held out."""

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from train.common._errors import InputError
from train.data._account import Account
from train.data._keys import SplitKeys
from train.data._problems import RecordError, brief, counted, listing
from train.data._request import request

SPLITS = TRAIN, VALIDATION, TEST = "train", "validation", "test"
_WORDS = {
    **dict.fromkeys(("train", "training", "restval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "tst", "t10k"), TEST),
}
"""Where a data set has two names for one split, the earlier is read."""
_WORD = re.compile(rf"(?<![a-z])(?:news)?({'|'.join(_WORDS)})(?:set|data|images)?(?![a-z])")
_FILLER = re.compile(r"dataset|data|sets?|images?|imgs?|split|seg|[\W\d_]")
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]{8,})?")

Examples = TypeVar("Examples")
Part = TypeVar("Part")


@dataclass(frozen=True, kw_only=True)
class Splits(Generic[Examples]):
    """An opened data set. Each split has a length, an index and `digest(index)`."""

    train: Examples
    validation: Examples
    test: Examples
    """Empty unless the command asked for it, or the source has nothing else."""
    unsplit: Examples | None
    """`train` with what was held out of it. None if the source has a validation split."""
    fingerprint: str
    """Of the training data as it is stored, whatever its place and whatever it is converted to."""
    reader_bytes: int
    notes: list[str]
    """What was understood and what was left out, for the user."""


def split_in(name: str) -> str | None:
    """The split that a file's name mentions, as captions_val2017.json and newsdev2014 do."""
    return _WORDS.get(_word(name))


def split_named(name: str) -> str:
    """The split that a record gives as its own."""
    if (split := _WORDS.get(name.strip(' "').lower())) is None:
        raise RecordError(f"its split is {brief(name)}, not train, restval, val or test")
    return split


def split_folders(folders: Collection[str]) -> list[str]:
    """Those that are splits. train_station is none, but pets_train is one beside pets_test."""
    if len(splits := set(map(split_in, folders))) > 1 and None not in splits:
        return list(folders)
    return [f for f in folders if split_in(f) and not _FILLER.sub("", _WORD.sub("", f.lower()))]


def template(name: str) -> str:
    """What the names of one data set's files have in common."""
    return _WORD.sub("\0", _SHARD.sub("", name.lower()))


def choose_splits(
    source: object, names: Iterable[str], named: Mapping[str, Sequence[str]], account: Account
) -> dict[str, list[str]]:
    """The `names` of each split. Those that keys have `named` stand, and the rest go by name."""
    chosen = kept_apart(named)
    taken = {name for found in named.values() for name in found}
    sets: dict[str | None, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        if name not in taken:
            sets[split_in(name)][_SHARD.sub("", name)].append(name)
    ranks = [*_WORDS, ""]
    for split in SPLITS:
        found = sets[split] or (sets[None] if split == TRAIN else {})
        if split in chosen or not found:
            continue
        best = min(map(_word, found), key=ranks.index)
        rivals = [name for name in found if _word(name) == best]
        twins = [name for name in rivals if template(name) in map(template, chosen.get(TRAIN, ()))]
        rivals = twins or rivals
        problem = (
            f"{source} has several candidates for the {split} split: {listing(rivals)}. Name the "
            f"one that is meant with --config.{split}_files."
        )
        if len(rivals) == 1:
            # Karpathy's restval trains together with train.
            rest = [name for name in found if _word(name) == "restval" and name not in rivals]
            chosen[split] = [name for whole in (*rivals, *rest) for name in found[whole]]
        elif split == TEST:  # Training needs none.
            account.notes.append(problem)
        else:
            raise InputError(problem)
    return {split: chosen[split] for split in SPLITS if chosen.get(split)}


def kept_apart(parts: Mapping[str, Sequence[Part]]) -> dict[str, list[Part]]:
    """A folder may be named for one split and a file in it for another. The later split has it."""
    owners = {part: split for split in SPLITS for part in parts.get(split, ())}
    return {s: [p for p in dict.fromkeys(parts[s]) if owners[p] == s] for s in SPLITS if s in parts}


def named_paths(keys: SplitKeys, root: Path) -> dict[str, list[Path]]:
    """The files and folders that the keys give to each split. A suffix may be left off."""
    named: dict[str, list[Path]] = defaultdict(list)
    for split, pattern in _patterns(keys):
        whole = os.path.join(glob.escape(str(root)), os.path.expanduser(pattern))
        # train means train.en, and not train.tok.en as well.
        longer = {name: name.removesuffix(".gz").count(".") for name in glob.glob(f"{whole}.*")}
        fewest = min(longer.values(), default=0)
        if not (found := glob.glob(whole) or [name for name in longer if longer[name] == fewest]):
            raise InputError(f"{split}_files has {pattern}, but {root} has no such file or folder.")
        named[split] += [Path(os.path.normpath(path)) for path in sorted(found)]
    return _named_once(named)


def named_parts(keys: SplitKeys, source: object, names: Collection[str]) -> dict[str, list[str]]:
    """The same for parts that are no files, such as the splits of a TFDS set."""
    named: dict[str, list[str]] = defaultdict(list)
    for split, pattern in _patterns(keys):
        if not (found := fnmatch.filter(names, pattern)):
            raise InputError(f"{split}_files has {pattern}, but {source} has {listing(names)}.")
        named[split] += found
    return _named_once(named)


def roles(present: Collection[str], keys: SplitKeys) -> dict[str, str]:
    """The splits to read, each with the part that it plays."""
    read = {split: split for split in (TRAIN, VALIDATION) if split in present}
    if TEST in present:
        if keys.validate_on_test and VALIDATION not in read and not request().test:
            read[TEST] = VALIDATION
        elif request().test or not read:
            read[TEST] = TEST
    return read


def held_out_count(
    keys: SplitKeys, key: str, most: int, total: int, present: Collection[str], account: Account
) -> int:
    """How many of `total` training examples to hold out, where `key` is the user's number."""
    asked: int | None = getattr(keys, key)
    if VALIDATION in present or (TEST in present and keys.validate_on_test):
        if asked:
            account.notes.append(f"The data has its own split, so {key} is not used.")
        return 0
    if asked and 0 < total <= asked:
        raise InputError(
            f"{key} is {asked}, but there are only {counted(total, 'training example')}. Give a "
            f"number from 0 to {total - 1}."
        )
    count = min(most if asked is None else asked, total // 10 if asked is None else total)
    account.description.held_out = count > 0
    return count


def _word(name: str) -> str:
    return ["", *_WORD.findall(name.lower())][-1]


def _patterns(keys: SplitKeys) -> list[tuple[str, str]]:
    given = zip(SPLITS, (keys.train_files, keys.validation_files, keys.test_files), strict=True)
    return [(s, one.strip()) for s, text in given for one in (text or "").split(",") if one.strip()]


def _named_once(named: Mapping[str, list[Part]]) -> dict[str, list[Part]]:
    owners: dict[Part, str] = {}
    for split, parts in named.items():
        for part in parts:
            if (owner := owners.setdefault(part, split)) != split:
                raise InputError(f"Both {owner}_files and {split}_files name {part}. Change one.")
    return kept_apart(named)
