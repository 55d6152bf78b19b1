import numpy as np
import pytest
import soundfile

from train import InputError
from train.data import find_audio, read_audio


def tone(hertz, rate, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "tolerance"),
    [
        ("x.wav", 8000, "PCM_16", 1e-4),
        ("x.WAV", 44100, "PCM_24", 1e-3),
        ("x.wav", 4000, "FLOAT", 1e-3),
        ("x.wav", 8000, "PCM_U8", 1e-2),
        ("x.flac", 48000, "PCM_16", 1e-3),
        ("x.ogg", 16000, "VORBIS", 5e-2),
    ],
)
def test_any_rate_and_depth_is_mixed_down_and_resampled(tmp_path, name, rate, subtype, tolerance):
    stereo = np.stack([tone(300, rate, 2), tone(700, rate, 2)], axis=1)
    soundfile.write(tmp_path / name, stereo, rate, subtype)
    (tmp_path / f"._{name}").write_text("?")
    (path,) = find_audio(tmp_path)
    samples, expected = read_audio(path, 8000), (tone(300, 8000, 2) + tone(700, 8000, 2)) / 2
    assert (samples.dtype, samples.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(samples[200:-200], expected[200:-200], atol=tolerance)


def test_a_tone_above_the_new_nyquist_frequency_does_not_fold_back(tmp_path):
    soundfile.write(tmp_path / "x.wav", tone(7000, 44100), 44100)
    assert np.abs(read_audio(tmp_path / "x.wav", 8000)[200:-200]).max() < 1e-3


def test_a_file_that_was_written_to_a_pipe_is_not_truncated(tmp_path):
    soundfile.write(path := tmp_path / "x.wav", tone(300, 8000), 8000)
    path.write_bytes(path.read_bytes()[:40] + b"\xff" * 4 + path.read_bytes()[44:])
    assert len(read_audio(path, 8000)) == 4000


@pytest.mark.parametrize(
    ("name", "samples", "kept_bytes", "cause"),
    [
        ("x.wav", np.zeros(0), None, "no samples"),
        ("x.wav", np.array([0, np.nan]), None, "not finite"),
        ("x.wav", np.zeros(6100), None, "limit of 60 seconds"),
        ("x.wav", np.zeros(1000), 1000, "truncated"),
        ("x.wav", np.zeros(1000), 10, "not readable as audio"),
        ("x.flac", tone(7, 100, 50), 1000, "not readable as audio"),
    ],
)
def test_bad_files_are_named(tmp_path, name, samples, kept_bytes, cause):
    soundfile.write(path := tmp_path / name, samples, 100, "FLOAT" if "wav" in name else None)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_audio(path, 8000)


@pytest.mark.parametrize("suffix", ["ogg", "rf64", "w64", "aiff", "au", "mp3", "voc", "caf"])
def test_a_whole_file_is_read_and_half_of_it_is_refused(tmp_path, suffix):
    samples = np.random.default_rng(0).normal(0, 0.1, 80_000)
    soundfile.write(tmp_path / f"x.{suffix}", samples, 16000)
    (path,) = find_audio(tmp_path)
    assert len(read_audio(path, 8000)) == 40_000
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"truncated|malformed"):
        read_audio(path, 8000)


def test_a_flac_file_of_unknown_length_is_measured_as_it_is_read(tmp_path):
    def streamed(seconds):
        soundfile.write(path := tmp_path / "x.flac", tone(30, 1000, seconds), 1000)
        flac = bytearray(path.read_bytes())
        flac[21:26] = bytes([flac[21] & 0xF0, 0, 0, 0, 0])
        return bytes(flac)

    assert len(read_audio(streamed(1), 1000)) == 1000
    with pytest.raises(InputError, match="limit of 60 seconds"):
        read_audio(streamed(61), 1000)
