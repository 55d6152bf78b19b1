"""Finds the splits of a user's source, by names alone."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from models._translation.data._json_lines import JSON_SUFFIXES, JsonLines
from models._translation.data._languages import CODES, language, languages, other_languages
from models._translation.data._readers import AlignedFiles, Reader, TfdsSplit
from models._translation.data._settings import Settings
from models._translation.data._table import Table
from train import InputError
from train.data import open_tfds

_TRAIN = ("train", "training")
_VALIDATION = ("val", "valid", "validation", "dev", "test")
_TABLE_SUFFIXES = (".tsv", ".csv", ".tab", ".txt")
_NOT_DATA = re.compile(r"[._]|~\$|readme|licen[cs]e")
_NOT_LANGUAGES = {"tsv", "csv", "tab", "md", "py", "sh", "zip", "tar", "tgz", "xml", "val", "dev"}


class Splits(NamedTuple):
    train: Reader | None
    validation: Reader | None


def find_splits(source: str, settings: Settings) -> Splits:
    if source.startswith("tfds:"):
        return _tfds_splits(source, settings)
    path = Path(os.path.abspath(os.path.expanduser(source)))
    try:
        if path.is_dir():
            return _Folder(path.resolve(), settings).splits()
        if path.is_file():
            return _Folder(path.parent.resolve(), settings).file_splits(path.name)
        if path.exists():
            raise InputError(f"{path} cannot be read twice. Save its text to a file.")
        return _Folder(path.parent.resolve(), settings).prefix_splits(path.name)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


class _Folder:
    """A stem is a file's name in lower case, without `.gz`, and without its language."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings, self._wanted = path, settings, languages(settings)
        self._sides: dict[str, dict[str, list[Path]]] = {}
        self._tables: dict[str, list[Path]] = {}
        self._json: dict[str, list[Path]] = {}
        for file in sorted(path.iterdir()):
            name = _plain(file.name)
            if _NOT_DATA.match(name) or not os.path.isfile(file):
                continue
            stem, side = self._stem_and_language(name)
            if side:
                self._sides.setdefault(stem, {}).setdefault(side, []).append(file)
            if name.endswith(_TABLE_SUFFIXES):
                self._tables.setdefault(name, []).append(file)
            if name.endswith(JSON_SUFFIXES):
                self._json.setdefault(name, []).append(file)

    def splits(self) -> Splits:
        if any(map(self._is_whole, self._sides)):
            return self._choose(self._aligned_stems(), self._aligned)
        several = [side for sides in self._sides.values() if len(sides) > 1 for side in sides]
        if several and all(name.endswith(".txt") for name in self._tables):
            raise other_languages(self._path, several, self._settings)
        if self._tables:
            sure = [name for name in self._tables if not name.endswith(".txt")]
            return self._choose(sure or self._tables, self._table)
        if stems := self._aligned_stems():
            return self._choose(stems, self._aligned)
        if self._json:
            return self._choose(self._json, self._json_lines)
        raise InputError(
            f"{self._path} holds no parallel text. Give it line-aligned files such as train."
            f"{self._settings.source_lang} and train.{self._settings.target_lang}, or a "
            "tab-separated file such as train.tsv."
        )

    def file_splits(self, name: str) -> Splits:
        plain = _plain(name)
        stem, side = self._stem_and_language(plain)
        sides = self._sides.get(stem, {})
        if side in sides and (
            self._is_whole(stem) or not plain.endswith(".txt") or (stem and len(sides) > 1)
        ):
            if side not in self._wanted:
                raise other_languages(self._path / f"{stem}.*", sides, self._settings)
            sides[side] = [self._path / name]
            return self._with_validation(stem, self._aligned_stems(), self._aligned)
        is_json = plain.endswith(JSON_SUFFIXES)
        files, reader = (self._json, self._json_lines) if is_json else (self._tables, self._table)
        files[plain] = [self._path / name]
        alike = [other for other in files if Path(other).suffix == Path(plain).suffix]
        return self._with_validation(plain, alike, reader)

    def prefix_splits(self, prefix: str) -> Splits:
        start = prefix.lower().rstrip(".")
        stems = [stem for stem in self._sides if stem.startswith(f"{start}.")]
        if start not in self._sides and not stems:
            raise InputError(f"{self._path / prefix} does not exist. Check the path.")
        stem = start if start in self._sides else self._only(stems)
        return self._with_validation(stem, self._aligned_stems(), self._aligned)

    def _choose(self, stems: Collection[str], reader: Callable[[str], Reader]) -> Splits:
        train = [stem for stem in stems if _split(stem) in _TRAIN]
        train = train or [stem for stem in stems if not _split(stem)]
        stem = self._only(train) if train else None
        first = None if stem is None else reader(stem)
        return Splits(first, self._validation(stem or "", stems, reader))

    def _with_validation(
        self, stem: str, stems: Collection[str], reader: Callable[[str], Reader]
    ) -> Splits:
        """The files that the user named. Only a training split brings another along."""
        first = reader(stem)
        return Splits(
            first, self._validation(stem, stems, reader) if _split(stem) in _TRAIN else None
        )

    def _validation(
        self, train: str, stems: Collection[str], reader: Callable[[str], Reader]
    ) -> Reader | None:
        for name in _VALIDATION:
            if found := [stem for stem in stems if _split(stem) == name]:
                twin = re.sub("train(ing)?", name, train)
                return reader(twin if twin in found else self._only(found))
        return None

    def _aligned(self, stem: str) -> Reader:
        sides = self._sides[stem]
        if len(sides) == 1 and (missing := set(self._wanted) - sides.keys()):
            raise InputError(
                f"{next(iter(sides.values()))[0]} has no partner for {' or '.join(sorted(missing))}"
                ". Add that file, or set --config.source_lang and --config.target_lang."
            )
        if not self._is_whole(stem):
            raise other_languages(self._path / f"{stem}.*", sides, self._settings)
        source, target = (_one_file(sides[side]) for side in self._wanted)
        return AlignedFiles((source, target))

    def _table(self, name: str) -> Reader:
        return Table(_one_file(self._tables[name]), self._settings)

    def _json_lines(self, name: str) -> Reader:
        return JsonLines(_one_file(self._json[name]), self._settings)

    def _is_whole(self, stem: str) -> bool:
        return len(self._sides.get(stem, {}).keys() & self._wanted) == 2

    def _aligned_stems(self) -> list[str]:
        """Those with both languages, and splits that have lost one, so that it is reported."""
        whole = [stem for stem in self._sides if self._is_whole(stem)]
        lost = [
            stem
            for stem, sides in self._sides.items()
            if sides.keys() & self._wanted and _split(stem) not in {None, *map(_split, whole)}
        ]
        return whole + lost

    def _stem_and_language(self, name: str) -> tuple[str, str | None]:
        name = name.removesuffix(".txt")
        given = "|".join(map(re.escape, self._wanted))
        if parts := re.fullmatch(rf"(?:(.*?)[._])??({given}|[^._]+)", name):
            stem, side = parts[1] or "", language(parts[2])
            like_one = stem and re.fullmatch("[a-z]{2,3}", side) and side not in _NOT_LANGUAGES
            if side in self._wanted or side in CODES or (like_one and name[len(stem)] == "."):
                return stem, side
        return name, None

    def _only(self, stems: Sequence[str]) -> str:
        if len(stems) > 1:
            raise InputError(
                f"{self._path} has several candidates for one split: {', '.join(stems)}. Give the "
                "path of the training file, or move the others away."
            )
        return stems[0]


