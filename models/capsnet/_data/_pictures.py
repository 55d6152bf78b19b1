"""Encoded images, from files or records. Each is decoded once now, and again on demand."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from models.capsnet._data._found import Entry, Found, parts_of
from models.capsnet._data._items import Wanted
from train.data import Fingerprint, image_reader_bytes, read_image, survey_files


def open_pictures(
    entries: Iterable[Entry],
    locate: Callable[[Entry], tuple[Path | bytes, str | None]],
    wanted: Wanted,
    notes: list[str],
    *,
    skip_bad: bool,
) -> Found:
    """`locate` gives the arguments of `read_image`."""
    fingerprint = Fingerprint()

    def describe(entry: Entry) -> tuple[tuple[int, int], bool]:
        encoded, name = locate(entry)
        pixels = read_image(encoded, name)
        if not entry.validation:
            fingerprint.add(encoded, str(entry.label))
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

    def read(index: int) -> tuple[str, np.ndarray]:
        return good[index].name, read_image(*locate(good[index]))[..., :channels]

    shape = (height, width, channels)
    parts = parts_of(good, read, lambda index: locate(good[index])[0])
    return Found(*parts, shape, image_reader_bytes(sizes), str(fingerprint))
