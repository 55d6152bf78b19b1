"""The splits of a folder of images, by the names of the folders in it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from train.data._account import Account
from train.data._sources import Group, by_folder, unwrap
from train.data._splits import TRAIN, choose_splits, split_folders


def folder_splits(
    root: Path, names: Sequence[str], account: Account, place: Callable[[str], str] = str
) -> dict[str, list[Group]]:
    """Splits are the top folders, or else lie in every top folder, as cats/train does.

    Without any, all is training data, and without a training folder, the files beside the others
    are. Each file counts as lying at its `place`.
    """
    files = defaultdict(list)
    for name in names:
        files[place(name)].append(name)

    def splits_in(base: str, paths: list[str]) -> list[tuple[str, Group]]:
        inner = by_folder(paths, base)
        return [
            (folder, (f"{base}{folder}/", [name for path in inner[folder] for name in files[path]]))
            for folder in split_folders([folder for folder in inner if folder])
        ]

    base = unwrap(paths := list(files), lambda *_: False)
    if not (found := splits_in(base, paths)):
        below = [splits_in(f"{base}{f}/", own) for f, own in by_folder(paths, base).items() if f]
        found = [split for splits in below for split in splits] if all(below) else []
    if not found:
        return {TRAIN: [(base, list(names))]}
    if loose := by_folder(paths, base).get(""):
        found.append(("", (base, [name for path in loose for name in files[path]])))
    chosen = choose_splits(root, dict(found), {}, account)
    return {
        split: [group for folder, group in found if folder in own] for split, own in chosen.items()
    }
