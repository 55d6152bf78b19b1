"""Colour at 16 bits a channel, of which Pillow by itself reads and writes only the upper 8."""

import re
import struct
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import UInt16
from PIL import ImageFile, ImageOps

_WHITE = 65535
_RAW_MODE = re.compile(r"(RGB[AX]?|LA|[RGBA]);16[BLN]")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Of an image that is open and not yet decoded."""
    return image.format in ("PNG", "TIFF") and any(
        _RAW_MODE.fullmatch(_raw_mode(tile.args)) for tile in image.tile[:1]
    )


def read_deep_colour(
    open_image: Callable[[], ImageFile.ImageFile],
) -> UInt16[np.ndarray, "height width 3"]:
    """Upright and over white. Decoding again in the other byte order gives the lower 8 bits."""
    pixels = _decode(open_image, lambda mode: mode).astype(np.uint16)
    pixels <<= 8
    with open_image() as image:
        grey = _raw_mode(image.tile[0].args) == "LA;16B"
    if grey:  # Pillow has no other order for this, but its four bytes fit in one RGBA pixel.
        pixels |= _decode(open_image, lambda _: "RGBA")[..., [1, 1, 1, 3]]
    else:
        pixels |= _decode(open_image, lambda mode: mode[:-1] + _OTHER_ORDER[mode[-1]])
    if pixels.shape[2] == 4:
        for row in pixels:
            ink = (_WHITE - row[:, :3]).astype(np.uint32) * row[:, 3:]
            row[:, :3] = _WHITE - (ink + _WHITE // 2) // _WHITE
    return pixels[..., :3]


def write_deep_png(path: Path, pixels: UInt16[np.ndarray, "height width 3"]) -> None:
    height, width, _ = pixels.shape
    packer = zlib.compressobj()
    with path.open("wb") as file:

        def chunk(kind: bytes, data: bytes) -> None:
            file.write(len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4))

        file.write(b"\x89PNG\r\n\x1a\n")
        chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0))  # 2 is RGB.
        for row in pixels:
            if packed := packer.compress(b"\0" + row.astype(">u2").tobytes()):  # 0 is no filter.
                chunk(b"IDAT", packed)
        chunk(b"IDAT", packer.flush())
        chunk(b"IEND", b"")


def _decode(
    open_image: Callable[[], ImageFile.ImageFile], change: Callable[[str], str]
) -> np.ndarray:
    with open_image() as image:
        for index, tile in enumerate(image.tile):
            mode = change(_raw_mode(tile.args))
            arguments = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            image.tile[index] = tile._replace(args=arguments)
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)
