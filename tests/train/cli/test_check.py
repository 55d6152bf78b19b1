import json

import numpy as np
import pytest
import soundfile

from tests.support import TOY, noise, save_image
from train.cli import main

OWN = """
import dataclasses, pathlib
import numpy as np
import train
from tests.tasks.toy import ToyConfig, ToyTask

class Rows:
    def __init__(self, task, words):
        self.task, self.words = task, words
    def __len__(self):
        return len(self.words)
    def __getitem__(self, index):
        example, number = self.task.example(index), float(self.words[index])
        return example | {"x": example["x"][: 3 if number == 3 else None] * np.float32(number)}

class Task(ToyTask):
    def data(self, source, *, skip_bad):
        words = pathlib.Path(source).read_text().split()
        if "?" in words and not skip_bad:
            raise train.InputError("A word is unknown.")
        return train.Data(train=Rows(self, [word for word in words if word != "?"]), steps=1)

@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ToyConfig):
    def task(self):
        return Task(self)

config = Config()
"""


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "home" / "my set, v1: final").mkdir(parents=True)
    return folder


@pytest.fixture
def check(tmp_path, capsys):
    """The findings, and what was printed. The status and the list must agree with them."""

    def check(config, source):
        status = main(["check", f"--config={config}", f"--data={source}", f"--json={tmp_path}/j"])
        found, printed = json.loads((tmp_path / "j").read_text()), capsys.readouterr()
        assert status == (0 if found["clean"] else 2)
        lines = [line.strip() for line in printed.out.splitlines()]
        assert all(lines.count(record["message"]) == 1 for record in found["bad_records"])
        return found, printed.out + printed.err

    return check


def places(found):
    return [(record["file"], record["line"]) for record in found["bad_records"]]


def test_pairs_are_counted_and_measured_and_bad_images_named(data, check):
    for name, size in {"train/a": (8, 20), "train/b": (6, 24), "val/c": (4, 8)}.items():
        save_image(data / f"{name}.png", noise(*size))
    found, text = check("pix2pix", data)
    assert (found["clean"], found["examples"], found["validation_examples"]) == (True, 2, 1)
    assert found["shapes"]["a"] == {"smallest": [6, 10, 3], "largest": [8, 12, 3]}
    assert "Size of a: 6x10x3 to 8x12x3." in text
    bad = [data / f"train/bad{number:02}.jpg" for number in range(30)]
    for path in bad:
        path.write_text("404")
    again, text = check("pix2pix", data)
    assert places(again) == [(str(path), None) for path in bad]
    assert (again["examples"], again["fingerprint"]) == (2, found["fingerprint"])
    assert "has 30 bad records" in text


def test_bad_sounds_are_named(data, check):
    for name in ("yes_1", "no_1"):
        soundfile.write(data / f"{name}.wav", np.sin(np.arange(800)), 8000)
    (data / "no_2.wav").write_text("404")
    found, _ = check("capsnet_speech", data)
    assert places(found) == [(str(data / "no_2.wav"), None)]
    assert (found["examples"], found["config_values"]["num_classes"]) == (2, 2)


def test_every_bad_image_of_an_array_is_named(data, check):
    images = np.zeros((30, 28, 28), np.float32)
    images[5:, 3, 3] = np.nan
    np.savez(data / "set.npz", x=images, y=np.arange(30) % 2)
    found, _ = check("capsnet", data / "set.npz")
    assert [record["cause"] for record in found["bad_records"]] == [
        f"x, image {index}: holds NaN or infinite values" for index in range(5, 30)
    ]


def test_every_bad_caption_is_named_by_its_line(data, check):
    save_image(data / "a.png", noise(8, 8))
    rows = [b"image,caption", b"a.png,A dog", b"gone.png,A cat", *[b",x", b"a.png,caf\xe9"] * 15]
    (table := data / "captions.csv").write_bytes(b"\n".join(rows))
    (data / "notes.txt").write_bytes(b"caf\xe9")
    found, _ = check("captioning_small", data)
    assert places(found) == [(str(table), line) for line in range(3, 34)]
    assert found["bad_records"][0]["cause"].startswith("gone.png: no such image")
    assert [record["file"] for record in found["left_out"]] == [str(data / "notes.txt")]
    assert found["description"]["first_examples"] == ["a.png -> a dog"]
    assert found["examples"] == 1


def test_every_bad_line_is_named_even_once_the_corpus_is_cached(data, check):
    (table := data / "train.tsv").write_text("one\tun\ntwo cats\tdeux chats\n" + "no tab\n" * 40)
    for _ in range(2):
        found, _ = check("rnnsearch", data)
        assert places(found) == [(str(table), line) for line in range(3, 43)]
        assert (found["examples"], found["shapes"]["0"]["largest"]) == (2, [2])


def test_a_fault_that_stops_the_reading_comes_with_the_bad_lines_before_it(data, check):
    (data / "train.en").write_bytes(b"a\n\xff\nc\n")
    (data / "train.fr").write_bytes(b"a\nb\n")
    found, text = check("transformer", data)
    assert places(found) == [(str(data / "train.en"), 2)]
    assert found["examples"] is None
    assert "has 3 lines, but" in found["error"] in text


def test_each_example_of_a_users_own_task_is_read(data, check):
    assert check(TOY, data)[0]["shapes"]["x"]["largest"] == [7, 8]
    (config := data / "own.py").write_text(OWN)
    (source := data / "rows.txt").write_text("1 one nan 3 1")
    unreadable, not_finite, misshapen = (
        r["message"] for r in check(config, source)[0]["bad_records"]
    )
    assert unreadable.startswith("training example 1: ValueError")
    assert not_finite == "training example 2: x holds NaN or infinite values"
    assert "example 3: its shapes are" in misshapen
    source.write_text("1 ? 1")
    found, _ = check(config, source)
    assert (found["examples"], found["error"]) == (2, "A word is unknown.")
    source.write_text("")
    assert "holds no examples" in check(config, source)[0]["error"]
