"""Pairs of images, side by side or in two folders. docs/data.md lists the layouts."""

import heapq
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from train._errors import InputError
from train.data._account import FIRST_EXAMPLES, Account
from train.data._fingerprint import Fingerprint
from train.data._folders import composed, existing, file_names
from train.data._images import Pixels, examine_image, image_reader_bytes, is_image, load_image
from train.data._keys import ImagePairKeys
from train.data._problems import BadFileError, listing
from train.data._sources import Group, by_folder, grouped_files, unwrap
from train.data._splits import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    Splits,
    choose_splits,
    held_out_count,
    roles,
    split_folders,
    split_in,
)

_SIDES = (("a", "b"), ("input", "target"), ("inputs", "targets"))
_MOST_HELD_OUT = 100
_LAYOUTS = (
    "Use side-by-side images, or folders A and B, either of them optionally in train and val. "
    "--config.a_folder and --config.b_folder give the sides other names."
)

Files = tuple[str, ...]
"""One file, or the files of A and of B."""


class ImagePair(NamedTuple):
    name: str
    a: Pixels
    b: Pixels


class _Checked(NamedTuple):
    files: Files
    digest: str
    sizes: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class ImagePairs:
    """Each is read from disk when it is asked for."""

    _pairs: Sequence[_Checked]
    _halves: bool

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> ImagePair:
        files, _, sizes = self._pairs[index]
        images = [load_image(file, image_reader_bytes(sizes)) for file in files]
        if self._halves and len(files) == 1:
            images = list(halves(images[0]))
        return ImagePair(os.path.basename(files[0]), images[0], images[-1])

    def digest(self, index: int) -> str:
        return self._pairs[index].digest

    @property
    def aspects(self) -> tuple[float, ...]:
        """The least and the greatest width over height of the side-by-side files, if any."""
        found = {p.sizes[0][1] / p.sizes[0][0] for p in self._pairs if len(p.files) == 1}
        return (min(found), max(found)) if found and self._halves else ()


