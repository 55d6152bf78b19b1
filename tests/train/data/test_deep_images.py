"""The files here are put together byte by byte, because Pillow cannot write them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from train import InputError
from train.data import read_image, resize_image, write_image

RGB = np.random.default_rng(0).integers(2**16, size=(5, 7, 3), dtype=np.uint16)


def png(pixels, exif=None):
    """Each row is stored as its difference from the one above."""
    height, width, channels = pixels.shape
    rows = pixels.astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    rows = np.diff(rows, axis=0, prepend=np.uint8(0))
    kind = {2: 4, 3: 2, 4: 6}[channels]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, kind, 0, 0, 0),
        *([b"eXIf" + exif.tobytes()[6:]] if exif else []),
        b"IDAT" + zlib.compress(b"".join(b"\2" + row.tobytes() for row in rows)),
        b"IEND",
    ]
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(pixels, order, deflate):
    data = pixels.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    height, width, _ = pixels.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122}
    tags |= {277: 3, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return head + entries + bytes(4) + data


@pytest.mark.parametrize(
    "data",
    [png(RGB), *(tiff(RGB, order, deflate) for order in "<>" for deflate in (False, True))],
    ids=["png", "tiff", "deflated tiff", "big-endian tiff", "deflated big-endian tiff"],
)
def test_all_16_bits_are_read_and_scaled_by_their_depth(data):
    np.testing.assert_array_equal(read_image(data), RGB, strict=True)
    np.testing.assert_allclose(resize_image(read_image(data), 5, 7), RGB / 65535, atol=1e-7)


def test_transparency_is_laid_over_white():
    rgba = np.uint16([[[1, 300, 7, 65535], [1, 300, 7, 0], [535, 535, 535, 13107]]])
    assert read_image(png(rgba)).tolist() == [[[1, 300, 7], [65535] * 3, [52535] * 3]]
    assert read_image(png(rgba[..., [1, 3]])).tolist() == [[[300] * 3, [65535] * 3, [52535] * 3]]


def test_it_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(read_image(png(RGB, exif)), np.rot90(RGB, -1))


def test_a_truncated_file_is_named():
    with pytest.raises(InputError, match=r"^x\.png: .*truncated"):
        read_image(png(RGB)[:150], "x.png")


def test_all_16_bits_are_written(tmp_path):
    pixels = np.random.default_rng(1).integers(2**16, size=(150, 200, 3), dtype=np.uint16)
    write_image(tmp_path / "x.png", np.float32(pixels / 65535), bits=16)
    np.testing.assert_array_equal(read_image(tmp_path / "x.png"), pixels)
    with Image.open(tmp_path / "x.png") as image:
        image.verify()
    with pytest.raises(ValueError, match=r"only as \.png"):
        write_image(tmp_path / "x.jpg", np.zeros((1, 1, 3)), bits=16)


@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize("bits", [4, 8, 10, 12, 14, 16])
def test_white_is_white_in_a_tiff_of_any_depth(bits, white_is_zero):
    white = 2**bits - 1
    levels = [0, white // 3, white, white]
    stored = [white - level if white_is_zero else level for level in levels]
    data = int("".join(f"{value:0{bits}b}" for value in stored), 2).to_bytes(bits // 2)
    tags = {256: 4, 257: 1, 258: bits, 259: 1, 262: 1 - white_is_zero, 273: 122}
    tags |= {277: 1, 278: 1, 279: len(data)}
    entries = b"".join(struct.pack(">HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    pixels = read_image(b"MM" + struct.pack(">HIH", 42, 8, len(tags)) + entries + bytes(4) + data)
    np.testing.assert_allclose(resize_image(pixels, 1, 4)[0, :, 1], [0, 1 / 3, 1, 1], atol=1e-6)
