"""An example's digest follows its input and its target, and not its name, its split or a size."""

import numpy as np
import pytest
import soundfile

from tests.support import noise, save_image
from train.task._binding import bind
from train.task._config_files import load_config

# The seeds of each example's input and target.
SPLITS = {"train": [(1, 0), (2, 1)], "val": [(1, 0), (3, 0), (1, 1)]}
EXAMPLES = [(s, f"{s}{n}", *seeds) for s, own in SPLITS.items() for n, seeds in enumerate(own)]


def pairs(folder):
    for split, name, content, target in EXAMPLES:
        save_image(folder / f"{split}/A/{name}.png", noise(8, 8, content))
        save_image(folder / f"{split}/B/{name}.png", noise(8, 8, target))
    return "pix2pix", folder


def pictures(folder):
    for split, name, content, target in EXAMPLES:
        save_image(folder / f"{split}/{target}/{name}.png", noise(8, 8, content))
    return "capsnet", folder


def sounds(folder):
    for split, name, content, target in EXAMPLES:
        (folder / f"{split}/{target}").mkdir(parents=True, exist_ok=True)
        tone = np.sin(np.arange(800) * content)
        soundfile.write(folder / f"{split}/{target}/{name}.wav", tone, 8000)
    return "capsnet", folder


def arrays(folder):
    images = {f"x_{s}": [noise(8, 8, content) for content, _ in own] for s, own in SPLITS.items()}
    labels = {f"y_{s}": [target for _, target in own] for s, own in SPLITS.items()}
    np.savez(folder / "set.npz", **images, **labels)
    return "capsnet", folder / "set.npz"


def captions(folder):
    rows = ["image,caption,split"]
    for split, name, content, target in EXAMPLES:
        save_image(folder / f"{name}.png", noise(8, 8, content))
        rows.append(f"{name}.png,thing {target},{split}")
    (folder / "captions.csv").write_text("\n".join(rows))
    return "captioning", folder


def digests(name, source, **keys):
    data = bind(load_config(name, keys), source, {}, skip_bad=False).data
    return [[split.digest(n) for n in range(len(split))] for split in (data.train, data.validation)]


@pytest.mark.parametrize("make", [pairs, pictures, sounds, arrays, captions])
def test_only_the_copy_of_a_training_example_shares_its_digest(make, tmp_path):
    name, source = make(tmp_path)
    train, validation = digests(name, source, image_size=256)
    assert (validation[0], len({*train, *validation})) == (train[0], 4)
    assert digests(name, source, image_size=512) == [train, validation]


@pytest.mark.parametrize("name", ["capsnet", "capsnet_speech", "captioning", "pix2pix"])
def test_no_two_examples_of_a_sample_share_a_digest(name):
    train, validation = digests(name, None)
    assert len({*train, *validation}) == len(train) + len(validation)
