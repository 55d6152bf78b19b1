"""Results for the user. They replace only earlier results, and appear whole or not at all."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.common._files import file_digest, is_partial, make_folder, partial_in, sync, write_text
from train.common._formats import Format

MANIFEST = "snugfit.manifest"
"""Lists the results in a folder with their digests. A result that was edited is the user's."""
_MANIFEST_FORMAT = Format()
_PAGE_MARK = b".ruled table { border-collapse: collapse; }"


class OutputFile:
    """A file that a flag names. It is checked before the work, and again before it is written."""

    def __init__(self, path: Path, flag: str, is_earlier: Callable[[Path], bool]) -> None:
        """`is_earlier` tells by a file's content whether this same command wrote it."""
        self.path, self._flag, self._is_earlier = path, flag, is_earlier
        self.checked()

    def checked(self) -> Path:
        """The place to write, with links followed."""
        path = self.path
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give {self._flag} a file's name.")
        if self._is_stream():
            return path
        if path.is_file() and path.stat().st_size and not self._is_earlier(path):
            raise InputError(
                f"{path} exists, and is no earlier result of this command. Give {self._flag} "
                "another name, or delete that file."
            )
        refuse_unwritable(path.resolve().parent, self._flag)
        return path.resolve()

    def write_text(self, text: str) -> None:
        if self._is_stream():
            with self.path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(text)
        else:
            write_text(self.checked(), text)

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=2) + "\n")

    def _is_stream(self) -> bool:
        """A pipe or a device, or a descriptor such as /dev/stdout wherever that leads."""
        descriptor = self.path.absolute().parent in (Path("/dev"), Path("/dev/fd"))
        return self.path.exists() and (descriptor or not self.path.is_file())


def json_file(path: Path, flag: str, keys: set[str]) -> OutputFile:
    """An earlier result is a JSON object with these `keys`."""

    def is_earlier(file: Path) -> bool:
        with file.open("rb") as stream:
            if b'"format_version"' not in stream.read(64):  # Spares reading a large data set.
                return False
        try:
            return keys <= json.loads(file.read_bytes()).keys()
        except (ValueError, AttributeError, RecursionError):
            return False

    return OutputFile(path, flag, is_earlier)


def page_file(path: Path, flag: str, subtitle: str) -> OutputFile:
    """An earlier result is one of our pages with this `subtitle`."""

    def is_earlier(file: Path) -> bool:
        with file.open("rb") as stream:
            head = stream.read(4096)
        return _PAGE_MARK in head and f", {subtitle}</title>".encode() in head

    return OutputFile(path, flag, is_earlier)


class OutputFolder:
    """A folder for results, which may hold the user's files too."""

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        """`inputs` are the files that are read. It is consumed only if a result would replace."""
        self.path, self._inputs = path, inputs
        refuse_unwritable(path, "--output")

    def refuse_replacing(self, names: Iterable[str]) -> None:
        """Raises InputError unless each name is free, or is an earlier result and no input."""
        listed = _listed(self.path)
        for name in names:
            path = self.path / name
            if blocking := next((p for p in path.parents if p.is_file()), None):
                raise InputError(f"{blocking} is a file. Choose another --output.")
            if not os.path.lexists(path):
                continue
            if path.resolve() in self._resolved_inputs:
                raise InputError(f"The result would replace {path}. Choose another --output.")
            if not _is_unchanged(path, listed.get(name, ())):
                raise InputError(
                    f"The result would replace {path}, which is no earlier result, or was edited "
                    "since. Choose another --output, or delete that file."
                )

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """Gives an empty folder to fill. If nothing is raised, its files then move into place."""
        with partial_in(self.path) as partial:
            partial.mkdir()
            yield partial
            names = _names_in(partial)
            try:
                self.refuse_replacing(names)
            except InputError as error:
                free = (self.path / f"results-{n}" for n in itertools.count(1))
                kept = partial.rename(next(path for path in free if not path.exists()))
                raise InputError(f"{error} The new results are in {kept}.") from None
            before = _listed(self.path)
            new = {name: [_digest(partial / name)] for name in names}
            # Both versions count as results while they move, in case the process is killed.
            self._list(before | {name: [*before.get(name, ()), *new[name]] for name in names})
            _move_files(partial, self.path)
            self._list(before | new)

    @functools.cached_property
    def _resolved_inputs(self) -> set[Path]:
        return {path.resolve() for path in self._inputs}

    def _list(self, digests: Mapping[str, list[str]]) -> None:
        _MANIFEST_FORMAT.write(self.path / MANIFEST, {"results": digests})


class OwnFolder:
    """A folder inside a workdir, all of whose files are snugfit's."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        with partial_in(self.path) as partial:
            partial.mkdir()
            yield partial
            _move_files(partial, self.path)


def is_result(path: Path) -> bool:
    """Whether a prediction or an evaluation wrote this file, and nobody has changed it since."""
    path = path.absolute()
    return any(
        is_partial(folder)
        or _is_unchanged(path, _listed(folder).get(path.relative_to(folder).as_posix(), ()))
        for folder in path.parents
    )


def _move_files(source: Path, folder: Path) -> None:
    """Moves every file below `source` to the same place below `folder`, the page last."""
    names = sorted(_names_in(source), key=lambda name: name == "index.html")
    for name in names:
        sync(source / name)
        make_folder((folder / name).parent)
    for name in names:
        (source / name).replace(folder / name)
    for parent in {(folder / name).parent for name in names}:
        sync(parent)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, or the folder itself where it is missing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK, effective_ids=True)


def refuse_unwritable(folder: Path, flag: str) -> None:
    if not is_writable(folder):
        raise InputError(f"{folder} is no folder that you may write to. Choose another {flag}.")


def _names_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _listed(folder: Path) -> dict[str, list[str]]:
    try:
        status = (folder / MANIFEST).stat()
    except OSError:
        return {}
    return _read_manifest(folder / MANIFEST, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=4)
def _read_manifest(path: Path, stamp: object) -> dict[str, list[str]]:
    return dict(_MANIFEST_FORMAT.read(path).get("results", {}))


def _is_unchanged(path: Path, digests: Iterable[str]) -> bool:
    return bool(digests) and path.is_file() and not path.is_symlink() and _digest(path) in digests


def _digest(path: Path) -> str:
    return file_digest(path)[:16]
