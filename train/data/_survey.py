"""Finds a user's files, and names all the bad ones before any work starts."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from train._errors import InputError
from train.data._problems import Problems

File = TypeVar("File")
Content = TypeVar("Content")


def find_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Every file below `folder` with one of `suffixes`, in order, without hidden ones."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if visible(name) and os.path.realpath(Path(parent, name)) not in visited
        ]
        found += [Path(parent, n) for n in files if visible(n) and n.lower().endswith(suffixes)]
    return sorted(found)


def survey_files(
    files: Iterable[File],
    read: Callable[[File], Content],
    noun: str,
    notes: list[str],
    *,
    skip_bad: bool,
) -> Iterator[tuple[File, Content]]:
    """Each file that `read` takes without an `InputError`, with what it gave.

    After the last one, the others are listed in one error, or with `skip_bad` in one note.
    """
    problems = Problems(f"unreadable {noun}")
    for file in files:
        try:
            yield file, read(file)
        except InputError as error:
            problems.add(error, always_named=True)
    problems.settle(notes, skip_bad=skip_bad)


def visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
