"""What the families' own readers still call. It goes when they do."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from train._errors import InputError
from train.data._problems import Problems

File = TypeVar("File")
Content = TypeVar("Content")


def survey_files(
    files: Iterable[File],
    read: Callable[[File], Content],
    noun: str,
    notes: list[str],
    *,
    skip_bad: bool,
) -> Iterator[tuple[File, Content]]:
    problems = Problems(f"unreadable {noun}")
    for file in files:
        try:
            yield file, read(file)
        except InputError as error:
            problems.add(error, always_named=True)
    problems.settle(notes, skip_bad=skip_bad)


def subfolders(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the path of a folder of images.")
    found = (p for p in sorted(folder.iterdir()) if p.is_dir())
    return {p.name.lower(): p for p in found if not p.name.startswith((".", "__MACOSX"))}