def _plain(name: str) -> str:
    return name.lower().removesuffix(".gz")


def _split(stem: str) -> str | None:
    words = re.findall("[a-z]+", stem)
    return next((name for name in (*_TRAIN, *_VALIDATION) if name in words), None)


def _one_file(files: Sequence[Path]) -> Path:
    """A file may lie beside the archive that it came from."""
    if others := [file for file in files[1:] if file.name != f"{files[0].name}.gz"]:
        raise InputError(f"{files[0]} and {others[0]} have the same role. Move one of them away.")
    return files[0]


def _tfds_splits(source: str, settings: Settings) -> Splits:
    data = open_tfds(source)
    features = data.info.features.items()
    keys = {language(key): key for key, feature in features if type(feature).__name__ == "Text"}
    if len(keys) < 2:
        raise InputError(f"{source} has no text feature for each language. Name a translation set.")
    source_key, target_key = (keys.get(side) for side in languages(settings))
    if not source_key or not target_key or source_key == target_key:
        raise other_languages(source, keys.values(), settings)
    files = sorted(Path(data.info.data_dir).resolve().iterdir())

    def first(names: Sequence[str]) -> Reader | None:
        for name in filter(data.__contains__, names):
            return TfdsSplit(f"{source} ({name})", files, data[name], (source_key, target_key))
        return None

    return Splits(first(_TRAIN), first(_VALIDATION))
