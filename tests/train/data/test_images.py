import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import noise, save_image
from train import InputError
from train.data import find_images, read_image, resize_image, survey_images

RGB = noise(6, 10)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("x.bmp", {}),
        ("x.TIF", {}),
        ("x.webp", {"lossless": True}),
        ("png_in_disguise.jpg", {"format": "PNG"}),
    ],
)
def test_formats_are_told_by_content(tmp_path, name, options):
    save_image(tmp_path / name, RGB, **options)
    (path,) = find_images(tmp_path)
    np.testing.assert_array_equal(read_image(path), RGB)


def test_grey_palette_and_transparent_images_become_rgb(tmp_path):
    palette = Image.fromarray(RGB).quantize(256)
    palette.save(tmp_path / "palette.png")
    np.testing.assert_array_equal(read_image(tmp_path / "palette.png"), RGB)
    grey = save_image(tmp_path / "grey.png", RGB[..., 0])
    np.testing.assert_array_equal(read_image(grey), RGB[..., [0, 0, 0]])
    rgba = save_image(tmp_path / "rgba.png", np.uint8([[[9, 8, 7, 255], [9, 8, 7, 0]]]))
    assert read_image(rgba).tolist() == [[[9, 8, 7], [255, 255, 255]]]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_grey_is_scaled_by_its_depth(tmp_path, suffix):
    path = save_image(tmp_path / f"x.{suffix}", np.uint16([[0, 300, 32768, 65535]]))
    picture = resize_image(read_image(path), 1, 4)
    assert picture[0, :, 1] == pytest.approx(np.array([0, 300, 32768, 65535]) / 65535)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(tmp_path / "x.png", RGB, exif=exif)
    np.testing.assert_array_equal(read_image(path), np.rot90(RGB, -1))
    assert survey_images([path], skip_bad=False).sizes == {path: (10, 6)}


def test_clutter_and_link_loops_are_ignored(tmp_path):
    wanted = save_image(tmp_path / "sub/x.JPEG", RGB)
    for name in ("._x.jpg", ".ipynb_checkpoints/x.jpg", "__MACOSX/x.jpg"):
        save_image(tmp_path / name, RGB)
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("?")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [wanted]


def test_every_bad_file_is_named_at_once(tmp_path):
    good, cut = (save_image(tmp_path / name, noise(64, 64)) for name in ("good.jpg", "cut.jpg"))
    cut.write_bytes(cut.read_bytes()[:1500])
    (tmp_path / "text.png").write_text("404")
    save_image(tmp_path / "float.tif", np.float32([[0.5]]))
    (tmp_path / "huge.ppm").write_bytes(b"P6 13000 13000 255 ")
    causes = r"(?s)4 unreadable.*cut.jpg: .*truncated.*32-bit.*huge.ppm: over the limit.*text.png"
    with pytest.raises(InputError, match=causes):
        survey_images(find_images(tmp_path), skip_bad=False)
    survey = survey_images(find_images(tmp_path), skip_bad=True)
    assert list(survey.sizes) == [good]
    assert survey.notes[0].startswith("Skipped 4 unreadable images")


@pytest.mark.parametrize("side", [12_248, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(InputError, match="over the limit of 150,000,000 pixels"):
        read_image(f"P6 {side} {side} 255 ".encode())


def test_encoded_bytes_are_read_like_their_file(tmp_path):
    np.testing.assert_array_equal(read_image(save_image(tmp_path / "x.png", RGB).read_bytes()), RGB)
    with pytest.raises(InputError, match=r"^record 7: not an image"):
        read_image(b"404", "record 7")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    with Image.open(save_image(tmp_path / "y.png", RGB, exif=exif)) as image:
        expected = ImageOps.exif_transpose(image)
    found = read_image(save_image(tmp_path / f"x.{suffix}", RGB, exif=exif))
    np.testing.assert_array_equal(found, expected)


def test_a_photograph_with_an_odd_tag_is_turned_upright(tmp_path):
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"72")
    tags = struct.pack("<IHHHIH2x", 8, 2, 274, 3, 1, 6) + resolution_as_text
    path = save_image(tmp_path / "x.jpg", RGB, exif=b"Exif\0\0II*\0" + tags + bytes(4))
    assert read_image(path).shape == (10, 6, 3)


@pytest.mark.parametrize(("suffix", "cause"), [("tif", "it has 2 pages"), ("gif", "an animation")])
def test_no_page_or_frame_goes_unread(tmp_path, suffix, cause):
    others = [Image.fromarray(RGB[::-1])]
    path = save_image(tmp_path / f"x.{suffix}", RGB, save_all=True, append_images=others)
    with pytest.raises(InputError, match=cause):
        read_image(path)
