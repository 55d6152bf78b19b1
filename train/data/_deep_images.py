"""Images of more than 8 bits a channel, which Pillow cuts to 8, misreads or does not open."""

from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np

_WHITE = 65535
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_PREMULTIPLIED = 1
_TILE_PIXELS = 2**22
"""A tile is decoded whole. An image of any size may have tiles of up to 2,048 pixels a side."""


class Decoded(NamedTuple):
    pixels: np.ndarray
    """RGB, as it is stored, and so perhaps not upright."""
    orientation: object
    rescaled: bool = False
    """Whether the values are other than the file's own numbers."""


def read_deep_tiff(file: IO[bytes], check_size: Callable[[int, int], None]) -> Decoded | None:
    """Checks the header of any TIFF file. None means that Pillow reads it rightly."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        check_size(page.imagelength, page.imagewidth)
        if page.tilelength * page.tilewidth > 2 * page.imagelength * page.imagewidth + _TILE_PIXELS:
            raise ValueError("its tiles are far larger than the image; save it again")
        if page.imagedepth > 1 or any(not other.aspage().is_reduced for other in tiff.pages[1:]):
            pages = max(page.imagedepth, len(tiff.pages))
            raise ValueError(f"it has {pages} pages; save each page as an image of its own")
        bits = int(np.max(page.bitspersample))
        if bits > 16 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT:
            raise ValueError(
                f"its {bits}-bit pixels ({page.dtype}) have no known range; save it with 8 or 16 "
                "bits, unsigned"
            )
        grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
        if page.samplesperpixel > (2 if grey else 4):
            raise ValueError(f"it has {page.samplesperpixel} channels; save it as grey or RGB")
        if bits in (1, 2, 4, 8) or not (grey or page.photometric == _RGB):
            return None
        values = page.asarray(squeeze=False, maxworkers=1)  # Planes, depth, rows, columns, samples.
        values = np.moveaxis(values[:, 0], 0, -1).reshape(*values.shape[2:4], -1)
        if bits != 16:
            levels = np.rint(np.linspace(0, _WHITE, 2**bits)).astype(np.uint16)
            values = levels[values]
        if inverted := page.photometric == _WHITE_IS_ZERO:
            values[..., 0] = _WHITE - values[..., 0]
        alpha = page.extrasamples[0] if page.extrasamples else None
        if alpha == tifffile.EXTRASAMPLE.UNSPECIFIED:
            values = values[..., :-1]
        pixels = _over_white(values, premultiplied=alpha == _PREMULTIPLIED)
        return Decoded(pixels, page.tags.valueof("Orientation"), bits != 16 or inverted)


def read_deep_png(content: bytes) -> np.ndarray:
    import imagecodecs

    try:
        return _over_white(imagecodecs.png_decode(content))
    except imagecodecs.PngError as error:
        raise ValueError(f"truncated or damaged ({error})") from None


def deep_png(pixels: np.ndarray) -> bytes:
    import imagecodecs

    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def _over_white(values: np.ndarray, *, premultiplied: bool = False) -> np.ndarray:
    """Grey or RGB, with or without alpha, as RGB."""
    if values.shape[2] in (2, 4):
        for row in values:
            colour, alpha = row[:, :-1].astype(np.uint32), row[:, -1:]
            if premultiplied:
                row[:, :-1] = np.minimum(colour + (_WHITE - alpha), _WHITE)
            else:
                row[:, :-1] = _WHITE - ((_WHITE - colour) * alpha + _WHITE // 2) // _WHITE
        values = values[..., :-1]
    return np.broadcast_to(values, (*values.shape[:2], 3))
