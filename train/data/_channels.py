"""An image with the channels that its file has, and how it is brought to those that are wanted."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Real
from PIL import Image

Raster = Real[np.ndarray, "height width channels"]
"""Pixels of any number of channels, with the type that they are stored in."""
Extra = Literal["alpha", "premultiplied", "unspecified"]
"""What a file calls a channel that follows its grey or its RGB."""

_BAND_VALUES = 2**15
_LUMA = np.array([0.299, 0.587, 0.114])
_WHITE = 65535


class Decoded(NamedTuple):
    values: Raster
    orientation: object = None
    """The EXIF tag, as long as the values have not been turned upright."""
    rescaled: bool = False
    """Whether the values are other than the file's own numbers."""
    extra: Extra | None = None


def row_bands(height: int, width: int, channels: int) -> Iterator[slice]:
    """Runs of rows that are so small that the copies made in converting one do not count."""
    step = max(1, _BAND_VALUES // (width * channels))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def can_convert(channels: int, extra: Extra | None, wanted: int) -> bool:
    return channels == wanted or {channels - bool(extra), wanted} <= {1, 3}


def with_channels(decoded: Decoded, wanted: int) -> Raster:
    """Lays transparency over white, and turns grey to RGB or RGB to grey, as far as is needed."""
    values = decoded.values
    if values.shape[2] == wanted:
        return values
    if decoded.extra == "unspecified":
        values = values[..., :-1]
    elif extra := decoded.extra:
        values = _by_bands(values, values.shape[2] - 1, lambda band: _over_white(band, extra))
    if values.shape[2] > wanted:
        return _by_bands(values, 1, _luma)
    return np.broadcast_to(values, (*values.shape[:2], wanted))


def _by_bands(values: Raster, channels: int, convert: Callable[[Raster], Raster]) -> Raster:
    result = np.empty((*values.shape[:2], channels), values.dtype)
    for rows in row_bands(*values.shape):
        result[rows] = convert(values[rows])
    return result


def _luma(rgb: Raster) -> Raster:
    grey = np.einsum("hwc,c->hw", rgb, _LUMA)[..., None]
    return grey if rgb.dtype.kind == "f" else np.rint(grey)


def _over_white(values: Raster, extra: Extra) -> Raster:
    if values.dtype == np.uint8:
        image = Image.fromarray(values).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        return np.asarray(image)[..., : values.shape[2] - 1]
    colour, alpha = values[..., :-1].astype(np.uint32), values[..., -1:]
    if extra == "premultiplied":
        return np.minimum(colour + (_WHITE - alpha), _WHITE)
    return _WHITE - ((_WHITE - colour) * alpha + _WHITE // 2) // _WHITE
