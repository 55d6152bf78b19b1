"""Images that Pillow cuts to 8 bits, misreads or does not open: deep ones, and stacks."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from train.data._channels import Decoded, Extra, Raster

CheckSize = Callable[[int, int, int], None]
"""Is given the height, the width and the bytes of one pixel, before anything is decoded."""

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_EXTRAS: tuple[Extra, ...] = ("unspecified", "premultiplied", "alpha")
_TILE_PIXELS = 2**22
"""A tile is decoded whole. An image of any size may have tiles of up to 2,048 pixels a side."""


def read_deep_tiff(file: IO[bytes], check_size: CheckSize, *, plain: bool) -> Decoded | None:
    """Checks the header of any TIFF file. None means that Pillow reads it rightly.

    Each page of a stack adds its channels. With `plain`, only one unsigned picture is taken.
    """
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        first = tiff.pages.first
        others = (page.aspage() for page in tiff.pages[1:])
        pages = [first, *(page for page in others if not page.is_reduced)]
        planes, samples = sum(page.imagedepth for page in pages), first.samplesperpixel
        bits, grey = int(np.max(first.bitspersample)), first.photometric < _RGB
        unsigned = bits <= 16 and first.sampleformat == tifffile.SAMPLEFORMAT.UINT
        _check_pages(pages, (tiff.imagej_metadata or {}).get("images", 0))
        if plain:
            _check_plain(first, planes, bits, unsigned=unsigned, grey=grey)
        pixel_bytes = planes * samples * np.dtype(first.dtype).itemsize
        check_size(first.imagelength, first.imagewidth, pixel_bytes)

        picture = unsigned and planes == 1 and samples <= (2 if grey else 4)
        extra: Extra | None = None
        if picture and samples in (2, 4):
            extra = _EXTRAS[first.extrasamples[0]] if first.extrasamples else "alpha"
        shallow = bits in (1, 2, 4, 8) and extra != "unspecified"
        if picture and (shallow or first.photometric > _RGB):
            return None
        values = _stacked(pages, planes * samples)
        if scaled := unsigned and bits not in (8, 16):
            depth = np.uint8 if bits < 8 and not picture else np.uint16
            levels = np.rint(np.linspace(0, np.iinfo(depth).max, 2**bits)).astype(depth)
            values = levels[values.view(np.uint8) if bits == 1 else values]
        if inverted := picture and first.photometric == _WHITE_IS_ZERO:
            np.invert(values[..., 0], out=values[..., 0])
        return Decoded(values, first.tags.valueof("Orientation"), scaled or inverted, extra)


def read_deep_png(content: bytes, orientation: object) -> Decoded:
    import imagecodecs

    try:
        values = imagecodecs.png_decode(content)
    except imagecodecs.PngError as error:
        raise ValueError(f"truncated or damaged ({error})") from None
    return Decoded(values, orientation, extra="alpha" if values.shape[2] in (2, 4) else None)


def write_deep_png(path: Path, values: Raster) -> None:
    import imagecodecs

    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))


def write_tiff(path: Path, values: Raster) -> None:
    """RGB is one page. Any other number of channels is a stack, with a page for each."""
    import tifffile

    with tifffile.TiffWriter(path) as tiff:
        if values.shape[2] == 3:
            tiff.write(values, photometric="rgb")
        else:
            for plane in np.moveaxis(values, 2, 0):
                tiff.write(plane, photometric="minisblack", contiguous=True)


def _check_pages(pages: list[Any], declared: int) -> None:
    for page in pages:
        if page.tilelength * page.tilewidth > 2 * page.imagelength * page.imagewidth + _TILE_PIXELS:
            raise ValueError("its tiles are far larger than the image; save it again")
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise ValueError("its pixels are not real numbers; save it as integers or floats")
    if len({(page.shape, page.dtype) for page in pages}) > 1:
        raise ValueError(f"its {len(pages)} pages differ in size or type; save each on its own")
    if declared > len(pages):
        raise ValueError(f"ImageJ lists {declared} pages, but not all have a header; save it again")


def _check_plain(page: Any, planes: int, bits: int, *, unsigned: bool, grey: bool) -> None:
    if planes > 1:
        raise ValueError(f"it has {planes} pages; save each page as an image of its own")
    if not unsigned:
        raise ValueError(
            f"its {bits}-bit pixels ({page.dtype}) have no known range; save it with 8 or 16 "
            "bits, unsigned"
        )
    if page.samplesperpixel > (2 if grey else 4):
        raise ValueError(f"it has {page.samplesperpixel} channels; save it as grey or RGB")


def _stacked(pages: list[Any], channels: int) -> Raster:
    size = pages[0].imagelength, pages[0].imagewidth
    values, start = np.empty((*size, channels), pages[0].dtype), 0
    for page in pages:
        # The axes are the separate samples, the depth, rows, columns and the interleaved samples.
        for plane in np.moveaxis(page.asarray(squeeze=False, maxworkers=1), 1, 0):
            for samples in plane:
                values[..., start : start + samples.shape[2]] = samples
                start += samples.shape[2]
    return values
