import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.pix2pix import Pix2PixConfig
from models.pix2pix._colour import lab_to_rgb, rgb_to_lab
from models.pix2pix._pictures import as_unit, jitter, prepare
from tests.support import TINY_PIX2PIX, noise, save_image
from train.data import ImagePair


@pytest.mark.parametrize(("direction", "sign"), [("AtoB", 1), ("BtoA", -1)])
@pytest.mark.parametrize("width", [40, 41])
def test_halves_are_split_before_resizing(tmp_path, direction, sign, width):
    image = np.zeros((20, width, 3), np.uint8)
    image[:, :20] = 255
    save_image(tmp_path / "pair.png", image)
    pair = Pix2PixConfig().task().data(str(tmp_path), skip_bad=False).train[0]
    example = prepare(Pix2PixConfig(direction=direction), pair, (32, 32))
    np.testing.assert_allclose(example["input"], sign, atol=1e-6)
    np.testing.assert_allclose(example["target"], -sign, atol=1e-6)


def test_jitter_takes_every_crop_and_flip_and_moves_both_halves_alike():
    config, image = Pix2PixConfig(**TINY_PIX2PIX), noise(18, 18)
    crops = [
        image[i : i + 16, j : j + 16, :][:, ::k]
        for i in range(3)
        for j in range(3)
        for k in (1, -1)
    ]
    rng, seen = np.random.default_rng(0), set()
    for _ in range(200):
        example = jitter(config, ImagePair("", image, image), rng)
        np.testing.assert_array_equal(example["input"], example["target"])
        seen.add(np.rint((example["input"] + 1) * 127.5).astype(np.uint8).tobytes())
    assert seen == {crop.tobytes() for crop in crops}


@pytest.mark.parametrize(
    ("rgb", "lab"),
    [
        ((1, 1, 1), (100, 0, 0)),
        ((0, 0, 0), (0, 0, 0)),
        ((1, 0, 0), (53.24, 80.09, 67.20)),
        ((0, 0, 1), (32.30, 79.19, -107.86)),
    ],
)
def test_lab_gives_the_standard_values(rgb, lab):
    scaled = rgb_to_lab(np.float32([[rgb]]))[0, 0]
    assert (scaled + np.array([1, 0, 0])) * [50, 110, 110] == pytest.approx(lab, abs=0.02)


@given(st.tuples(*[st.floats(0, 1, width=32)] * 3))
def test_lab_round_trips(rgb):
    assert lab_to_rgb(rgb_to_lab(np.float32([[rgb]])))[0, 0] == pytest.approx(rgb, abs=1e-4)


def test_colourisation_splits_a_photo_into_lightness_and_colour():
    config, image = Pix2PixConfig(**TINY_PIX2PIX, colorize=True), noise(16, 16)
    example = prepare(config, ImagePair("", image, image), (16, 16))
    assert (example["input"].shape, example["target"].shape) == ((16, 16, 1), (16, 16, 2))
    np.testing.assert_allclose(as_unit(config, *example.values()), image / 255, atol=1e-3)
    assert np.ptp(as_unit(config, example["input"]), axis=-1).max() < 1e-3
