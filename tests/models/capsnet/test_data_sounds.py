import dataclasses

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from models.capsnet._data import Wanted, open_labelled, open_unlabelled
from models.capsnet._data._spectrogram import log_mel
from tests.support import ROOT
from train import InputError

ANY = Wanted(None, None, None, 8000)
FSDD = ROOT.parent / "shared" / "data" / "fsdd" / "recordings"


def load(source, skip_bad=False, **wanted):
    return open_labelled(str(source), dataclasses.replace(ANY, **wanted), skip_bad=skip_bad)


def tone(hertz, seconds=0.25, rate=8000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def fill(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / f"{name}.wav", tone(440), 8000)
    return root


def class_names(data):
    return [" ".join(data.classes[i.labels[0]] for i in s) for s in (data.train, data.validation)]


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


@pytest.mark.parametrize(
    ("names", "train", "validation"),
    [
        ("no/a yes/b_1", "no yes", ""),
        ("no_a yes_b_c", "no yes", ""),
        ("train/no/a train/yes/b val/yes/c", "no yes", "yes"),
        ("train/no_x_0 train/yes_x_9 Test/yes_x_7", "no yes", "yes"),
        ("recordings/1_ann_4 recordings/1_ann_5 recordings/2_bob_49", "1 2", "1"),
        ("1/1_ann_4 1/1_ann_5 2/2_bob_49", "1 2", "1"),
        ("1_ann_0 2_ann_1", "1 2", ""),
        ("no/0a7c_nohash_0 yes/0a7c_nohash_5", "no yes", ""),
    ],
)
def test_layouts(tmp_path, names, train, validation):
    data = load(fill(tmp_path, names))
    assert class_names(data) == [train, validation]
    assert (data.shape, data.audio) == ((36, 60, 1), True)
    assert ["index 0-4" in note for note in data.notes] == [True] * (validation == "1")


def test_speech_commands(tmp_path):
    fill(tmp_path, "no/a no/b no/c yes/a _background_noise_/hum")
    (tmp_path / "testing_list.txt").write_text("no/c.wav\n")
    assert [item.name for item in load(tmp_path).validation] == ["no/c.wav"]
    (tmp_path / "validation_list.txt").write_bytes(b"\xef\xbb\xbfno/b.wav\r\n")
    data = load(tmp_path)
    assert data.classes == ("no", "yes")
    assert [item.name for item in data.train] == ["no/a.wav", "yes/a.wav"]
    assert [item.name for item in data.validation] == ["no/b.wav"]


def test_bad_and_unlabelled_files_are_named_together(tmp_path):
    fill(tmp_path, "a_1 b_1 nameless")
    (tmp_path / "a_2.wav").write_text("404")
    with pytest.raises(InputError, match=r"(?s)2 unreadable sounds.*a_2.wav.*nameless.wav: no lab"):
        load(tmp_path)
    data = load(tmp_path, skip_bad=True)
    assert (class_names(data), data.notes[0][:9]) == (["a b", ""], "Skipped 2")


def test_each_file_keeps_its_own_picture_in_training_and_prediction(tmp_path):
    soundfile.write(tmp_path / "high_1.wav", tone(2000), 8000)
    soundfile.write(tmp_path / "low_1.wav", tone(300, rate=44100)[:, None] * [1, 0.5], 44100)
    wanted = dataclasses.replace(ANY, size=(20, 30))
    inputs = open_unlabelled(tmp_path, wanted, skip_bad=False)
    assert (inputs.audio, inputs.shape) == (True, (20, 30, 1))
    train = load(tmp_path, size=(20, 30)).train
    for item, same, hertz in zip(train, inputs.items, (2000, 300), strict=True):
        (alone,) = open_unlabelled(tmp_path / item.name, wanted, skip_bad=False).items
        np.testing.assert_array_equal([same.values, alone.values], [item.values] * 2)
        expected = log_mel(tone(hertz), 8000, 20, 30)
        np.testing.assert_allclose(item.values[:, 3:-3, 0], expected[:, 3:-3], atol=0.02)


@pytest.mark.skipif(not FSDD.exists(), reason="needs the shared data")
def test_nearest_neighbours_tell_spoken_digits_apart(tmp_path):
    for path in FSDD.glob("*_[0-9].wav"):
        (tmp_path / path.name).symlink_to(path)
    data = load(tmp_path)
    train, test = (np.stack([i.values.ravel() for i in s]) for s in (data.train, data.validation))
    assert (len(train), len(test)) == (300, 300)
    nearest = ((train**2).sum(axis=1) - 2 * test @ train.T).argmin(axis=1)
    assert (data.train.labels[nearest] == data.validation.labels).mean() > 0.88
