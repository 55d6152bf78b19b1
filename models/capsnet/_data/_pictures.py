"""Encoded images, from files or records. Each is decoded once now, and again on demand."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from models.capsnet._data._found import Entry, Found, parts_of
from models.capsnet._data._items import Wanted
from train.data import image_reader_bytes, survey_files


def open_pictures(
    entries: Iterable[Entry],
    decode: Callable[[Entry], np.ndarray],
    wanted: Wanted,
    notes: list[str],
    *,
    skip_bad: bool,
) -> Found:
    def describe(entry: Entry) -> tuple[tuple[int, int], bool]:
        pixels = decode(entry)
        return (pixels.shape[0], pixels.shape[1]), bool((pixels != pixels[..., :1]).any())

    good, colour = [], False
    sizes: Counter[tuple[int, int]] = Counter()
    for entry, (size, coloured) in survey_files(
        entries, describe, "image", notes, skip_bad=skip_bad
    ):
        good.append(entry)
        sizes[size] += 1
        colour |= coloured
    height, width = max(sizes, key=sizes.__getitem__, default=(0, 0))
    if wanted.size is None and len(sizes) > 1:
        notes.append(
            f"The images have {len(sizes)} sizes. All are resized to the most common, {height} "
            f"high and {width} wide, which {sizes[height, width]} of {len(good)} have."
        )
    channels = 3 if colour else 1
    parts = parts_of(good, lambda index: (good[index].name, decode(good[index])[..., :channels]))
    return Found(*parts, (height, width, channels), image_reader_bytes(sizes))
