"""CapsNet from the command line, trained from a TFDS set that the test prepares."""

import json

import numpy as np
import pytest
import soundfile
import tensorflow_datasets as tfds

from models.capsnet._confusion import Confusion
from tests.support import flags, read_lines, save_image
from tests.tfds_sets import encoded, prepare_set
from train.cli import main
from train.task._binding import bind
from train.task._config_files import load_config

CLASSES = ["<b>left", "middle", "right"]
TINY = {
    "kernel_size": 3,
    "conv_channels": 8,
    "primary_types": 2,
    "class_width": 4,
    "decoder_width": 8,
    "routing_rounds": 2,
    "batch_size": 8,
    "learning_rate": 0.02,
    "shift": 1,
}


def stripe(label, seed):
    """A red bar, whose place is the class."""
    pixels = np.random.default_rng(seed).integers(40, size=(10, 15, 3), dtype=np.uint8)
    pixels[:, 5 * label + 1 : 5 * label + 4, 0] = 255
    return pixels


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    root, folder = tmp_path_factory.mktemp("tfds"), tmp_path_factory.mktemp("run")
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=CLASSES)}
    splits = {
        name: [{"image": encoded(stripe(n % 3, n)), "label": n % 3} for n in seeds]
        for name, seeds in {"train": range(30), "validation": range(30, 40)}.items()
    }
    prepare_set(root, "stripes", features, splits)
    words = ["--config=capsnet", "--data=tfds:stripes", f"--workdir={folder}", *flags(TINY)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(root))
        assert main([*words, "--steps=60"]) == 0
    return folder


def test_it_takes_its_sizes_from_the_data_and_learns(workdir):
    config = json.loads((workdir / "config.json").read_text())["config"]
    assert (config["image_size"], config["channels"], config["num_classes"]) == ([10, 15], 3, 3)
    summary = json.loads((workdir / "summary.json").read_text())
    assert (summary["examples"], summary["accuracy"]) == (30, 1)
    page = (workdir / "index.html").read_text()
    assert "&lt;b&gt;left" in page
    assert "<b>" not in page
    for picture in ("2_reconstruction", "0_sweep_3"):
        assert f"samples/{picture}.png" in page
        assert (workdir / "samples" / f"{picture}.png").exists()


def test_eval_keeps_the_runs_classes_on_data_that_lacks_one(workdir, tmp_path, capsys):
    for name, label in {"middle/a": 1, "right/b": 2, "right/c": 2, "right/wrong": 0}.items():
        save_image(tmp_path / "data" / f"{name}.png", stripe(label, 0).repeat(2, 0).repeat(2, 1))
    words = [f"--workdir={workdir}", f"--data={tmp_path / 'data'}", f"--json={tmp_path / 'e.json'}"]
    assert main(["eval", *words]) == 0
    scores = json.loads((tmp_path / "e.json").read_text())
    assert (scores["accuracy"], scores["classes"]) == (0.75, CLASSES)
    assert scores["confusion_matrix"] == [[0, 0, 0], [0, 1, 0], [1, 0, 2]]
    assert scores["confusion_counts"] == {
        "true": ["middle", "right", "right"],
        "predicted": ["middle", "<b>left", "right"],
        "count": [1, 1, 2],
    }
    assert ["right", "1", "0", "2"] in map(str.split, capsys.readouterr().out.splitlines())


def test_predict_names_the_class_of_each_file(workdir, tmp_path, capsys):
    for n in range(11):
        save_image(tmp_path / "in" / f"{n:02}.png", stripe(n % 3, 100 + n))
    words = ["predict", f"--workdir={workdir}", f"--output={tmp_path}"]
    assert main([*words, f"--input={tmp_path / 'in'}"]) == 0
    rows = read_lines(tmp_path / "predictions.jsonl")
    assert [(row["file"], row["class"]) for row in rows] == [
        (f"{n:02}.png", CLASSES[n % 3]) for n in range(11)
    ]
    assert main([*words, f"--input={tmp_path / 'in'}", "--config.batch_size=3"]) == 0
    assert [row["scores"] for row in read_lines(tmp_path / "predictions.jsonl")] == [
        pytest.approx(row["scores"], abs=1e-5) for row in rows
    ]
    soundfile.write(tmp_path / "word.wav", np.zeros(800), 8000)
    assert main([*words, f"--input={tmp_path / 'word.wav'}"]) == 2
    assert "holds sounds, but the model learnt from images" in capsys.readouterr().err


@pytest.mark.parametrize(("labels", "side"), [([0, 1, 2], 36), ([[0, 1], [1, 2], [0, 2]], 28)])
def test_two_targets_are_overlaid_unless_the_data_already_is(tmp_path, labels, side):
    np.savez(tmp_path / "set.npz", x=np.zeros((3, 28, 28), np.uint8), y=np.array(labels))
    config = load_config("capsnet", {"num_targets": 2})
    for _ in range(2):  # Afresh, and then with the sizes that a run stores.
        data = config.task().data(str(tmp_path / "set.npz"), skip_bad=False)
        config = load_config(config, data.config_values)
        example = data.train[0](np.random.default_rng(0))
        assert (example["image"].shape, example["present"].sum()) == ((side, side, 1), 2)
        assert config.shape == (side, side, 1)


def test_a_shift_that_can_blank_an_image_is_unfit_to_train():
    def reason(shift):
        task = load_config("capsnet", {"shift": shift}).task()
        return task.data(None, skip_bad=False).unfit_to_train

    assert reason(27) is None
    assert "Set shift below 28" in reason(28)


@pytest.mark.parametrize("count", [1000, 1001])
def test_many_classes_are_counted_in_full_and_listed_by_their_commonest_mistakes(count):
    confusion = Confusion([f"c{n}" for n in range(count)])
    for truth, guess in [(5, 5)] * 3 + [(1, 2)] + [(999, 7)] * 2:
        confusion.add({truth}, {guess})
    assert confusion.table() == [
        {"true": "c999", "taken for": "c7", "times": "2"},
        {"true": "c1", "taken for": "c2", "times": "1"},
    ]
    details = confusion.details()
    assert details["confusion_counts"]["count"] == [1, 3, 2]
    assert ("confusion_matrix" in details) == (count == 1000)


def test_data_with_two_labels_sets_num_targets_on_a_resume_too(tmp_path):
    np.savez(tmp_path / "set.npz", x=np.zeros((2, 28, 28), np.uint8), y=np.array([[0, 2], [1, 2]]))
    first = bind(load_config("capsnet"), tmp_path / "set.npz", {}, skip_bad=False)
    again = bind(load_config("capsnet"), tmp_path / "set.npz", first.vocabulary, skip_bad=False)
    assert (again.config, again.config.num_targets) == (first.config, 2)
