"""Pairs of any channels and depth: what is read, and the format that the data decides."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import noise, save_image
from train import InputError
from train.data import ImagePairKeys, PixelFormat, open_image_pairs, write_raster

RNG = np.random.default_rng(0)


def values(channels, dtype, low, high):
    """Of 12 x 16 pixels. Both ends occur."""
    found = RNG.uniform(low, high, (12, 16, channels))
    found[0, 0], found[0, 1] = low, high
    return found.astype(dtype)


def pages(path, stack):
    tifffile.imwrite(path, np.moveaxis(stack, 2, 0), photometric="minisblack", compression="zlib")


def planar(path, stack):
    options = {"photometric": "minisblack", "planarconfig": "separate", "byteorder": ">"}
    tifffile.imwrite(path, np.moveaxis(stack, 2, 0), **options)


def imagej(path, stack):
    tifffile.imwrite(path, np.moveaxis(stack, 2, 0), imagej=True)


def infrared(path, stack):
    tifffile.imwrite(path, stack, photometric="rgb", extrasamples=["unspecified"])


def channels_first(path, stack):
    np.save(path, np.moveaxis(stack, 2, 0).astype(stack.dtype.newbyteorder(">")))


def opened(folder, *, skip_bad=False, **stated):
    formats = PixelFormat("input", **stated), PixelFormat("target")
    keys = ImagePairKeys(validation_pairs=0)
    return open_image_pairs(str(folder), keys, formats=formats, skip_bad=skip_bad)


def save_inputs(folder, images, suffix="png", write=write_raster):
    (folder / "A").mkdir(parents=True)
    for n, image in enumerate(images):
        write(folder / f"A/{n}.{suffix}", image)
        save_image(folder / f"B/{n}.png", noise(*image.shape[:2]))


@pytest.mark.parametrize(
    ("suffix", "write", "image", "kind", "ends"),
    [
        ("png", write_raster, values(1, "u1", 0, 9), "uint8", "depth"),
        ("png", write_raster, values(4, "u1", 0, 255), "uint8", "depth"),
        ("png", write_raster, values(1, "u2", 500, 4000), "uint16", (0, 4095)),
        ("png", write_raster, values(4, "u2", 0, 60000), "uint16", "depth"),
        ("tif", write_raster, values(1, "i2", -1024, 3071), "int16", (-1024, 3071)),
        ("tif", write_raster, values(3, "f4", -2.5, 8), "float32", (-2.5, 8)),
        ("tif", write_raster, values(2, "i4", 0, 10**6), "int32", (0, 10**6)),
        ("tif", pages, values(6, "u1", 0, 255), "uint8", "depth"),
        ("tif", planar, values(5, "u2", 0, 1000), "uint16", (0, 1023)),
        ("tif", imagej, values(3, "f4", 0, 1), "float32", "depth"),
        ("tif", infrared, values(4, "u1", 255, 255), "uint8", "depth"),
        ("npy", write_raster, values(1, "f8", -1, 1), "float32", (-1, 1)),
        ("npy", write_raster, values(6, "i8", 0, 20), "int32", (0, 20)),
        ("npy", channels_first, values(5, "u2", 0, 65535), "uint16", "depth"),
    ],
)
def test_every_value_is_read_and_the_data_gives_the_format(
    tmp_path, suffix, write, image, kind, ends
):
    save_inputs(tmp_path, [image], suffix, write)
    pairs = opened(tmp_path).train
    np.testing.assert_array_equal(pairs[0].a, image, strict=True)
    assert pairs.formats[0] == PixelFormat("input", image.shape[2], kind, ends)
    assert pairs.formats[1] == PixelFormat("target", 3, "uint8", "depth")


def test_each_half_of_a_file_has_its_own_range_and_only_training_decides(tmp_path):
    pair = np.hstack([values(1, "i2", -1000, 3000), values(1, "i2", 0, 50)])
    write_raster(tmp_path / "train/x.tif", pair)
    write_raster(tmp_path / "val/y.tif", pair + np.int16(1))
    found = opened(tmp_path)
    assert [pixels.range for pixels in found.validation.formats] == [(-1000, 3000), (0, 50)]
    assert "1 image with values beyond target_range, 0 to 50, which are clip" in found.notes[-1]


def test_grey_among_colour_is_rgb_and_an_opaque_alpha_channel_is_none(tmp_path):
    rgb = noise(12, 16)
    save_inputs(tmp_path, [rgb[..., :1], *[np.dstack([rgb, np.full((12, 16), 255, "u1")])] * 2])
    found = opened(tmp_path)
    np.testing.assert_array_equal([p.a for p in found.train], [rgb[..., [0, 0, 0]], rgb, rgb])
    assert "merged" not in "".join(found.notes)


def test_a_key_lays_transparency_over_white_or_makes_grey_with_a_note(tmp_path):
    save_inputs(tmp_path, [np.uint8([[[200, 100, 50, 255], [9, 8, 7, 0]]])])
    assert opened(tmp_path, channels=3).train[0].a.tolist() == [[[200, 100, 50], [255] * 3]]
    found = opened(tmp_path, channels=1)
    assert found.train[0].a.tolist() == [[[124], [255]]]
    assert "more channels than input_channels" in found.notes[-1]


@pytest.mark.parametrize(
    ("odd", "stated", "cause"),
    [
        (values(5, "i2", 0, 9), {}, "it has 5 channels, but input_channels is 2"),
        (values(2, "u1", 0, 9), {}, "it has 8 bits, but each input has 2 channels of int16"),
        (values(2, "f4", 0, 9) * np.nan, {}, "it holds NaN"),
        (values(2, "c8", 0, 9), {}, "an array of complex64"),
        (values(2, "O", 0, 9), {}, "Array can't be memory-mapped: Python objects"),
        (values(14, "i2", 0, 9), {}, "its shape .* set channel_axis"),
        (values(513, "i2", 0, 9), {"channel_axis": "last"}, "it has 513 channels, over the limit"),
    ],
)
def test_an_image_that_does_not_suit_the_others_is_a_bad_record(tmp_path, odd, stated, cause):
    save_inputs(tmp_path, [*[values(2, "i2", -5, 5)] * 2, odd], "npy")
    with pytest.raises(InputError, match=f"(?s)1 bad record.*2.npy: {cause}"):
        opened(tmp_path, **stated)
    assert len(opened(tmp_path, skip_bad=True, **stated).train) == 2


def test_signed_values_are_never_scaled_by_their_depth(tmp_path):
    save_inputs(tmp_path, [values(1, "i2", -1024, 3071)], "tif")
    with pytest.raises(InputError, match=r"int16 values run from -1024 to 3071.*input_range=LOW,"):
        opened(tmp_path, range="depth")


def test_pages_of_different_sizes_are_no_stack(tmp_path):
    save_inputs(tmp_path, [noise(12, 16)], "tif")
    more = [Image.fromarray(noise(6, 8))]
    save_image(tmp_path / "A/0.tif", noise(12, 16), save_all=True, append_images=more)
    with pytest.raises(InputError, match="its 2 pages differ"):
        opened(tmp_path)


def test_an_array_beside_images_is_left_out(tmp_path):
    save_inputs(tmp_path, [noise(12, 16)])
    np.save(tmp_path / "A/0.npy", np.zeros(3))
    assert "0.npy: it is not an image" in opened(tmp_path).notes[-1]


@given(st.sampled_from(["uint16", "int16", "int32"]), st.data())
def test_values_in_the_range_come_back_from_the_unit_scale_and_the_others_clip(kind, data):
    numbers = st.integers(max(np.iinfo(kind).min, -(2**20)), min(np.iinfo(kind).max, 2**20))
    low, high = sorted(data.draw(st.sets(numbers, min_size=2, max_size=2)))
    image = np.array([[data.draw(st.lists(numbers, min_size=1))]], kind)
    pixels = PixelFormat(type=kind, range=(float(low), float(high)))
    unit = pixels.to_unit(image)
    np.testing.assert_allclose(unit, (image.clip(low, high) - float(low)) / (high - low), atol=1e-6)
    np.testing.assert_array_equal(pixels.from_unit(unit, image.dtype), image.clip(low, high))
    np.testing.assert_allclose(pixels.to_unit(image, (2, 2))[1, 1], unit[0, 0], atol=1e-6)
