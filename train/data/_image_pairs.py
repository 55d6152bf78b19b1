"""Pairs of images, side by side or in two folders. docs/data.md lists the layouts."""

import heapq
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from train.common._errors import InputError
from train.data._account import FIRST_EXAMPLES, Account
from train.data._channels import Decoded, Raster
from train.data._fingerprint import Fingerprint
from train.data._folders import existing
from train.data._given_pairs import GivenImage, given_pairs
from train.data._images import content_of
from train.data._keys import ImagePairKeys, refuse_unused
from train.data._pair_files import LAYOUTS, pair_files
from train.data._pixel_formats import PixelFormat, Profile
from train.data._problems import BadFileError, counted
from train.data._rasters import conformed, decode_raster, half_of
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
_RGB = PixelFormat("input", 3, "any", "depth"), PixelFormat("target", 3, "any", "depth")

Formats = tuple[PixelFormat, PixelFormat]
"""Of A and of B."""
_Entry = str | GivenImage


class ImagePair(NamedTuple):
    """A pair's name and its two sides, each of (height, width, channels) as it is stored."""

    name: str
    a: Raster
    b: Raster


class _Checked(NamedTuple):
    files: tuple[_Entry, ...]
    contents: tuple[bytes, ...]
    """What stands for each file in a `Fingerprint`."""
    whole: tuple[Profile, ...]
    """Of each file."""
    sides: tuple[Profile, ...]
    """Of A and of B."""

    @property
    def digest(self) -> str:
        return str(Fingerprint(*self.contents))

    @property
    def sizes(self) -> list[tuple[int, int]]:
        return [(file.height, file.width) for file in self.whole]

    @property
    def reader_bytes(self) -> int:
        held_bytes = sum(file.size_bytes for file in self.whole[:-1])
        return held_bytes + max(file.reader_bytes for file in self.whole)


@dataclass(frozen=True)
class ImagePairs:
    """Each is read from disk when it is asked for."""

    _pairs: Sequence[_Checked]
    _paired: bool
    formats: Formats

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> ImagePair:
        files, _, whole, _ = self._pairs[index]
        planned_bytes = max(file.reader_bytes for file in whole)
        images = [_decode(*each, planned_bytes) for each in zip(files, self.formats, strict=False)]
        names = str(files[0]), str(files[-1])
        sides = zip(_sides(images, self._paired), names, self.formats, strict=True)
        return ImagePair(os.path.basename(names[0]), *(conformed(*side) for side in sides))

    def digest(self, index: int) -> str:
        return self._pairs[index].digest

    @property
    def sizes(self) -> set[tuple[int, int]]:
        """The heights and widths that side A has."""
        return {(pair.sides[0].height, pair.sides[0].width) for pair in self._pairs}

    @property
    def aspects(self) -> tuple[float, ...]:
        """The least and the greatest width over height of the side-by-side files, if any."""
        found = {p.sizes[0][1] / p.sizes[0][0] for p in self._pairs if len(p.files) == 1}
        return (min(found), max(found)) if found and self._paired else ()


def open_image_pairs(
    source: str | Mapping[str, Any],
    keys: ImagePairKeys,
    *,
    paired: bool = True,
    formats: Formats = _RGB,
    same_size: bool = False,
    skip_bad: bool,
) -> Splits[ImagePairs]:
    """Opens and checks pairs of images.

    Args:
        source: A folder, or the splits that `Task.given_data` receives, each as `(A, B)`.
        keys: A config that inherits `ImagePairKeys`.
        paired: Without it, as for colourisation, each image is both sides of its pair.
        formats: How A and B are read. What they leave open is taken from the training split, and
            each split has the outcome as its `formats`.
        same_size: Whether a pair is bad if its sides differ in scale.
        skip_bad: Whether bad pairs are left out with a note.

    Returns:
        The splits, whose examples are `ImagePair`s.

    Raises:
        InputError: There are no pairs, or bad ones that are not skipped.
    """
    root, account = None, Account()
    found: Mapping[str, Sequence[tuple[_Entry, ...]]]
    if isinstance(source, Mapping):
        unused = ("a_folder", "b_folder", "train_files", "validation_files", "test_files")
        refuse_unused(keys, unused, "the data is given in Python")
        found = {split: given_pairs(split, data, paired=paired) for split, data in source.items()}
    elif (root := existing(source, LAYOUTS)).is_dir():
        found = pair_files(root, keys, account, paired=paired)
    else:
        raise InputError(f"{root} is a file, not a folder. {LAYOUTS}")
    splits: dict[str, list[_Checked]] = {split: [] for split in SPLITS}
    usual, odd = None, list[tuple[str, str]]()
    for split, role in roles(found, keys).items():
        examined = list(_examine(found[split], formats, paired, account))
        usual = usual or _usual_aspect(examined)
        for pair in examined:
            if same_size and pair.sizes[0] != pair.sizes[-1]:
                account.bad(pair.files[0], None, f"{_both_sizes(pair)}; crops need one size")
                continue
            if paired and (cause := _mismatch(pair, keys.min_pair_aspect, usual)):
                if keys.check_pair_shapes:
                    account.bad(pair.files[0], None, cause)
                    continue
                odd.append((role, f"{pair.files[0]}: {cause}"))
            splits[role].append(pair)
    formats = _settle(formats, splits, paired, account)
    fingerprint = Fingerprint(*(content for pair in splits[TRAIN] for content in pair.contents))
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
        problem = f"{root} holds no readable images. {LAYOUTS}" if root else "The data is empty."
        raise InputError("\n".join([problem, *account.remarks()]))
    unsplit = None if splits[VALIDATION] else ImagePairs(splits[TRAIN], paired, formats)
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
        train=ImagePairs(splits[TRAIN], paired, formats),
        validation=ImagePairs(splits[VALIDATION], paired, formats),
        test=ImagePairs(splits[TEST], paired, formats),
        unsplit=unsplit,
        fingerprint=str(fingerprint),
        reader_bytes=max(pair.reader_bytes for pair in every),
        notes=account.report(),
    )


