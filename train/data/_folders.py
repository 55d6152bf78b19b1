"""The one walk over a user's folders, and the search for the files that a table names."""

import errno
import io
import itertools
import os
import stat
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from train.common._errors import InputError
from train.data._problems import brief, counted

_MAX_FOLDERS = _MAX_LINKS = 1000


def walk(
    top: Path, levels: int | None = None, skip: Path | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Each visible folder, as "" or "a/b/", with its visible files.

    Links are followed, but not in a loop, since a split may link to folders that are also found
    elsewhere. With `levels`, the shallowest come first, and it ends after 1,000 folders.
    """
    queue, links = deque([("", {os.path.realpath(skip or top)})]), Counter[str]()
    for _ in itertools.count() if levels is None else range(_MAX_FOLDERS):
        if not queue:
            return
        folder, above = queue.popleft()
        above = above | {real := os.path.realpath(top / folder)}
        if levels is None and os.path.islink(top / folder):
            links[real] += 1
            if links[real] > _MAX_LINKS:
                raise InputError(f"Over {_MAX_LINKS:,} links in {top} lead to {real}. Remove them.")
        try:
            with os.scandir(top / folder) as entries:
                found = sorted((e.name, e.is_dir()) for e in entries if _visible(e.name))
        except OSError as error:
            if levels is None:
                raise InputError(f"{top / folder}: {error.strerror}. Check the path.") from None
            continue
        yield folder, [name for name, is_folder in found if not is_folder]
        if folder.count("/") != levels:
            inner = (f"{folder}{name}/" for name, is_folder in found if is_folder)
            fresh = [(name, above) for name in inner if os.path.realpath(top / name) not in above]
            if levels is None:
                queue.extendleft(reversed(fresh))
            else:
                queue.extend(fresh)


def file_names(top: Path, levels: int | None = None) -> list[str]:
    """The paths of the files below `top`, relative to it and in order."""
    names = [folder + name for folder, files in walk(top, levels) for name in files]
    return sorted(names, key=lambda name: name.replace("/", "\0"))


def existing(source: str | Path, advice: str) -> Path:
    """The file or folder that the user named."""
    path = Path(os.path.expanduser(source))
    if not (os.path.isdir(path) or os.path.isfile(path)):
        problem = "cannot be read twice" if os.path.exists(path) else "does not exist"
        raise InputError(f"{path} {problem}. {advice}")
    return path


def open_file(path: Path) -> io.BufferedReader:
    """Raises `OSError` for a pipe or a device, where `open` would wait for ever."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    return path.open("rb")


def composed(text: str) -> str:
    """With accents composed (NFC). macOS and some editors save them decomposed."""
    return unicodedata.normalize("NFC", text)


def locate(
    paths: Sequence[str], table: Path, folder: str | None, is_wanted: Callable[[str], bool]
) -> tuple[list[str | None], Path]:
    """The file that each of a table's `paths` means, or None, and the folder that has the most.

    `folder` is the key `image_folder`. A path may lack the suffix of a file that `is_wanted`.
    """
    given = Path(os.path.expanduser(folder)) if folder else None
    if given and not given.is_dir():
        raise InputError(f"image_folder is {folder}, which is not a folder. Give the images' own.")
    home = Path(os.path.abspath(given or table.parent))
    areas = [(home, 3, None), *[(home.parent, 2, home)] * (not given and home.parent != home)]
    best: dict[Path, dict[int, str]] = {}
    most = 0
    for top, levels, skip in areas:
        folders = [top / name for name, _ in walk(top, levels, skip)]
        for spelled in _spellings(paths, table, bool(given)):
            holders = _holders(spelled, folders, is_wanted)
            if (count := len(set().union(*holders.values()))) > most:
                best, most = holders, count
            if most == len(paths):
                break
        # Gaps are not filled from further away, where another set may use the same names.
        if 2 * most > len(paths):
            break
    if not best:
        raise InputError(
            f"{table} names {counted(len(paths), 'file')}, such as {brief(paths[0])}, but none is "
            f"{f'in or below {given}' if given else 'near it'}. Set image_folder to the folder "
            "that holds them."
        )
    first, *others = sorted(best, key=lambda each: (not given or each != home, -len(best[each])))
    found = dict(best[first])
    for other in others:  # Files may be spread over folders, and a few copies are ignored.
        held = best[other]
        if shared := next(((found[n], held[n]) for n in held if n in found), None):
            few = held.keys() <= found.keys() and 2 * len(held) < len(best[first])
            if not (few or (given and first == home) or os.path.samefile(*shared)):
                raise _rivals(*shared, "Set image_folder to the folder that is meant.")
        found = held | found
    return [found.get(position) for position in range(len(paths))], first


def _spellings(paths: Sequence[str], table: Path, folder_given: bool) -> Iterator[Sequence[str]]:
    # COCO keeps the images of captions_val2017.json in val2017, as others do those of val.csv.
    yield [f"{table.stem.removeprefix('captions_')}/{path}" for path in paths]
    elsewhere = folder_given and any(map(os.path.isabs, paths))
    if not elsewhere:
        yield paths
    for parts in (2, 1):  # For paths that were written on another machine.
        shorter = ["/".join(path.split("/")[-parts:]) for path in paths]
        if shorter != paths and len(set(shorter)) == len(set(paths)):
            yield shorter
    if elsewhere:
        yield paths


def _holders(
    paths: Sequence[str], folders: Sequence[Path], is_wanted: Callable[[str], bool]
) -> dict[Path, dict[int, str]]:
    """For each folder that holds some of `paths`, their positions and files."""
    wanted: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, path in enumerate(paths):
        parent, name = os.path.split(path)
        wanted[parent][composed(name)].append(position)
    holders: dict[Path, dict[int, str]] = defaultdict(dict)
    for folder in folders:
        # Paths that leave a folder are tried from the first alone.
        heads = {*_entries(folder), *("", "..") * (folder == folders[0])}
        for parent, names in wanted.items():
            if parent and parent.partition("/")[0] not in heads:
                continue
            place = os.path.realpath(folder / parent)
            for name in _entries(place):
                stem = os.path.splitext(name)[0] if is_wanted(name) else name
                positions = names.get(composed(name)) or names.get(composed(stem), [])
                if positions and os.path.isfile(file := os.path.join(place, name)):
                    for position in positions:
                        if (other := holders[folder].setdefault(position, file)) != file:
                            raise _rivals(other, file, "Give its name with the suffix.")
    return holders


def _rivals(first: str, second: str, advice: str) -> InputError:
    return InputError(f"Both {first} and {second} could be the file that is named. {advice}")


def _entries(folder: Path | str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def _visible(name: str) -> bool:
    clutter = ("__macosx", "thumbs.db", "desktop.ini")
    return not name.startswith((".", "~$")) and name.lower() not in clutter
