"""Finds the image pairs in a user's folder. docs/pix2pix.md lists the layouts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from train import InputError
from train.data import (
    Fingerprint,
    Problems,
    find_images,
    image_reader_bytes,
    read_image,
    subfolders,
)

_TRAIN = ("train", "training")
_VALIDATION = ("val", "valid", "validation", "test")
_SIDES = (("a", "b"), ("input", "target"), ("inputs", "targets"))
_LAYOUTS = (
    "Use side-by-side images, or folders A and B, either of them optionally in train and val."
)

Files = tuple[Path, ...]
"""One file, or the files of A and of B."""


class Pair(NamedTuple):
    name: str
    a: np.ndarray
    b: np.ndarray


@dataclass(frozen=True)
class PairFiles:
    """Pairs that are read from disk when they are asked for."""

    files: Sequence[tuple[str, ...]]
    """Text, because a `Path` takes several times the memory."""
    side_by_side: bool

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Pair:
        files = [Path(name) for name in self.files[index]]
        images = [read_image(path) for path in files]
        if self.side_by_side and len(files) == 1:
            images = list(halves(images[0]))
        return Pair(files[0].name, images[0], images[-1])

    def digest(self, index: int) -> str:
        return str(Fingerprint(*map(Path, self.files[index])))


class Splits(NamedTuple):
    train: PairFiles
    validation: PairFiles
    reader_bytes: int
    notes: list[str]
    fingerprint: str
    """Of `train`."""
    aspects: tuple[float, ...]
    """The least and the greatest width over height of the side-by-side files, if there are any."""


def halves(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A and B of a side-by-side pair."""
    half = max(1, pixels.shape[1] // 2)
    return pixels[:, :half], pixels[:, -half:]


def find_pairs(root: Path, *, paired: bool, skip_bad: bool) -> Splits:
    """Without `paired`, as for colourisation, each image is both sides of its pair."""
    notes: list[str] = []
    splits = [_files(folders, paired, notes) for folders in _split_folders(root, paired)]
    problems, fingerprint = Problems("unreadable image"), Fingerprint()
    train, validation, narrow = list[tuple[str, ...]](), list[tuple[str, ...]](), list[Path]()
    reader_bytes, aspects = 0, set[float]()
    for split, kept in zip(splits, (train, validation), strict=True):
        for files in split:
            if len(sizes := _sizes(files, problems)) < len(files):
                continue
            kept.append(tuple(map(str, files)))
            reader_bytes = max(reader_bytes, image_reader_bytes(sizes))
            if paired and len(files) == 1:
                aspects.add(sizes[0][1] / sizes[0][0])
            if kept is train:
                fingerprint.add(*files)
                if paired and len(files) == 1 and sizes[0][1] < 1.5 * sizes[0][0]:
                    narrow.append(files[0])
    if narrow:
        notes.append(
            f"Are these pairs? Each image is cut into a left and a right half, but {len(narrow)} "
            f"are not much wider than high, such as {narrow[0]}."
        )
    problems.settle(notes, skip_bad=skip_bad)
    if not train and not validation:
        raise InputError(f"{root} holds no readable images. {_LAYOUTS}")
    return Splits(
        PairFiles(train, paired),
        PairFiles(validation, paired),
        reader_bytes,
        notes,
        str(fingerprint),
        (min(aspects), max(aspects)) if aspects else (),
    )


def by_stem(folder: Path, paths: Sequence[Path]) -> dict[str, Path]:
    """`paths` by their place below `folder`, without the suffix and in lower case."""
    found: dict[str, Path] = {}
    for path in paths:
        other = found.setdefault(str(path.relative_to(folder).with_suffix("")).lower(), path)
        if other != path:
            raise InputError(f"{other} and {path} share a name. Rename or remove one of them.")
    return found


def _sizes(files: Files, problems: Problems) -> list[tuple[int, int]]:
    """The height and width of each file that can be decoded."""
    sizes = []
    for path in files:
        try:
            height, width, _ = read_image(path).shape
            sizes.append((height, width))
        except InputError as error:
            problems.add(error, always_named=True)
    return sizes


def _split_folders(root: Path, paired: bool) -> list[Files]:
    """For training and for validation: no folder, one folder, or the folders of A and B."""

    def sides(folder: Path) -> Files:
        return (_two_sides(subfolders(folder)) if paired else ()) or (folder,)

    def split(names: Sequence[str]) -> Files:
        for name in names:
            if name in inside:
                return sides(inside[name])
            for prefix in (name, f"{name}_"):
                if paired and (both := _two_sides(inside, prefix)):
                    return both
            if len(top) == 2 and all(name in subfolders(side) for side in top):
                return tuple(subfolders(side)[name] for side in top)
        return ()

    inside, top = subfolders(root), sides(root)
    train, validation = split(_TRAIN), split(_VALIDATION)
    return [train, validation] if train or validation else [top, ()]


def _two_sides(folders: Mapping[str, Path], prefix: str = "") -> Files:
    for a, b in _SIDES:
        if prefix + a in folders and prefix + b in folders:
            return folders[prefix + a], folders[prefix + b]
    return ()


def _files(folders: Files, paired: bool, notes: list[str]) -> list[Files]:
    if not folders:
        return []
    if len(folders) == 2:
        return _match(*folders, notes=notes)
    paths = find_images(folders[0])
    if paired and (nested := [path for path in paths if path.parent != folders[0]]):
        # These may well be the two sides under other names, and must not be cut in half.
        if len(nested) == len(paths):
            names = ", ".join(path.name for path in subfolders(folders[0]).values())
            raise InputError(f"{folders[0]} has images only in folders ({names}). {_LAYOUTS}")
        notes.append(f"Left out {len(nested)} images in folders below {folders[0]}.")
        paths = [path for path in paths if path.parent == folders[0]]
    return [(path,) for path in paths]


def _match(*folders: Path, notes: list[str]) -> list[Files]:
    a, b = (by_stem(folder, find_images(folder)) for folder in folders)
    pairs: list[Files] = [(path, b[stem]) for stem, path in a.items() if stem in b]
    if not pairs and (a or b):
        raise InputError(
            f"None of the {len(a)} images in {folders[0]} has the name of one of the {len(b)} in "
            f"{folders[1]}. Give both sides of a pair one name; the suffix may differ."
        )
    if orphans := sorted((a | b)[stem] for stem in a.keys() ^ b.keys()):
        listed = [f"  {path}" for path in orphans]
        notes.append("\n".join([f"Left out {len(orphans)} without a partner:", *listed]))
    return pairs
