"""Finds the folders that hold a caption file's images, by a bounded search near it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.captioning._data._catalog import brief
from models.captioning._data._walk import walk
from train import InputError
from train.data import counted

_LEVELS_BELOW = 3
_LEVELS_BELOW_PARENT = 2


@dataclass(frozen=True)
class Spelling:
    """A way to read a caption file's paths: whole or only their last parts, after a prefix."""

    prefix: str = ""
    last_parts: int = 0

    def __call__(self, path: str) -> str:
        return self.prefix + "/".join(path.split("/")[-self.last_parts :])


@dataclass(frozen=True)
class Match:
    spelling: Spelling
    folders: dict[Path, np.ndarray]
    """For each folder, the positions of the paths that are files in it."""

    @property
    def found(self) -> int:
        return len(np.unique(np.concatenate([[], *self.folders.values()])))


def search_images(paths: Sequence[str], caption_file: Path, images: Path | None) -> Match:
    """No two of the result's folders hold the same image, and the first holds the most."""
    best = Match(Spelling(), {})
    for area in _areas(caption_file, images):
        for spelling in _spellings(paths, caption_file, images):
            match = Match(spelling, dict(_holders(paths, spelling, area)))
            best = max(best, match, key=lambda each: each.found)
            if best.found == len(paths):
                break
        # Gaps are not filled from further away, where another set may use the same names.
        if 2 * best.found > len(paths):
            break
    if not best.folders:
        raise InputError(
            f"{caption_file} names {counted(len(paths), 'image')}, such as {brief(paths[0])}, but "
            f"none is {f'in or below {images}' if images else 'near it'}. Set image_folder to the "
            "folder that holds them."
        )
    return _without_rivals(best, paths, caption_file, images)


def _areas(caption_file: Path, images: Path | None) -> Iterator[list[Path]]:
    """Groups of folders, the nearest first."""
    home = images or Path(os.path.abspath(caption_file)).parent
    yield list(walk(home, _LEVELS_BELOW))
    if not images and home.parent != home:
        yield list(walk(home.parent, _LEVELS_BELOW_PARENT, skip=home))


def _spellings(paths: Sequence[str], caption_file: Path, images: Path | None) -> Iterator[Spelling]:
    # COCO keeps the images of captions_val2017.json in val2017.
    if (own_folder := caption_file.stem.removeprefix("captions_")) != caption_file.stem:
        yield Spelling(prefix=f"{own_folder}/")
    absolute = any(os.path.isabs(path) for path in paths)
    if not (absolute and images):
        yield Spelling()
    # For paths that were written on another machine, or from another working folder.
    for parts in (2, 1):
        shorter = Spelling(last_parts=parts)
        cuts = any(shorter(path) != path for path in paths)
        if cuts and len(np.unique(_hashes(map(shorter, paths)))) == len(paths):
            yield shorter
    if absolute and images:
        yield Spelling()


def _holders(
    paths: Sequence[str], spelling: Spelling, area: Sequence[Path]
) -> Iterator[tuple[Path, np.ndarray]]:
    # Comparing first parts with a folder's entries spares a system call for each path and folder.
    heads = _hashes(spelling(path).partition("/")[0] for path in paths)
    for folder in area:
        try:
            with os.scandir(folder) as entries:
                names = _hashes(entry.name for entry in entries)
        except OSError:
            continue
        if folder == area[0]:  # Paths that leave a folder are tried from the first alone.
            names = np.append(names, _hashes(("", "..")))
        held = [
            position
            for position in np.flatnonzero(np.isin(heads, names)).tolist()
            if os.path.isfile(os.path.join(folder, spelling(paths[position])))
        ]
        if held:
            yield folder, np.array(held)


def _without_rivals(
    match: Match, paths: Sequence[str], caption_file: Path, images: Path | None
) -> Match:
    """Images may be spread over folders. A few copies elsewhere are ignored, and more refused."""
    ranked = sorted(match.folders, key=lambda f: (f != images, -len(match.folders[f])))
    owners, kept = np.full(len(paths), -1), {}
    for rank, folder in enumerate(ranked):
        held = match.folders[folder]
        fresh, shared = held[owners[held] < 0], held[owners[held] >= 0]
        if len(shared):
            rival, name = ranked[owners[shared[0]]], match.spelling(paths[shared[0]])
            few = not len(fresh) and 2 * len(held) < len(match.folders[rival])
            if not (few or rival == images or (rival / name).samefile(folder / name)):
                raise InputError(
                    f"Both {rival / name} and {folder / name} could be an image of {caption_file}. "
                    "Set image_folder to the folder that is meant."
                )
        if len(fresh):
            owners[fresh], kept[folder] = rank, fresh
    return Match(match.spelling, kept)


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(hash, names), np.int64)
