"""Which files of a folder hold parallel text, and the split of each."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from train.common._errors import InputError
from train.data._account import Account
from train.data._folders import file_names
from train.data._keys import SentenceKeys, refuse_unused
from train.data._languages import CODES, ROLES, language, languages, other_languages
from train.data._sources import LEVELS
from train.data._splits import SPLITS, TEST, TRAIN, choose_splits, named_paths, split_in
from train.data._tables import JSON_SUFFIXES, TABLE_SUFFIXES
from train.data._text import opening, other_format, suffix_of

_NOT_DATA = re.compile(r"_|readme|licen[cs]e|dataset_(infos?|dict)\.json|state\.json")
_NOT_LANGUAGES = {"md", "py", "sh", "log", "yml", "ids", "bak", "idx", "bin", "val", "dev", "tst"}
_KINDS = ((".tsv", ".csv", ".tab"), (".txt",), JSON_SUFFIXES, (".parquet",))
"""Of the tables in one folder, those of the earliest kind are read."""

_ROLES = "source", "target"
_PLAIN_WORDS = {"train", "training", "val", "valid", "validation", "dev", "test"}

Part = tuple[Path, ...]
"""A table, or the source's and the target's line-aligned files."""


def sentence_files(source: Path, keys: SentenceKeys, account: Account) -> dict[str, list[Part]]:
    """`source` is a folder, a file, or what the names of line-aligned files begin with."""
    if source.is_dir():
        folder = _Folder(source, keys, file_names(source, LEVELS))
    elif not source.exists() and not source.parent.is_dir():
        raise InputError(f"{source} does not exist. Check the path.")
    else:
        folder = _Folder(source.parent, keys, file_names(source.parent, 0))
    named = {
        split: folder.parts_among(paths) for split, paths in named_paths(keys, folder.root).items()
    }
    if source.is_dir():
        names = folder.candidates(named.get(TRAIN, ()))
    else:
        refuse_unused(keys, ["train_files"], f"--data names the training file, {source}")
        own = named[TRAIN] = folder.parts_at(source)
        # Only a training split brings others along.
        names = folder.candidates(own) if split_in(own[0]) == TRAIN else []
    if keys.plain_split_names:
        plain = [name for name in names if _is_plain(name)]
        if {TRAIN, None}.isdisjoint(map(split_in, plain)) and len(names) == len(plain) + 1:
            named.setdefault(TRAIN, [name for name in names if name not in plain])
        names = plain
    for (split, some), (other_split, others) in itertools.combinations(named.items(), 2):
        if shared := sorted({*some} & {*others}):
            raise InputError(
                f"{shared[0]} would be both the {split} and the {other_split} split. Give each "
                "files of its own."
            )
    chosen = choose_splits(folder.root, names, named, account)
    if not chosen:
        other = next((f"{n}: {cause}. " for n in folder.names if (cause := other_format(n))), "")
        raise InputError(
            f"{source} holds no parallel text. {other}Give line-aligned files such as train."
            f"{keys.source_lang} and train.{keys.target_lang}, or a table such as train.tsv."
        )
    return {split: list(map(folder.part, chosen[split])) for split in SPLITS if split in chosen}


class _Folder:
    """A part is named by its table, or by the stem of its files: their name less the language."""

    def __init__(self, root: Path, keys: SentenceKeys, names: Sequence[str]) -> None:
        self.root, self.names, self._keys, self._wanted = root, names, keys, languages(keys)
        self._usable = {*self._wanted, *_ROLES}
        self._sides: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        self._tables: dict[str, list[Path]] = defaultdict(list)
        for name in names:
            if not _NOT_DATA.match(os.path.basename(name).lower()) and (root / name).is_file():
                self._add(name)

    def candidates(self, train: Sequence[str]) -> list[str]:
        """The shallowest parts of one kind: that of `train`, or else the likeliest."""
        whole = [stem for stem in self._sides if self._is_whole(stem)]
        # A split that has lost one of its files counts too, so that this is reported. A test
        # split is often published without its target.
        lost = [
            stem
            for stem, sides in self._sides.items()
            if sides.keys() & self._usable
            and split_in(stem) not in {None, TEST, *map(split_in, whole)}
        ]
        kinds = [[name for name in self._tables if name.endswith(kind)] for kind in _KINDS]
        if train:
            alike = next((kind for kind in kinds if train[0] in kind), whole + lost)
            return [name for name in alike if name.count("/") == train[0].count("/")]
        # Beside other tables, a text file with no tab and no split in its name is a note.
        texts = [name for name in kinds[1] if self._stem_and_side(name)[0] not in whole]
        kinds[1] = [name for name in texts if split_in(name) or self._has_tab(name)]
        # vocab.src and vocab.tgt may well lie beside train.tsv.
        sure = any(split_in(s) or self._sides[s].keys() >= {*self._wanted} for s in whole)
        kinds.insert(0 if sure else 2, whole + lost if whole else [])
        kinds.append(texts)
        for level in range(LEVELS + 1):
            here = [[name for name in kind if name.count("/") == level] for kind in kinds]
            groups = (sides for stem, sides in self._sides.items() if stem.count("/") == level)
            several = [side for sides in groups if len(sides) > 1 for side in sides]
            if several and not whole and all(n.endswith(".txt") for kind in here for n in kind):
                raise other_languages(self.root, several, self._keys)
            if names := next(filter(None, here), [s for s in lost if s.count("/") == level]):
                return names
        return []

    def parts_among(self, paths: Sequence[Path]) -> list[str]:
        """Those that a key names. Its pattern may also match the files of further languages."""
        sides = [self._stem_and_side(path.name)[1] for path in paths]
        usable = [p for p, side in zip(paths, sides, strict=True) if side in self._usable]
        if usable:
            paths = [p for p, side in zip(paths, sides, strict=True) if p in usable or not side]
        if not (parts := [part for path in paths for part in self.parts_at(path)]):
            raise InputError(f"{paths[0]} holds no parallel text. Name other files for its split.")
        return list(dict.fromkeys(parts))

    def parts_at(self, path: Path) -> list[str]:
        """The parts that the user means by a folder, a file or the start of some names."""
        name = Path(os.path.relpath(path, self.root)).as_posix()
        if path.is_dir():
            inner = _Folder(self.root, self._keys, [f"{name}/{n}" for n in file_names(path, 0)])
            self._sides |= inner._sides
            self._tables |= inner._tables
            return [n for n in inner._sides if inner._is_whole(n)] or list(inner._tables)
        if name not in self.names and path.parent.is_dir():  # It lies elsewhere.
            for other in file_names(path.parent, 0):
                if (other := os.path.join(os.path.dirname(name), other)) not in self.names:
                    self._add(other)
        if not path.exists():
            start = name.lower().rstrip(".")
            stems = [start] * (start in self._sides) or [
                stem for stem in self._sides if stem.startswith(f"{start}.")
            ]
            if len(stems) != 1:
                problem = f"could be {' or '.join(stems)}" if stems else "does not exist"
                raise InputError(f"{path} {problem}. Give the path of the training file.")
            return stems
        stem, side = self._stem_and_side(name)
        sides = self._sides.get(stem, {})
        if suffix_of(name) == ".txt":
            aligned = self._is_whole(stem) or bool(stem and len(sides) > 1)
        else:  # Alone, pairs.dat is a table, and not the text in a language dat.
            aligned = len(sides) > 1 or side in self._usable or side in CODES
        if side and aligned:
            if side not in self._usable:
                raise other_languages(self.root / f"{stem}.*", sides, self._keys)
            self._sides[stem][side] = [path]
            return [stem]
        self._tables[_lowered(name)] = [path]
        return [_lowered(name)]

    def part(self, name: str) -> Part:
        if name in self._tables:
            return (_one_file(self._tables[name]),)
        sides = self._sides[name]
        for pair in (self._wanted, _ROLES):
            if len(sides.keys() & set(pair)) == 2:
                return tuple(_one_file(sides[side]) for side in pair)
            if len(sides) == 1 and len(missing := set(pair) - sides.keys()) == 1:
                raise InputError(
                    f"{next(iter(sides.values()))[0]} has no partner for {missing.pop()}. Add that "
                    "file, or set --config.source_lang and --config.target_lang."
                )
        raise other_languages(self.root / f"{name}.*", sides, self._keys)

    def _add(self, name: str) -> None:
        stem, side = self._stem_and_side(name)
        path = Path(os.path.normpath(self.root / name))
        if side and path not in self._sides[stem][side]:
            self._sides[stem][side].append(path)
        if suffix_of(name) in TABLE_SUFFIXES and path not in self._tables[_lowered(name)]:
            self._tables[_lowered(name)].append(path)

    def _has_tab(self, name: str) -> bool:
        try:
            return "\t" in opening(self._tables[name][0])
        except InputError:  # It may be the data, and reading it will say what is wrong.
            return True

    def _is_whole(self, stem: str) -> bool:
        sides = self._sides.get(stem, {}).keys()
        return len(sides & set(self._wanted)) == 2 or sides >= set(_ROLES)

    def _stem_and_side(self, name: str) -> tuple[str, str | None]:
        folder, slash, plain = _lowered(name).removesuffix(".txt").rpartition("/")
        if other_format(name) or suffix_of(name) in set(TABLE_SUFFIXES) - {".txt"}:
            return plain, None
        given = "|".join(map(re.escape, self._wanted))
        if parts := re.fullmatch(rf"(?:(.*?)[._])??({given}|[^._]+)", plain):
            stem, side = parts[1] or "", ROLES.get(parts[2]) or language(parts[2])
            like_one = stem and re.fullmatch("[a-z]{2,3}", side) and side not in _NOT_LANGUAGES
            known = side in self._usable or side in CODES
            if known or (like_one and plain[len(stem)] == "." and not split_in(side)):
                return folder + slash + re.sub("-(src|ref)$", "", stem), side  # As WMT has.
        # OpenNMT has src-train.txt, and others have en.train or train-en.txt.
        first, last = re.split("[-._]", plain, maxsplit=1), plain.rsplit("-", 1)[::-1]
        for word, *rest in (first, last):
            side = ROLES.get(word) or language(word)
            lone = rest and not CODES.keys() & set(re.split("[-._]", rest[0]))
            if lone and split_in(rest[0]) and side in self._usable:
                return folder + slash + rest[0], side
        return plain, None


def _is_plain(name: str) -> bool:
    """Whether a part names no split, or names it by a word of its own."""
    words = (word for word in re.findall("[a-z]+", name) if word in _PLAIN_WORDS)
    return split_in(next(words, "")) == split_in(name)


def _lowered(name: str) -> str:
    return name.lower().removesuffix(".gz")


def _one_file(files: Sequence[Path]) -> Path:
    """A file may lie beside the archive that it came from."""
    if others := [file for file in files[1:] if file.name != f"{files[0].name}.gz"]:
        raise InputError(f"{files[0]} and {others[0]} have the same role. Move one of them away.")
    return files[0]
