"""Which of a folder's images make a pair, and in which split. docs/data.md lists the layouts."""

import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from train.common._errors import InputError
from train.data._account import Account
from train.data._folders import composed, file_names
from train.data._images import is_image
from train.data._keys import ImagePairKeys, refuse_unused
from train.data._problems import listing
from train.data._rasters import is_array_file
from train.data._sources import Group, by_folder, grouped_files, unwrap
from train.data._split_folders import folder_splits
from train.data._splits import TEST, TRAIN, split_folders, split_in

LAYOUTS = (
    "Use side-by-side images, or folders A and B, either of them optionally in train and val. "
    "--config.a_folder and --config.b_folder give the sides other names."
)
_SIDES = (("a", "b"), ("input", "target"), ("inputs", "targets"))

Files = tuple[str, ...]
"""One file, or the files of A and of B."""


def pair_files(
    root: Path, keys: ImagePairKeys, account: Account, *, paired: bool
) -> dict[str, list[Files]]:
    """The pairs of each split that has any. Without `paired`, each image stands alone."""
    every, found = list(file_names(root)), {}
    with_images = {posixpath.dirname(name) for name in every if is_image(name)}

    def is_wanted(name: str) -> bool:
        """An array beside images is taken for something else, such as their statistics."""
        beside_images = posixpath.dirname(name) in with_images if paired else bool(with_images)
        return is_image(name) or (is_array_file(name) and not beside_images)

    names = list(filter(is_wanted, every))
    layout = _Layout(root, keys, account)
    guess = layout.splits if paired else lambda rest: folder_splits(root, rest, account)
    for split, groups in grouped_files(root, names, keys, is_wanted, guess).items():
        alone = ((name,) for _, own in groups for name in own)
        pairs = layout.pairs(groups, split) if paired else alone
        if files := [tuple(str(root / name) for name in pair) for pair in pairs]:
            found[split] = files
            account.know(*(used := [file for pair in files for file in pair]))
            account.in_split(split, *dict.fromkeys(map(os.path.dirname, used)))
    if not any(len(pair) == 2 for pairs in found.values() for pair in pairs):
        refuse_unused(keys, ("a_folder", "b_folder"), f"no pair in {root} is two files")
    account.leave_out_others(root, "it lies outside the folders that are read", names)
    account.leave_out_others(root, "it is not an image")
    return found


class _Folder(NamedTuple):
    """A/train, train/A and trainA are all side A of the place train/."""

    place: str
    """In lower case."""
    side: int | None = None
    """0 for A, and 1 for B."""
    depth: int | None = None
    """How many folders lie above the one that is called just A or B."""


class _Layout:
    def __init__(self, root: Path, keys: ImagePairKeys, account: Account) -> None:
        self._root, self._keys, self._account = root, keys, account
        given = (_plain(keys.a_folder or "a"), _plain(keys.b_folder or "b"))
        self._sides = [given] if keys.a_folder or keys.b_folder else _SIDES
        self._folders: dict[str, _Folder] = {}

    def splits(self, names: list[str]) -> dict[str, list[Group]]:
        # train_img beside train_label is one side, and must not be cut in half.
        places = list(map(self._place, names))
        folders = by_folder(places, unwrap(places, lambda *_: False))
        parts = [folder for folder in folders if split_in(folder) == TRAIN]
        if len(parts) > 1 and not any(map(str.isalpha, parts)) and not self._keys.train_files:
            raise InputError(
                f"{self._root} has the folders {listing(parts)}. {LAYOUTS} If they are not the "
                "two sides, name those to train on with --config.train_files."
            )
        return folder_splits(self._root, names, self._account, self._place)

    def pairs(self, groups: Sequence[Group], split: str) -> Iterator[Files]:
        sided: list[str] = []
        for base, names in groups:
            direct = [name for name in names if self._folder(name) == _Folder(_plain(base))]
            in_sides = [name for name in names if self._folder(name).side is not None]
            # pix2pix's own script joins A/train and B/train into train, and leaves them there.
            if direct and not any(self._folder(n).depth == base.count("/") for n in in_sides):
                self._refuse_lone_side(direct[0])
                yield from ((name,) for name in direct)
            elif names and not in_sides and split != TEST:
                # These may well be the two sides under other names, and must not be cut in half.
                folders = listing(dict.fromkeys(map(posixpath.dirname, names)))
                raise InputError(f"{self._root} has images only in folders ({folders}). {LAYOUTS}")
            else:
                sided += in_sides
        yield from self._match(sided, split)

    def _match(self, names: Iterable[str], split: str) -> Iterator[Files]:
        a, b = sides = dict[str, str](), dict[str, str]()
        for name in names:
            own = sides[self._folder(name).side or 0]
            if (other := own.setdefault(os.path.splitext(self._place(name))[0], name)) != name:
                raise InputError(
                    f"{self._root / other} and {self._root / name} share a name. Rename or remove "
                    "one."
                )
        homes = [(self._root / min(side.values())).parent for side in sides if side]
        if len(homes) == 1 and split == TRAIN:
            raise InputError(f"{homes[0]} has no images for the other side beside it. {LAYOUTS}")
        if a and b and not a.keys() & b.keys() and split != TEST:
            raise InputError(
                f"None of the {len(a)} images in {homes[0]} has the name of one of the {len(b)} "
                f"in {homes[1]}. Give both sides of a pair one name; the suffix may differ."
            )
        for stem in sorted(a.keys() ^ b.keys()):
            self._account.leave_out(
                self._root / (a.get(stem) or b[stem]), None, "it has no partner"
            )
        return ((name, b[stem]) for stem, name in a.items() if stem in b)

    def _refuse_lone_side(self, name: str) -> None:
        folder = posixpath.dirname(name)
        if any(_plain(posixpath.basename(folder)) in sides for sides in self._sides):
            raise InputError(f"{self._root / folder} has no folder for the other side. {LAYOUTS}")

    def _place(self, name: str) -> str:
        return self._folder(name).place + _plain(posixpath.basename(name))

    def _folder(self, name: str) -> _Folder:
        if (folder := posixpath.dirname(name)) not in self._folders:
            self._folders[folder] = self._read_folder(name.split("/")[:-1])
        return self._folders[folder]

    def _read_folder(self, path: list[str]) -> _Folder:
        parts = [f"{_plain(part)}/" for part in path]
        for (depth, part), sides in itertools.product(enumerate(map(_plain, path)), self._sides):
            above, below = "".join(parts[:depth]), "".join(parts[depth + 1 :])
            if part in sides and sides == self._sides_in(self._root.joinpath(*path[:depth])):
                return _Folder(above + below, sides.index(part), depth)
            for side, word in enumerate(sides):
                split = part.removesuffix(word).rstrip("-_")
                if part.endswith(word) and split_folders([split]):
                    return _Folder(f"{above}{split}/{below}", side)
        return _Folder("".join(parts))

    def _sides_in(self, folder: Path) -> tuple[str, str] | None:
        there = set(map(_plain, os.listdir(folder)))
        return next((sides for sides in self._sides if there.issuperset(sides)), None)


def _plain(name: str) -> str:
    return composed(name).lower()
