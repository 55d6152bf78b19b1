"""Images with all their channels and bits, from image files, NumPy files or arrays."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from train.common._errors import InputError
from train.data._channels import Decoded, Raster, with_channels
from train.data._deep_images import CheckSize
from train.data._folders import file_names, open_file
from train.data._images import decode_image, decoding, from_pillow, is_image, size_check
from train.data._pixel_formats import ChannelAxis, PixelFormat, Profile
from train.data._problems import BadFileError, Problems

MAX_CHANNELS = 512

Sizes = Mapping[str, tuple[int, int]]
"""The height and the width of each image, by its name."""


def is_array_file(name: str) -> bool:
    return name.lower().endswith(".npy")


def find_rasters(folder: Path) -> list[Path]:
    """Every image and `.npy` file below `folder`, in order, without hidden files and folders."""
    return [folder / name for name in file_names(folder) if is_image(name) or is_array_file(name)]


def half_of(decoded: Decoded, side: int | None) -> Decoded:
    """The left (0) or the right (1) of a side-by-side pair, or else the whole."""
    if side is None:
        return decoded
    width = max(1, decoded.values.shape[1] // 2)
    return decoded._replace(
        values=decoded.values[:, -width:] if side else decoded.values[:, :width]
    )


def decode_raster(
    source: Any, name: str, axis: ChannelAxis, planned_bytes: int | None = None
) -> Decoded:
    """`source` is a path, a Pillow image or an array. A fault is a `BadFileError` with `name`."""
    check_size = size_check(planned_bytes)
    with decoding(name):
        if isinstance(source, Image.Image):
            if source.format != "MPO" and getattr(source, "n_frames", 1) > 1:
                raise ValueError("it has several pages or frames; give its file, or an array")
            decoded = from_pillow(source)
        elif not isinstance(source, str | os.PathLike):
            decoded = _from_array(np.asarray(source), axis, check_size)
            # An RGBA file is then the same whether it is named or has been loaded.
            if decoded.values.shape[2] == 4 and decoded.values.dtype in (np.uint8, np.uint16):
                decoded = decoded._replace(extra="alpha")
        else:
            with open_file(Path(source)) as file:
                if is_array_file(str(source)):
                    # Mapping reads the header alone, and never unpickles.
                    mapped = np.lib.format.open_memmap(source, mode="r")
                    decoded = _from_array(mapped, axis, check_size)
                else:
                    decoded = decode_image(file, check_size, plain=False)
        values = decoded.values
        if values.shape[2] > MAX_CHANNELS:
            raise ValueError(f"it has {values.shape[2]} channels, over the limit of {MAX_CHANNELS}")
        if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
            raise ValueError("it holds NaN or infinite values; fill them in")
    return decoded


def conformed(decoded: Decoded, name: str, pixels: PixelFormat) -> Raster:
    """The values with the channels of `pixels`, of an image that may have been replaced."""
    if cause := pixels.problem(Profile.of(decoded)):
        raise BadFileError(name, cause)
    return with_channels(decoded, pixels.channels or decoded.values.shape[2])


class SurveyedRaster(NamedTuple):
    name: str
    source: Any
    whole: Profile
    used: Profile
    """Of the part that is read: one half of a side-by-side pair, or else the whole."""


@dataclass(frozen=True)
class RasterSurvey:
    """The readable images among a model's inputs, in their order."""

    images: Sequence[SurveyedRaster]
    half: int | None
    notes: Sequence[str]
    pixels: PixelFormat

    def read(self, image: SurveyedRaster) -> Raster:
        axis, planned_bytes = self.pixels.channel_axis, image.whole.reader_bytes
        decoded = half_of(decode_raster(image.source, image.name, axis, planned_bytes), self.half)
        if decoded.values.shape[:2] != image.used[:2]:
            raise BadFileError(image.name, "it changed after it was checked; run the command again")
        return conformed(decoded, image.name, self.pixels)


def survey_rasters(
    sources: Sequence[Any],
    pixels: PixelFormat,
    choose_half: Callable[[Sizes], int | None],
    *,
    skip_bad: bool | None,
) -> RasterSurvey:
    """Decodes every input once, so that all the bad ones are named before any work starts.

    Args:
        sources: Paths, Pillow images or arrays.
        pixels: The format that they are read in.
        choose_half: Is given each one's height and width by its name. It returns 0 or 1 to read
            only their left or right halves, and None to read them whole.
        skip_bad: Whether bad inputs are left out with a note. None where they cannot be.

    Raises:
        InputError: Some input is bad, and is not skipped.
    """
    problems, notes, found = Problems("unreadable image"), list[str](), []
    for index, source in enumerate(sources):
        is_path = isinstance(source, str | os.PathLike)
        name = str(source) if is_path else f"inputs[{index}]"
        try:
            found.append((name, source, _profiles(source, name, pixels.channel_axis)))
        except InputError as error:
            problems.add(error, always_named=True)
    half = choose_half({name: parts[None][:2] for name, _, parts in found})
    images = []
    for name, source, parts in found:
        if cause := pixels.problem(parts[half]):
            problems.add(BadFileError(name, cause), always_named=True)
        else:
            images.append(SurveyedRaster(name, source, parts[None], parts[half]))
    if skip_bad is None:
        problems.refuse("Mend them, or leave them out.")
    problems.settle(notes, skip_bad=bool(skip_bad))
    notes += pixels.remarks([(image.name, image.used) for image in images])
    return RasterSurvey(images, half, notes, pixels)


def _profiles(source: Any, name: str, axis: ChannelAxis) -> dict[int | None, Profile]:
    decoded = decode_raster(source, name, axis)
    return {side: Profile.of(half_of(decoded, side)) for side in (None, 0, 1)}


def _from_array(array: np.ndarray, axis: ChannelAxis, check_size: CheckSize) -> Decoded:
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(
            f"an array of {array.dtype} with the shape {array.shape} is not an image; give numbers "
            "of (height, width) or (height, width, channels)"
        )
    if array.ndim == 3 and _has_channels_first(array.shape, axis):
        array = np.moveaxis(array, 0, 2)
    array = np.atleast_3d(array)
    check_size(array.shape[0], array.shape[1], array.shape[2] * array.itemsize)
    if array.dtype.kind == "b":
        return Decoded(np.asarray(array) * np.uint8(255))
    # A file's values are copied, since a mapping would fault if the file were replaced.
    copy = isinstance(array, np.memmap) or None
    return Decoded(np.array(array, array.dtype.newbyteorder("="), copy=copy))


def _has_channels_first(shape: tuple[int, ...], axis: ChannelAxis) -> bool:
    if axis != "auto":
        return axis == "first"
    first, middle, last = shape
    if last <= 4 or 2 * last <= min(first, middle):
        return False
    if first <= 4 or 2 * first <= min(middle, last):
        return True
    raise ValueError(
        f"its shape {shape} does not say which axis holds the channels; set channel_axis to first "
        "or last"
    )
