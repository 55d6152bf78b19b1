import numpy as np
import pytest
import soundfile

from tests.train.data.sets import LOUDNESS, class_names
from tests.train.data.sets import labelled as load
from train import InputError
from train.data import LabelKeys, Wanted, open_unlabelled


def tone(hertz, seconds=0.25, rate=8000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def fill(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / f"{name}.wav", tone(440), 8000)
    return root


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("no/a yes/b_1", "no yes||"),
        ("no_a yes_b_c", "no yes||"),
        ("train/no/a train/yes/b val/yes/c", "no yes|yes|"),
        ("train/no_x_0 train/yes_x_9 Test/yes_x_7", "no yes||yes"),
        ("recordings/1_ann_4 recordings/1_ann_5 recordings/2_bob_49", "1 2||1"),
        ("1/1_ann_4 1/1_ann_5 2/2_bob_49", "1 2||1"),
        ("1_ann_0 2_ann_1", "1 2||"),
        ("no/0a7c_nohash_0 yes/0a7c_nohash_5", "no yes||"),
    ],
)
def test_layouts(tmp_path, names, expected):
    data = load(fill(tmp_path, names))
    assert "|".join(class_names(data)) == expected
    assert (data.shape, data.audio) == ((2, 3, 1), True)


def test_a_pattern_takes_the_label_from_the_name(tmp_path):
    fill(tmp_path, "Actor_01/03-01-04-01 Actor_01/03-01-05-01 Actor_02/03-01-04-02")
    assert "Classes: Actor_01 (2), Actor_02 (1)." in load(tmp_path).notes
    data = load(tmp_path, label_pattern=r"^\d+-\d+-(\d+)", validation_files="Actor_02")
    assert class_names(data) == ["04 05", "04", ""]


def test_each_file_keeps_its_own_picture_in_training_and_prediction(tmp_path):
    soundfile.write(tmp_path / "loud_1.aiff", tone(2000), 8000)
    soundfile.write(tmp_path / "soft_1.wav", tone(300, rate=44100)[:, None] * [1, 0], 44100)
    inputs = open_unlabelled(tmp_path, LabelKeys(), Wanted(spectrogram=LOUDNESS), skip_bad=False)
    for items in (inputs.items, load(tmp_path).train):
        assert [item.values.mean() for item in items] == pytest.approx([0.5, 0.25], abs=0.01)


def test_speech_commands(tmp_path):
    fill(tmp_path, "no/a no/b no/c yes/a _background_noise_/hum")
    (tmp_path / "testing_list.txt").write_text("no/c.wav\n")
    assert [item.name for item in load(tmp_path).test] == ["no/c.wav"]
    (tmp_path / "validation_list.txt").write_bytes(b"\xef\xbb\xbfno/b.wav\r\n")
    data = load(tmp_path)
    assert data.classes == ("no", "yes")
    assert [item.name for item in data.train] == ["no/a.wav", "yes/a.wav"]
    assert [item.name for item in data.validation] == ["no/b.wav"]


def test_bad_and_unlabelled_files_are_named_together(tmp_path):
    fill(tmp_path, "a_1 b_1 nameless")
    (tmp_path / "a_2.wav").write_text("404")
    with pytest.raises(InputError, match=r"(?s)2 bad records.*a_2.wav.*nameless.wav: no lab"):
        load(tmp_path)
    data = load(tmp_path, skip_bad=True)
    assert (class_names(data), data.notes[-1][:9]) == (["a b", "", ""], "Skipped 2")
