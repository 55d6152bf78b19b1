"""The cache of a frozen encoder's features. A scaled copy of the pixels stands in for those."""

import os

import numpy as np
import pytest

from models.captioning._features import cached_features
from tests.support import noise, save_image
from train.task._config_files import load_config

TINY = {"encoder_width": 1, "image_size": 32, "batch_size": 2}
IMAGES = 5


@pytest.fixture
def home(tmp_path):
    """The first batch of images is black, and so gives the same features under any weight."""
    for n in range(IMAGES):
        save_image(tmp_path / f"data/{n}.bmp", noise(32, 32, n) * (n >= 2))
        os.utime(tmp_path / f"data/{n}.bmp", (1, 1))
    rows = "".join(f"{n}.bmp,a thing\n" for n in range(IMAGES))
    (tmp_path / "data/captions.csv").write_text(f"image,caption\n{rows}")
    return tmp_path


def features(home, weight=1.0, data="data", fail_at=None, **keys):
    """The rows, and whether they came from the cache."""
    config, calls = load_config("captioning_small", TINY | keys), []

    def run(name, pixels):
        calls.append(name)
        if len(calls) == fail_at:
            raise KeyboardInterrupt
        return weight * np.float32(pixels.reshape(2, -1)[:, :8])

    split = config.task().data(str(home / data), skip_bad=False).train.split
    rows = cached_features(config, run, split, range(IMAGES), home / "cache")
    return rows.read(0, IMAGES).tolist(), len(calls) == 1


def test_it_serves_moved_images_with_other_captions(home):
    first, cached = features(home)
    assert not cached
    captions = (home / "data").rename(home / "moved") / "captions.csv"
    captions.write_text(captions.read_text().replace("thing", "word"))
    assert features(home, data="moved") == (first, True)


def test_an_image_with_the_same_size_and_time_is_encoded_anew(home):
    first, _ = features(home)
    os.utime(save_image(home / "data/4.bmp", noise(32, 32, 9)), (1, 1))
    assert features(home)[0] == [*first[:4], noise(32, 32, 9).ravel()[:8].tolist()]
    assert len(os.listdir(home / "cache")) == 1


def test_other_weights_or_settings_encode_anew(home):
    first, _ = features(home)
    assert features(home, weight=2.0)[0] == (2 * np.array(first)).tolist()
    assert not features(home, weight=2.0, crop_fraction=0.5)[1]


@pytest.mark.parametrize(
    "damage",
    [lambda old: bytes(len(old)), lambda old: old[:-1], lambda old: old[:99] + b"?" + old[100:]],
)
def test_a_damaged_file_is_written_again(home, damage):
    first, _ = features(home)
    (file,) = (home / "cache").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert features(home) == (first, False)
    assert features(home) == (first, True)


def test_an_interrupted_file_leaves_nothing(home):
    with pytest.raises(KeyboardInterrupt):
        features(home, fail_at=3)
    assert not list(home.glob("cache/*"))