def _sides(images: Sequence[Decoded], paired: bool) -> tuple[Decoded, Decoded]:
    if paired and len(images) == 1:
        return half_of(images[0], 0), half_of(images[0], 1)
    return images[0], images[-1]


def _decode(file: _Entry, pixels: PixelFormat, planned_bytes: int | None = None) -> Decoded:
    source = file if isinstance(file, str) else file.fetch()
    return decode_raster(source, str(file), pixels.channel_axis, planned_bytes)


def _examine(
    pairs: Sequence[tuple[_Entry, ...]], formats: Formats, paired: bool, account: Account
) -> Iterator[_Checked]:
    def examined(file: _Entry, pixels: PixelFormat, halved: bool) -> tuple[bytes, list[Profile]]:
        image = _decode(file, pixels)
        parts = [image, *_sides([image], paired=True)] if halved else [image]
        if isinstance(file, str):
            content = content_of(Path(file), rescaled=image.rescaled)
        else:
            content = str(Fingerprint(image.values)).encode()
        # Most images of a set have one profile, which is then held once.
        return content, [known.setdefault(each, each) for each in map(Profile.of, parts)]

    known: dict[Profile, Profile] = {}
    for files in pairs:
        found = []
        for file, pixels in zip(files, formats, strict=False):
            try:
                found.append(examined(file, pixels, paired and len(files) == 1))
            except BadFileError as error:
                account.add(error, always_named=True)
        if len(found) == len(files):
            whole = tuple(profiles[0] for _, profiles in found)
            sides = tuple(found[0][1][1:]) or (whole[0], whole[-1])
            yield _Checked(files, tuple(content for content, _ in found), whole, sides)


def _settle(
    formats: Formats, splits: dict[str, list[_Checked]], paired: bool, account: Account
) -> Formats:
    """Completes the formats, and takes the pairs that do not suit them out of `splits`."""
    deciding = next((pairs for pairs in splits.values() if pairs), [])
    a, b = (pixels.settled([p.sides[n] for p in deciding]) for n, pixels in enumerate(formats))
    for side, pixels in [(0, a), (-1, b)] if paired else [(0, a)]:
        for split, pairs in splits.items():
            splits[split] = []
            for pair in pairs:
                if cause := pixels.problem(pair.sides[side]):
                    account.add(BadFileError(pair.files[side], cause), always_named=True)
                else:
                    splits[split].append(pair)
        images = [(str(p.files[side]), p.sides[side]) for pairs in splits.values() for p in pairs]
        account.notes += pixels.remarks(images)
        account.description.columns[pixels.side] = f"{'AB'[side]}, with {pixels}"
    return a, b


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
        return f"{_both_sizes(pair)}; give both one shape, or set check_pair_shapes to false"
    if width < least * height or (least > 1 and abs(2 * width / height - usual) < 0.02):
        return (
            f"at {width}x{height} it is one picture rather than two side by side; if it is a pair, "
            f"set min_pair_aspect to {min(1, int(10 * width / height) / 10):g}"
        )
    return None


def _both_sizes(pair: _Checked) -> str:
    first, second = (f"{width}x{height}" for height, width in pair.sizes)
    return f"it is {first}, but its partner {pair.files[1]} is {second}"


def _shown(pair: _Checked, root: Path | None, paired: bool) -> str:
    sides = [
        f"{os.path.relpath(str(file), root) if root else file} ({width}x{height})"
        for file, (height, width) in zip(pair.files, pair.sizes, strict=True)
    ]
    if len(sides) == 2:
        return f"A is {sides[0]} and B is {sides[1]}"
    return f"A and B are the left and the right half of {sides[0]}" if paired else sides[0]