def halves(pixels: Pixels) -> tuple[Pixels, Pixels]:
    """A and B of a side-by-side pair."""
    half = max(1, pixels.shape[1] // 2)
    return pixels[:, :half], pixels[:, -half:]


def open_image_pairs(
    source: str, keys: ImagePairKeys, *, paired: bool = True, skip_bad: bool
) -> Splits[ImagePairs]:
    """Without `paired`, as for colourisation, each image is both sides of its pair."""
    root, account = existing(source, _LAYOUTS), Account()
    if not root.is_dir():
        raise InputError(f"{root} is a file, not a folder. {_LAYOUTS}")
    names = list(filter(is_image, file_names(root)))
    given = ((keys.a_folder or "a").lower(), (keys.b_folder or "b").lower())
    sides = [given] if keys.a_folder or keys.b_folder else _SIDES
    layout = _Layout(root, sides if paired else (), account)
    found = {}
    for split, groups in grouped_files(root, names, keys, is_image, layout.splits).items():
        if pairs := list(layout.pairs(groups, split)):
            found[split] = pairs
            account.in_split(split, *(root / base for base, _ in groups))
            account.know(*(file for files in pairs for file in files))
    account.leave_out_others(root, "it is in no split that is read", names)
    account.leave_out_others(root, "it is not an image")
    splits: dict[str, list[_Checked]] = {split: [] for split in SPLITS}
    fingerprint, usual = Fingerprint(), None
    for split, role in roles(found, keys).items():
        examined = list(_examine(found[split], account))
        usual = usual or _usual_aspect([pair for pair, _ in examined])
        for pair, contents in examined:
            if paired and (cause := _mismatch(pair, keys.min_pair_aspect, usual)):
                account.bad(pair.files[0], None, cause)
                continue
            splits[role].append(pair)
            if role == TRAIN:
                fingerprint.add(*contents)
    account.settle(account.notes, skip_bad=skip_bad)
    if not (every := [pair for pairs in splits.values() for pair in pairs]):
        problem = f"{root} holds no readable images. {_LAYOUTS}"
        raise InputError("\n".join([problem, *account.remarks()]))
    unsplit = None if splits[VALIDATION] else ImagePairs(splits[TRAIN], paired)
    train = splits[TRAIN]
    if count := held_out_count(
        keys, "validation_pairs", _MOST_HELD_OUT, len(train), found, account
    ):
        held = set(heapq.nsmallest(count, range(len(train)), key=lambda n: train[n].digest))
        fingerprint.add(np.array(sorted(held), np.int64))
        splits[TRAIN] = [pair for n, pair in enumerate(train) if n not in held]
        splits[VALIDATION] = [train[n] for n in sorted(held)]
    account.description.examples = {split: len(pairs) for split, pairs in splits.items() if pairs}
    shown = (splits[TRAIN] or every)[:FIRST_EXAMPLES]
    account.description.first_examples = [_shown(pair, root, paired) for pair in shown]
    return Splits(
        train=ImagePairs(splits[TRAIN], paired),
        validation=ImagePairs(splits[VALIDATION], paired),
        test=ImagePairs(splits[TEST], paired),
        unsplit=unsplit,
        fingerprint=str(fingerprint),
        reader_bytes=image_reader_bytes(size for pair in every for size in pair.sizes),
        notes=account.report(),
    )


@dataclass(frozen=True)
class _Layout:
    root: Path
    sides: Sequence[tuple[str, str]]
    """The names that the two sides' folders may have. Empty if images are not paired."""
    account: Account

    def splits(self, names: list[str]) -> dict[str, list[Group]]:
        """A split is a folder, a folder in each side's, or one for each side such as trainA."""
        base = unwrap(names, lambda base, folder: "" in by_folder(names, f"{base}{folder}/"))
        groups = by_folder(names, base)
        found: dict[str, list[Group]] = defaultdict(list)
        top_sides = self._both([folder for folder in groups if folder])
        for folder, files in groups.items():
            inner = by_folder(files, f"{base}{folder}/") if folder in top_sides else {}
            for split in split_folders([name for name in inner if name]):
                found[split].append((f"{base}{folder}/{split}/", inner[split]))
        stems = {folder: self._without_side(folder) for folder in groups if folder}
        for split in split_folders(list(dict.fromkeys(stems.values()))):
            found[split] += [(f"{base}{f}/", groups[f]) for f in stems if stems[f] == split]
        chosen = choose_splits(self.root / base, found, {}, self.account)
        # train_img beside train_label is one side, and must not be cut in half.
        parts = [f for f, stem in stems.items() if split_in(f) == TRAIN and stem == f]
        if self.sides and len(parts) > 1 and not chosen.get(TRAIN, ["?"])[0].isalpha():
            raise InputError(f"{self.root / base} has the folders {listing(parts)}. {_LAYOUTS}")
        splits = {split: [g for name in own for g in found[name]] for split, own in chosen.items()}
        return splits or ({TRAIN: [(base, names)]} if names else {})

    def pairs(self, groups: Sequence[Group], split: str) -> Iterator[Files]:
        if not self.sides:
            yield from ((str(self.root / name),) for _, names in groups for name in names)
            return
        sided: dict[str, list[Group]] = defaultdict(list)
        for base, names in groups:
            inner = by_folder(names, base)
            if side := self._side_of(base):
                sided[side].append((base, names))
            elif both := self._both(list(inner)):
                yield from self._match(*([(f"{base}{f}/", inner[f])] for f in both))
            elif names and "" not in inner and split != TEST:
                # These may well be the two sides under other names, and must not be cut in half.
                problem = f"{self.root / base} has images only in folders ({listing(inner)})"
                raise InputError(f"{problem}. {_LAYOUTS}")
            else:
                yield from ((str(self.root / name),) for name in inner.get("", ()))
        if both := self._both(list(sided)):
            yield from self._match(*(sided[side] for side in both))
        elif sided and split == TRAIN:
            base = next(iter(sided.values()))[0][0]
            raise InputError(f"{self.root / base} has no folder for the other side. {_LAYOUTS}")

    def _both(self, folders: Sequence[str]) -> tuple[str, ...]:
        own = {composed(folder).lower(): folder for folder in folders}
        return next(((own[a], own[b]) for a, b in self.sides if a in own and b in own), ())

    def _without_side(self, folder: str) -> str:
        for side in (side for sides in self.sides for side in sides):
            match = re.fullmatch(rf"(.+?)[-_]?{re.escape(side)}", folder.lower())
            if match and split_folders([match[1]]):
                return match[1]
        return folder

    def _side_of(self, base: str) -> str | None:
        """The side that a folder belongs to, as trainA, A and A/train do."""
        folder = self.root / base
        for side in (side for sides in self.sides for side in sides):
            if (
                folder.name.lower().endswith(side)
                and self._without_side(folder.name) != folder.name
            ):
                return side if base else None
        for place in [folder, folder.parent][: base.count("/")]:
            if place.name in self._both(os.listdir(place.parent)):
                return composed(place.name).lower()
        return None

    def _match(self, *sides: Sequence[Group]) -> Iterator[Files]:
        a, b = (self._by_stem(groups) for groups in sides)
        if not a.keys() & b.keys():
            raise InputError(
                f"None of the {len(a)} images in {self.root / sides[0][0][0]} has the name of one "
                f"of the {len(b)} in {self.root / sides[1][0][0]}. Give both sides of a pair one "
                "name; the suffix may differ."
            )
        for orphan in sorted((a | b)[stem] for stem in a.keys() ^ b.keys()):
            self.account.leave_out(orphan, None, "it has no partner")
        return ((file, b[stem]) for stem, file in a.items() if stem in b)

    def _by_stem(self, groups: Sequence[Group]) -> dict[str, str]:
        found: dict[str, str] = {}
        for base, names in groups:
            for name in names:
                stem = composed(os.path.splitext(name.removeprefix(base))[0]).lower()
                if (other := found.setdefault(stem, file := str(self.root / name))) != file:
                    raise InputError(f"{other} and {file} share a name. Rename or remove one.")
        return found


def _examine(pairs: Sequence[Files], account: Account) -> Iterator[tuple[_Checked, list[bytes]]]:
    for files in pairs:
        sizes, contents = [], []
        for file in files:
            try:
                pixels, content = examine_image(file)
                sizes.append((len(pixels), pixels.shape[1]))
                contents.append(bytes(content))
            except BadFileError as error:
                account.add(error, always_named=True)
        if len(sizes) == len(files):
            yield _Checked(files, str(Fingerprint(*contents)), tuple(sizes)), contents


def _usual_aspect(pairs: Sequence[_Checked]) -> float:
    """The ratio of width to height that most side-by-side images have, or 0 if there is none."""
    aspects = Counter(round(p.sizes[0][1] / p.sizes[0][0], 2) for p in pairs if len(p.files) == 1)
    return next((aspect for aspect, count in aspects.items() if 2 * count > aspects.total()), 0)


def _mismatch(pair: _Checked, least: float, usual: float) -> str | None:
    (height, width), (other_height, other_width) = pair.sizes[0], pair.sizes[-1]
    if len(pair.files) == 2:
        # Sides of one shape may differ in scale, and by the pixel that scaling rounds.
        slack = max(height, width, other_height, other_width) * (height != other_height)
        if abs(height * other_width - other_height * width) <= max(slack, height):
            return None
        return (
            f"it is {width}x{height}, but its partner {pair.files[1]} is {other_width}x"
            f"{other_height}; give both one shape"
        )
    if width < least * height or (least > 1 and abs(2 * width / height - usual) < 0.02):
        return (
            f"at {width}x{height} it is one picture rather than two side by side; if it is a pair, "
            f"set min_pair_aspect to {min(1, int(10 * width / height) / 10):g}"
        )
    return None


def _shown(pair: _Checked, root: Path, paired: bool) -> str:
    sides = [
        f"{os.path.relpath(file, root)} ({width}x{height})"
        for file, (height, width) in zip(pair.files, pair.sizes, strict=True)
    ]
    if len(sides) == 2:
        return f"A is {sides[0]} and B is {sides[1]}"
    return f"A and B are the left and the right half of {sides[0]}" if paired else sides[0]
