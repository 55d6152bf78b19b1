"""Labelled images and sounds, each decoded once before any work starts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from train.common._errors import InputError
from train.data._account import Account
from train.data._audio import is_sound, read_audio
from train.data._fingerprint import Fingerprint, file_digest
from train.data._images import Media, examine_image, image_reader_bytes, is_image, load_image
from train.data._items import Found, Wanted
from train.data._problems import BadFileError
from train.data._rows import RowFile
from train.data._splits import SPLITS, TEST, TRAIN

SAY_WHERE = "or say where the labels are with --config.label_pattern or --config.label_column"


class Entry(NamedTuple):
    """A file or record that has yet to be read."""

    name: str
    media: Media
    label: str | None
    split: str


def media_names(root: Path, names: Sequence[str], account: Account) -> tuple[list[str], bool]:
    """The images or the sounds, whichever are more, and whether it is the sounds."""
    images, sounds = list(filter(is_image, names)), list(filter(is_sound, names))
    audio = len(sounds) > len(images)
    for name in images if audio else sounds:
        cause = "it is an image among sounds" if audio else "it is a sound among images"
        account.leave_out(root / name, None, cause)
    return sounds if audio else images, audio


def read_entries(
    entries: Sequence[Entry], wanted: Wanted, account: Account, *, audio: bool
) -> Found:
    """Decodes each once. Images are decoded again on demand, and sounds' pictures are kept."""
    good, digests, fingerprint, numbers = [], bytearray(), Fingerprint(), dict[str, int]()
    sizes, test_sizes = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    colour, reader_bytes, pictures = False, 0, None
    content: bytes | np.ndarray
    for entry in entries:
        try:
            if entry.label is None:
                raise BadFileError(entry.media, f"no label in its name; rename it, {SAY_WHERE}")
            if audio:
                values, content, needed_bytes = _examine_sound(entry.media, wanted)
                pictures = pictures or RowFile.temporary(values.shape, np.float32)
                pictures.append(values)
            else:
                values, content = examine_image(entry.media)
                needed_bytes = image_reader_bytes([(len(values), values.shape[1])])
        except BadFileError as error:
            account.add(error, always_named=True)
            continue
        good.append(entry)
        digests += str(Fingerprint(content)).encode()
        reader_bytes = max(reader_bytes, needed_bytes)
        (test_sizes if entry.split == TEST else sizes)[len(values), values.shape[1]] += 1
        if not colour and (entry.split != TEST or not sizes or wanted.channels):
            colour = bool((values != values[..., :1]).any())
        if entry.split == TRAIN:
            fingerprint.add(content, entry.label)
    sizes = sizes or test_sizes
    height, width = max(sizes, key=sizes.__getitem__, default=(0, 0))
    if wanted.size is None and len(sizes) > 1:
        account.notes.append(
            f"The images have {len(sizes)} sizes. All are resized to the most common, {height} "
            f"high and {width} wide, which {sizes[height, width]} of {sizes.total()} have."
        )
    channels = 3 if colour else 1

    def read(index: int) -> tuple[str, np.ndarray]:
        if pictures:
            return good[index].name, pictures[index].copy()
        return good[index].name, load_image(good[index].media, reader_bytes)[..., :channels]

    labels = [numbers.setdefault(str(entry.label), len(numbers)) for entry in good]
    return Found(
        read,
        lambda index: bytes(digests[16 * index : 16 * (index + 1)]),
        np.array(labels, np.int32).reshape(-1, 1),
        list(numbers),
        np.array([SPLITS.index(entry.split) for entry in good], np.uint8),
        (height, width, channels),
        reader_bytes,
        fingerprint,
        audio,
    )


def _examine_sound(media: Media, wanted: Wanted) -> tuple[np.ndarray, bytes, int]:
    name, stored = (media, Path(media)) if isinstance(media, str) else (media.name, media.load())
    if (spectrogram := wanted.spectrogram) is None or isinstance(stored, np.ndarray):
        raise InputError(f"{name} is a sound, but this model takes images.")
    samples = read_audio(stored, spectrogram.sample_rate, name)
    content = file_digest(stored) if isinstance(stored, Path) else stored
    return spectrogram.draw(samples)[..., None], content, spectrogram.working_bytes(len(samples))
