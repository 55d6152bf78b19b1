"""The account of one data set: what was understood, and what became of every file and record."""

import functools
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from train.data._folders import file_names
from train.data._problems import BadRecord, Problems, counted, listing
from train.data._request import request

FIRST_EXAMPLES = 3
_NAMED = 5

Place = int | str | None
"""A line, a place such as "row 7" in a file without lines, or None for the whole file."""


@dataclass
class Description:
    """What a reader understood. It holds only JSON values."""

    files: dict[str, list[str]] = field(default_factory=dict)
    """The files or folders of each split."""
    examples: dict[str, int] = field(default_factory=dict)
    """How many each split has. A test split that was not read is absent."""
    held_out: bool = False
    """Whether the validation split was taken from the training data."""
    columns: dict[str, str] = field(default_factory=dict)
    """Where each field of an example comes from."""
    classes: dict[str, int] = field(default_factory=dict)
    """How many training examples each has."""
    first_examples: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """For the screen, with long lists cut."""
        lines, sources = [], dict(self.files)
        if "validation" in self.examples and not self.held_out and "validation" not in sources:
            sources["validation"] = sources.pop("test", [])  # By validate_on_test.
        for split in ("train", "validation", "test"):
            files, count = listing(sources.get(split, ()), 4), self.examples.get(split)
            if split == "validation" and self.held_out:
                lines.append(f"Validation: {counted(count or 0, 'example')}, held out of training.")
            elif files and count is None and split == "test":
                lines.append(f"{split.title()}: {files}, read only by eval --split={split}.")
            elif files:
                lines.append(f"{split.title()}: {counted(count or 0, 'example')} from {files}.")
        if self.columns:
            lines.append(f"Fields: {'; '.join(f'{k} from {v}' for k, v in self.columns.items())}.")
        if self.classes:
            sizes = (f"{name} ({count:,})" for name, count in self.classes.items())
            lines.append(f"Classes: {listing(sizes)}.")
        if self.first_examples:
            lines.append("\n  ".join(["First examples:", *self.first_examples]))
        return lines


class Account(Problems):
    """A record is used, bad or left out.

    A bad one would train wrongly, and stops the command unless it has `--skip_bad`. One that is
    left out has nothing to teach, as a title or a blank sentence, and is only named.
    """

    def __init__(self) -> None:
        super().__init__("bad record")
        self.description, self.notes, self.left_out = Description(), list[str](), 0
        self._first_left_out: list[BadRecord] = []
        self._known = array("q")
        self._real_folder = functools.lru_cache(os.path.realpath)

    def bad(self, file: object, place: Place, cause: str) -> None:
        self.add(self._record(file, place, cause))

    def leave_out(self, file: object, place: Place, cause: str) -> None:
        record = self._record(file, place, cause)
        self.left_out += 1
        if self.left_out <= _NAMED:
            self._first_left_out.append(record)
        if (findings := request().findings) is not None:
            findings.left_out[record] = None

    def know(self, *files: object) -> None:
        """Marks files as accounted for, so that `leave_out_others` passes over them."""
        self._known.extend(self._identity(str(file)) for file in files)

    def in_split(self, split: str, *places: object) -> None:
        """Names the files or folders that a split comes from."""
        self.know(*places)
        files = self.description.files.setdefault(split, [])
        files += [name for name in map(str, places) if name not in files]

    def leave_out_others(self, root: Path, cause: str, names: Iterable[str] | None = None) -> None:
        """Names each file below the folder `root`, or among its `names`, that no reader took."""
        names = file_names(root) if names is None else list(names)
        found = np.fromiter((self._identity(os.path.join(root, name)) for name in names), np.int64)
        for index in np.flatnonzero(~np.isin(found, np.array(self._known, np.int64))):
            self.leave_out(os.path.join(root, names[index]), None, cause)

    def remarks(self) -> list[str]:
        """The notes, and what was left out."""
        rest = self.left_out - len(self._first_left_out)
        lines = [f"Left out {counted(self.left_out, 'record')}:", *map(str, self._first_left_out)]
        lines += [f"and {rest:,} more, which check --json lists"] * (rest > 0)
        return [*self.notes, *["\n  ".join(lines)] * (self.left_out > 0)]

    def report(self) -> list[str]:
        """Everything to tell the user, once the description is filled in."""
        if (findings := request().findings) is not None:
            findings.description = self.description
        return [*self.description.lines(), *self.remarks()]

    def _identity(self, file: str) -> int:
        """The same through any link to its folder, and smaller than the path."""
        folder, name = os.path.split(file)
        return hash((self._real_folder(folder.replace("\0", "")), name))

    def _record(self, file: object, place: Place, cause: str) -> BadRecord:
        if place is None:
            self.know(file)
        if isinstance(place, str):
            return BadRecord(str(file), None, f"{place}: {cause}")
        return BadRecord(str(file), place, cause)


class Unheard(Account):
    """For reading a file again, or only its head: the one full reading reports what is wrong."""

    def add(self, problem: object, *, always_named: bool = False) -> None:
        pass

    def leave_out(self, file: object, place: Place, cause: str) -> None:
        pass
