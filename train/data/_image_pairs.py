"""Pairs of images, side by side or in two folders. docs/data.md lists the layouts."""

import heapq
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from train.common._errors import InputError
from train.data._account import FIRST_EXAMPLES, Account
from train.data._fingerprint import Fingerprint
from train.data._folders import existing
from train.data._images import Pixels, examine_image, image_reader_bytes, load_image
from train.data._keys import ImagePairKeys
from train.data._pair_files import LAYOUTS, Files, pair_files
from train.data._problems import BadFileError, counted
from train.data._splits import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    Splits,
    held_out_count,
    roles,
)

_MOST_HELD_OUT = 100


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
    root, account = existing(source, LAYOUTS), Account()
    if not root.is_dir():
        raise InputError(f"{root} is a file, not a folder. {LAYOUTS}")
    found = pair_files(root, keys, account, paired=paired)
    splits: dict[str, list[_Checked]] = {split: [] for split in SPLITS}
    fingerprint, usual, odd = Fingerprint(), None, list[tuple[str, str]]()
    for split, role in roles(found, keys).items():
        examined = list(_examine(found[split], account))
        usual = usual or _usual_aspect([pair for pair, _ in examined])
        for pair, contents in examined:
            if paired and (cause := _mismatch(pair, keys.min_pair_aspect, usual)):
                if keys.check_pair_shapes:
                    account.bad(pair.files[0], None, cause)
                    continue
                odd.append((role, f"{pair.files[0]}: {cause}"))
            splits[role].append(pair)
            if role == TRAIN:
                fingerprint.add(*contents)
    if any(role != TEST for role, _ in odd):
        # So that a run which began on them unawares does not go on in silence.
        fingerprint.add("odd shapes")
    if odd:
        account.notes.append(
            f"check_pair_shapes is off, so {counted(len(odd), 'doubtful pair')} will be used, "
            f"such as {odd[0][1]}."
        )
    account.settle(account.notes, skip_bad=skip_bad)
    if not (every := [pair for pairs in splits.values() for pair in pairs]):
        problem = f"{root} holds no readable images. {LAYOUTS}"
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
            f"{other_height}; give both one shape, or set check_pair_shapes to false"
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
