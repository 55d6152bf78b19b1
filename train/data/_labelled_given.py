"""Images and sounds that are given in Python. They pass through the readers of files."""

import io
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from PIL import Image, ImageOps

from train.common._errors import InputError
from train.data._account import Account
from train.data._array_values import read_labelled, read_stack
from train.data._arrays import array_in_memory
from train.data._audio import is_sound
from train.data._entries import Entry, read_entries
from train.data._images import Embedded, Media
from train.data._items import Found, Wanted
from train.data._keys import LabelKeys
from train.data._splits import TRAIN, roles

_PNG_MODES = ("1", "L", "LA", "I", "I;16", "P", "RGB", "RGBA")
_MOST_SOUND_CHANNELS = 8


def given_splits(splits: Mapping[str, Any], keys: LabelKeys, account: Account) -> Found:
    """Each split is a pair of arrays, which are read as those of an `.npz` file would be."""
    parts = {}
    for split, pair in splits.items():
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(
                f"The {split} data is one {type(pair).__name__}. Give the pair (images, labels), "
                "two arrays of one length."
            )
        images, labels = (
            array_in_memory(f"the {split} {name} array", values)
            for name, values in zip(("image", "label"), pair, strict=True)
        )
        account.in_split(split, images)
        parts[split] = images, labels
    read = [(role, *parts[split]) for split, role in roles(parts, keys).items()]
    return read_labelled(read, keys, account)


def given_input(
    name: str, value: Any, keys: LabelKeys, wanted: Wanted, account: Account
) -> tuple[Found, bool]:
    """One input, read as a file that held it alone, and whether it is an array of pixels."""
    media: Media
    if isinstance(value, str | os.PathLike):
        name = os.fspath(value)
        media, audio = os.path.expanduser(name), is_sound(name)
        if Path(media).is_dir():
            raise InputError(f"{name} is a folder. List its files, or use the predict command.")
    elif isinstance(value, Image.Image):
        media, audio = Embedded(name, lambda: _png(value)), False
    elif sound := _sound(name, value, wanted, account):
        media, audio = Embedded(name, lambda: sound), True
    else:
        return read_stack(array_in_memory(name, [value]), keys, account), True
    return read_entries([Entry(name, media, "", TRAIN)], wanted, account, audio=audio), False


def _png(image: Image.Image) -> bytes:
    upright, file = ImageOps.exif_transpose(image), io.BytesIO()
    if upright.mode == "F":
        raise InputError("An image of 32-bit pixels has no known range. Give it as an array.")
    (upright if upright.mode in _PNG_MODES else upright.convert("RGBA")).save(file, "PNG")
    return file.getvalue()


def _sound(name: str, value: Any, wanted: Wanted, account: Account) -> bytes | None:
    """A WAV file, if `value` is samples with their rate in any order, or else bare samples."""
    rate: Any
    match value:
        case {"array": samples, "sampling_rate": rate}:
            pass
        case (numbers.Real() as rate, samples) | (samples, numbers.Real() as rate):
            pass
        case _ if wanted.audio and wanted.spectrogram and getattr(value, "ndim", None) == 1:
            samples, rate = value, wanted.spectrogram.sample_rate
            account.notes.append(
                f"{name} is taken to have {rate} samples a second. Give (samples, rate) if not."
            )
        case _:
            return None
    samples = np.asarray(samples)
    if samples.ndim == 2 and len(samples) <= _MOST_SOUND_CHANNELS:  # As torchaudio has them.
        samples = samples.T
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "iuf" or not 1 <= rate < 2**31:
        raise InputError(
            f"{name} is no sound: it has {samples.dtype} samples of the shape {samples.shape} at a "
            f"rate of {rate}. Give (samples, rate), as soundfile.read does."
        )
    if samples.dtype.kind != "f":
        samples = samples / 2 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    soundfile.write(file := io.BytesIO(), mono.astype("f"), round(rate), "FLOAT", format="WAV")
    return file.getvalue()
