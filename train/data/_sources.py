"""From `--data` to the files of each split, for records that lie in tables or in folders."""

import functools
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.data._account import Place
from train.data._folders import file_names
from train.data._images import Embedded
from train.data._keys import Column, SplitKeys
from train.data._problems import RecordError, brief, listing
from train.data._rows import Blobs
from train.data._splits import (
    SPLITS,
    TRAIN,
    kept_apart,
    named_paths,
    split_folders,
    split_in,
    template,
)
from train.data._tables import FILE_HEADINGS, Table, embedded_file

LEVELS = 2
"""How many folders down the files of a data set are looked for."""

Group = tuple[str, list[str]]
"""A folder, as "" or "a/b/", and the paths of its files. All are relative to `--data`."""


def by_folder(names: Iterable[str], base: str) -> dict[str, list[str]]:
    """`names` by the folder that follows `base`, or by "" where none does."""
    groups = defaultdict(list)
    for name in names:
        folder, slash, _ = name.removeprefix(base).partition("/")
        groups[folder if slash else ""].append(name)
    return dict(groups)


def unwrap(names: Sequence[str], is_data: Callable[[str, str], bool]) -> str:
    """The folders that only wrap the data, as an archive's do, down to `is_data(base, folder)`."""
    base = ""
    while len(groups := by_folder(names, base)) == 1:
        (folder,) = groups
        if not folder or split_folders(groups) or is_data(base, folder):
            break
        base += f"{folder}/"
    return base


def grouped_files(
    root: Path,
    names: Sequence[str],
    keys: SplitKeys,
    is_wanted: Callable[[str], bool],
    guess: Callable[[list[str]], dict[str, list[Group]]],
) -> dict[str, list[Group]]:
    """The files that the keys name, and for the other splits what `guess` makes of the rest."""
    named: dict[str, list[Group]] = defaultdict(list)
    owners: dict[str, str] = {}
    for split, paths in reversed(named_paths(keys, root).items()):  # The test split is kept whole.
        for path in paths:
            place = Path(os.path.relpath(path, root)).as_posix()
            base = f"{place}/".removeprefix("./") if path.is_dir() else ""
            found = [base + name for name in file_names(path)] if path.is_dir() else [place]
            own = [n for n in found if is_wanted(n) and n not in owners]
            owners |= dict.fromkeys(own, split)
            named[split].append((base if path.is_dir() else _parent(place), own))
    groups = guess([name for name in names if name not in owners]) | named
    return {split: groups[split] for split in SPLITS if split in groups}


def _parent(name: str) -> str:
    return name[: name.rfind("/") + 1]


def table_files(
    source: Path,
    keys: SplitKeys,
    is_candidate: Callable[[str], bool],
    is_sure: Callable[[Path], bool],
    refusals: list[str],
) -> dict[str, list[Path]]:
    """The files of the one data set that `source` is or holds. Empty if it holds none.

    Files whose paths differ only in the name of a split are one set, and the shallowest count.
    `is_sure` raises `InputError`, for `refusals`, over a file of another kind, and is false for
    one that counts only if nothing else does.
    """
    root = source if source.is_dir() else source.parent
    named = {
        split: [file for path in paths for file in _tables_in(path, is_candidate)]
        for split, paths in named_paths(keys, root).items()
    }
    if not source.is_dir():
        given = kept_apart({TRAIN: [Path(os.path.normpath(source))]} | named)
        return {split: files for split, files in given.items() if files}
    taken = {path for paths in named.values() for path in paths}
    groups: dict[str, list[str]] = defaultdict(list)
    for name in file_names(root, LEVELS):
        if is_candidate(name) and root / name not in taken:
            groups[template(name)].append(name)
    if TRAIN in named:
        twins = (groups.get(template(os.path.relpath(path, root)), []) for path in named[TRAIN])
        group = next(twins, [])
    else:
        group = _only_set(root, groups.values(), is_sure, refusals)
    found: dict[str, list[Path]] = defaultdict(list)
    # Alone, a file called test.csv is more likely a trial than a split.
    alone = not named and len(set(map(split_in, group))) == 1
    for name in group:
        found[TRAIN if alone else split_in(name) or TRAIN].append(root / name)
    return {split: files for split, files in kept_apart(found | named).items() if files}


def _tables_in(path: Path, is_candidate: Callable[[str], bool]) -> list[Path]:
    return [path / n for n in file_names(path, 0) if is_candidate(n)] if path.is_dir() else [path]


def _only_set(
    root: Path, groups: Iterable[list[str]], is_sure: Callable[[Path], bool], refusals: list[str]
) -> list[str]:
    ranked: dict[tuple[bool, int], list[list[str]]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: group[0].count("/")):
        level = group[0].count("/")
        if ranked and min(ranked) < (False, level):
            break
        for name in group:
            try:
                rank = (not is_sure(root / name), level)
            except InputError as error:
                refusals.append(str(error))
            else:
                ranked[rank].append(group)
                break
    if len(best := ranked[min(ranked)] if ranked else [[]]) > 1:
        raise InputError(
            f"{root} holds {len(best)} data sets: {listing(' with '.join(g) for g in best)}. Give "
            "one of the files, or name those of each split with --config.train_files and "
            "--config.validation_files."
        )
    return best[0]


def file_column(table: Table, key: str, given: Column) -> int | None:
    """The column that holds or names each row's image or sound."""
    embedded = table.embedded() if given is None else None
    return table.find(key, given, FILE_HEADINGS) if embedded is None else embedded


def file_in(cell: Any, table: Path, place: Place, blobs: Blobs) -> tuple[str, Embedded | None]:
    """The path that a cell gives, with forward slashes, and the file itself if it holds that."""
    path = cell.get("path") if isinstance(cell, dict) else cell
    if (content := embedded_file(cell)) is not None:
        load = functools.partial(blobs.__getitem__, index := blobs.append(content))
        name = path if isinstance(path, str) and path else f"{table.stem}-{index:09}"
        return name, Embedded(f"{table}, {place}", load)
    if path is not None and (type(path) not in (str, int) or "\0" in str(path)):
        raise RecordError(f"{brief(path)} is not the name of a file")
    if path is None or not (text := str(path).strip(' "')):
        raise RecordError("it names no file")
    return posixpath.normpath(text.replace("\\", "/")), None
