"""Images, text and pairs of them that are given in Python, read as their files would be."""

import os
import unicodedata
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from train import InputError
from train.data import read_image


def given_text(given: Any, name: str) -> str:
    """On one line and composed. `name` says where it is, such as `inputs[3]`."""
    if not isinstance(given, str):
        raise InputError(f"{name} holds {type(given).__name__}, not text. Give a str.")
    try:
        given.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} is not valid text. Check how it was decoded.") from None
    return unicodedata.normalize("NFC", " ".join(given.removeprefix("\ufeff").splitlines()))


def given_image(given: Any, name: str) -> np.ndarray:
    """A file, a Pillow image or an array, as RGB of 8 or 16 bits with transparency over white."""
    if isinstance(given, str | os.PathLike):
        return read_image(Path(given).expanduser())
    if isinstance(given, Image.Image):
        given = ImageOps.exif_transpose(given)
        given = given if given.mode[0] in "IF" else given.convert("RGBA")
    if not hasattr(given, "__array__") and not isinstance(given, Image.Image):
        raise InputError(f"{name} is {type(given).__name__}. Give an image's file or its array.")
    pixels = np.asarray(given)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise InputError(
            f"{name} has the shape {pixels.shape}. Give (height, width) or (height, width, "
            "channels), with 1, 3 or 4 channels last."
        )
    pixels = _levels(np.atleast_3d(pixels), name)
    if pixels.shape[2] == 4:
        white = np.iinfo(pixels.dtype).max
        opacity = pixels[..., 3:] / np.float32(white)
        pixels = np.rint(opacity * pixels[..., :3] + (1 - opacity) * white).astype(pixels.dtype)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def _levels(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    white = {"i": 255, "u": 255, "f": 1, "b": 1}.get(pixels.dtype.kind)
    if white is None or not 0 <= pixels.min() <= pixels.max() <= white:
        found = f" from {pixels.min()} to {pixels.max()}" if white else ""
        raise InputError(
            f"{name} holds {pixels.dtype}{found}. Give uint8, uint16, or floats from 0 to 1."
        )
    return np.rint(pixels * np.float32(255 / white)).astype(np.uint8)


class GivenPairs:
    """A split that is a list of pairs, or a tuple of two lists or arrays of one length."""

    def __init__(self, given: Any, split: str, form: str) -> None:
        """`form` says what a pair holds, such as `(source, target)`."""
        self.split, self._remedy = split, f"Give a list of {form}, or a tuple of two lists."
        is_two = isinstance(given, tuple) and len(given) == 2
        self._has_columns = is_two and not any(isinstance(one, tuple | str) for one in given)
        self._lists = [self._listed(one) for one in (given if self._has_columns else [given])]
        if (first := len(self._lists[0])) != (second := len(self._lists[-1])):
            raise InputError(
                f"The {split} data has lists of {first:,} and {second:,}. {self._remedy}"
            )

    def __len__(self) -> int:
        return len(self._lists[0])

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        found = [one[index] for one in self._lists]
        pair = found if self._has_columns else found[0]
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InputError(f"{self.name(index)} is not a pair. {self._remedy}")
        return pair[0], pair[1]

    def name(self, index: int) -> str:
        return f"{self.split}[{index}]"

    def _listed(self, given: Any) -> Any:
        if hasattr(given, "iloc"):  # A data frame's index is not the place of a row.
            return np.asarray(given)
        is_list = isinstance(given, Sized) and hasattr(given, "__getitem__")
        if not is_list or isinstance(given, str | bytes | Mapping):
            raise InputError(f"The {self.split} data is {type(given).__name__}. {self._remedy}")
        return given
