import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from models.capsnet._spectrogram import log_mel
from tests.support import ROOT
from tests.train.data.sets import checking
from train.task._config_files import load_config

FSDD = ROOT.parent / "shared" / "data" / "fsdd" / "recordings"


def load(source, **keys):
    with checking():
        return load_config("capsnet", keys).task().data(str(source), skip_bad=False)


def tone(hertz, seconds=0.25, rate=8000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def mel(hertz):
    return 2595 * np.log10(1 + hertz / 700)


def test_log_mel_agrees_with_the_formulas_written_out():
    samples = np.random.default_rng(0).normal(size=1024) * np.linspace(1, 0.1, 1024)
    samples -= samples.mean()
    padded, n = np.pad(samples, 128), np.arange(256)
    hann = np.sin(np.pi * n / 256) ** 2
    edges = [700 * (10 ** (mel(4000) * i / 11 / 2595) - 1) for i in range(12)]
    power = np.zeros((10, 4))
    for window, centre in enumerate(range(64, 1024, 128)):
        piece = padded[centre : centre + 256] * hann
        spectrum = [abs(piece @ np.exp(-2j * np.pi * k * n / 256)) ** 2 for k in range(129)]
        for band in range(10):
            low, top, high = edges[band : band + 3]
            weights = [
                max(0, min((f - low) / (top - low), (high - f) / (high - top)))
                for f in np.arange(129) * 8000 / 256
            ]
            power[band, window // 2] += np.average(spectrum, weights=weights)
    expected = 1 + 10 * np.log10(power / power.max()) / 80
    np.testing.assert_allclose(log_mel(samples, 8000, 10, 4), expected, atol=1e-6)


@given(st.integers(200, 3500), st.sampled_from([8000, 16000, 44100]))
def test_a_tone_lights_its_own_band(hertz, rate):
    brightest = log_mel(tone(hertz, rate=rate), rate, 36, 60)[:, 30].argmax()
    assert abs(brightest + 1 - 37 * mel(hertz) / mel(rate / 2)) < 1


@given(st.integers(1, 5000), st.integers(1, 200), st.integers(1, 80), st.floats(1e-3, 1e3))
def test_any_clip_fills_the_picture_whatever_its_loudness(length, bands, frames, gain):
    samples = np.random.default_rng(length).normal(size=length + 1)
    picture = log_mel(samples, 8000, bands, frames)
    assert (picture.shape, picture.dtype, picture.max()) == ((bands, frames), np.float32, 1)
    assert picture.min() >= 0
    np.testing.assert_allclose(log_mel(gain * samples + 3, 8000, bands, frames), picture, atol=1e-4)


@pytest.mark.parametrize("samples", [np.zeros(1), np.zeros(999), np.full(999, 0.1, np.float32)])
def test_silence_gives_zeros(samples):
    np.testing.assert_array_equal(log_mel(samples, 8000, 36, 60), np.zeros((36, 60)))


def test_silence_around_a_clip_is_trimmed():
    clip = np.concatenate([tone(500, 0.128), tone(2000, 0.128)])
    padded = log_mel(np.pad(clip, (6400, 999)), 8000, 36, 60)
    np.testing.assert_allclose(padded, log_mel(clip, 8000, 36, 60), atol=1e-5)


@given(st.integers(0, 80_000 - 80))
def test_a_short_beep_anywhere_in_a_long_clip_is_seen(start):
    clip = tone(200, 10)
    clip[start : start + 80] += tone(3000, 0.01)
    assert log_mel(clip, 8000, 36, 20)[32, (start + 40) // 4000] > 0.4


@pytest.mark.parametrize(("size", "shape"), [(None, (36, 60)), ("20x30", (20, 30))])
def test_each_file_becomes_a_picture_of_the_models_size_and_rate(tmp_path, size, shape):
    soundfile.write(tmp_path / "high_1.wav", tone(2000), 8000)
    soundfile.write(tmp_path / "low_1.wav", tone(300, rate=44100)[:, None] * [1, 0.5], 44100)
    for item, hertz in zip(load(tmp_path, image_size=size).train.items, (2000, 300), strict=True):
        expected = log_mel(tone(hertz), 8000, *shape)
        np.testing.assert_allclose(item.values[:, 6:-6, 0], expected[:, 6:-6], atol=0.02)


@pytest.mark.skipif(not FSDD.exists(), reason="needs the shared data")
def test_nearest_neighbours_tell_spoken_digits_apart(tmp_path):
    for path in FSDD.glob("*_[0-9].wav"):
        (tmp_path / path.name).symlink_to(path)
    data = load(tmp_path, validation_examples=0)
    splits = data.train.items, data.test.items
    train, test = (np.stack([i.values.ravel() for i in s]) for s in splits)
    assert (len(train), len(test)) == (300, 300)
    nearest = ((train**2).sum(axis=1) - 2 * test @ train.T).argmin(axis=1)
    assert (splits[0].labels[nearest] == splits[1].labels).mean() > 0.88
