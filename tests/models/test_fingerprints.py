"""Every family's fingerprint follows its training examples, and nothing else."""

import os
import shutil

import numpy as np
import pytest
import soundfile

from tests.support import noise, save_image
from train.task._binding import bind
from train.task._config_files import load_config


def picture(path, seed):
    save_image(path, noise(24, 48, seed))  # A bitmap's size does not depend on its pixels.


def pairs(folder, content=0, label=0, validation=0):
    for name, seed in {
        "train/A": content,
        "train/B": label,
        "val/A": validation,
        "val/B": 0,
    }.items():
        picture(folder / name / "x.bmp", seed)
    return "pix2pix", ""


def classes(folder, content=0, label=0, validation=0):
    for name, seed in {"a/1": 7, f"{'ab'[label]}/2": content, "b/3": 8}.items():
        picture(folder / f"train/{name}.bmp", seed)
    picture(folder / "val/a/1.bmp", validation)
    return "capsnet", ""


def sounds(folder, content=0, label=0, validation=0):
    names = {
        "train/a_1": 1,
        f"train/{'ab'[label]}_2": content,
        "train/b_3": 2,
        "val/a_1": validation,
    }
    for name, pitch in names.items():
        (folder / name).parent.mkdir(exist_ok=True)
        soundfile.write(folder / f"{name}.wav", np.sin(np.arange(800) * pitch), 8000)
    return "capsnet_speech", ""


def arrays(folder, content=0, label=0, validation=0):
    images = np.zeros((3, 28, 28), np.uint8)
    images[-1, -1, -1] = content
    test = {"x_test": images + validation, "y_test": [0, 1, 0]}
    np.savez(folder / "set.npz", x_train=images, y_train=[0, label, 1], **test)
    return "capsnet", "set.npz"


def captions(folder, content=0, label=0, validation=0):
    picture(folder / "a.bmp", content)
    picture(folder / "b.bmp", validation)
    rows = f"image,caption,split\na.bmp,{['a dog', 'dog a'][label]},train\nb.bmp,a cat,val\n"
    (folder / "captions.csv").write_text(rows)
    return "captioning_small", ""


def text(folder, content=0, label=0, validation=0):
    sides = {"train.en": content, "train.fr": label, "val.en": validation, "val.fr": 0}
    for name, choice in sides.items():
        (folder / name).write_text(f"one\n{['a dog', 'a cat'][choice]}\n")
    return "rnnsearch", ""


@pytest.mark.parametrize("make", [pairs, classes, sounds, arrays, captions, text])
def test_it_changes_with_the_training_examples_alone(tmp_path, make):
    (folder := tmp_path / "a/set").mkdir(parents=True)
    name, inner = make(folder)
    config, data, vocabulary = bind(load_config(name), folder / inner, {}, skip_bad=False)
    assert len(data.fingerprint) == 16

    def resumed(folder):
        for path in folder.rglob("*"):
            os.utime(path, (1, 1))
        return bind(config, folder / inner, vocabulary, skip_bad=False).data.fingerprint

    copy = shutil.copytree(folder, tmp_path / "b/copy")
    (copy / "notes.md").write_text("Unrelated.")
    assert resumed(copy) == data.fingerprint
    for change in ("validation", "content", "label"):
        shutil.rmtree(copy)
        copy.mkdir()
        make(copy, **{change: 1})
        assert (resumed(copy) == data.fingerprint) == (change == "validation"), change
