"""CapsNet from the command line, trained from a TFDS set that the test prepares."""

import json

import numpy as np
import pytest
import safetensors.numpy
import soundfile
import tensorflow_datasets as tfds
from PIL import Image

import train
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


@pytest.mark.parametrize("exported", [False, True])
def test_python_predicts_as_the_command_does(workdir, tmp_path, exported):
    path = train.export(workdir, tmp_path / "x.safetensors") if exported else workdir
    images = [stripe(n % 3, 200 + n) for n in range(10)] + [stripe(0, 0).repeat(3, 0)]
    files = [save_image(tmp_path / "in" / f"{n:02}.png", x) for n, x in enumerate(images)]
    source = f"--weights={path}" if exported else f"--workdir={path}"
    assert main(["predict", source, f"--input={tmp_path / 'in'}", f"--output={tmp_path}"]) == 0
    expected = read_lines(tmp_path / "predictions.jsonl")
    assert [row.pop("file") for row in expected] == [file.name for file in files]
    model = train.load(path)
    for inputs in (files, images, map(str, files), map(Image.fromarray, images)):
        assert model.predict(inputs) == expected
    assert model.predict(np.stack(images[9::-1])) == expected[9::-1]
    # Each array has its own range, whatever its neighbours have.
    forms = [images[0] / 255, images[0].astype(float), images[0].transpose(2, 0, 1)] * 2
    for result in model.predict(forms):
        assert result["scores"] == pytest.approx(expected[0]["scores"], abs=2e-6)
    lengths = np.linalg.norm(model.model(images[0][None] / np.float32(255))[0], axis=-1)
    assert dict(zip(CLASSES, lengths, strict=True)) == pytest.approx(
        expected[0]["scores"], abs=1e-5
    )


def test_a_bad_input_is_named_by_its_place(workdir, tmp_path):
    model, good = train.load(workdir), stripe(0, 0)
    for bad, message in [
        (good[..., :2], r"inputs\[1\] has 2 channels"),
        (good - 0.5, r"inputs\[1\] holds values from -0.5.*value_range"),
        (good * np.nan, r"inputs\[1\].*NaN"),
        (None, r"inputs\[1\] is no array"),
        (tmp_path / "absent.png", "absent.png: No such file"),
        (tmp_path, "is a folder"),
        ((np.ones(800), 8000), r"inputs\[1\] is a sound, and inputs\[0\] an image"),
    ]:
        with pytest.raises(train.InputError, match=message):
            model.predict([good, bad])


def test_a_sound_gives_one_picture_as_a_file_and_as_samples(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, (4000, 2), np.int16)
    soundfile.write(file := tmp_path / "word.wav", samples, 16_000)
    task = load_config("capsnet_speech").task()
    task = task.with_vocabulary({"classes": list(range(41)), "audio": True})

    def pictures(job):
        seen = []
        job.results(lambda _, batch: seen.extend(batch) or np.ones((len(batch), 41, 4)))
        return seen

    floats = samples / 2**15
    forms = [(floats, 16_000), (16_000, samples), {"array": floats.T, "sampling_rate": 16_000}]
    bare = task.predictor([floats[:, 0]])
    assert "8000 samples a second" in bare.notes[0]
    expected, *others = pictures(task.predictor([file, *forms]))
    assert expected.std() > 0.01
    np.testing.assert_allclose(others, [expected] * 3, atol=1e-5)
    np.testing.assert_array_equal(pictures(bare), pictures(task.predictor([(floats[:, 0], 8000)])))


def test_fine_tuning_keeps_the_shared_classes_by_name(workdir, tmp_path, capsys):
    """Its rate is so low that the weights stay as they began."""
    data = np.stack([stripe(n % 2, n) for n in range(8)]), ["another", "right"] * 4
    config = load_config("capsnet", TINY | {"learning_rate": 1e-12})
    train.fit(config, data=data, workdir=tmp_path / "run", init_from=workdir, steps=1)
    printed = capsys.readouterr().out
    assert "Kept: conv, decoder/layers/0/bias, decoder/layers/1, decoder/layers/2, prim" in printed
    assert "routed/0/weights (1 of 2 along axis 1)" in printed
    old = safetensors.numpy.load_file(train.export(workdir, tmp_path / "old.safetensors"))
    file = train.export(tmp_path / "run", tmp_path / "new.safetensors", config)
    new = safetensors.numpy.load_file(file)
    for path, ours, theirs, fresh in [
        ("routed/0/weights", np.s_[:, 1], np.s_[:, 2], np.s_[:, 0]),
        ("decoder/layers/0/kernel", np.s_[4:], np.s_[8:], np.s_[:4]),
    ]:
        before, after = old.pop(path), new.pop(path)
        np.testing.assert_allclose(after[ours], before[theirs], atol=1e-9)
        assert np.abs(after[fresh] - before[fresh]).mean() > 0.01
    for path, before in old.items():
        np.testing.assert_allclose(new[path], before, atol=1e-9)
    scores = train.evaluate(file, config, data=data, output=tmp_path / "eval")
    assert (scores["classes"], scores["examples"]) == (["another", "right"], 8)
    assert "train_accuracy" in scores
    with pytest.raises(train.InputError, match=r"(?s)conv/kernel should.*with.* channels=3"):
        train.fit(
            config, data=(data[0][..., 0], data[1]), workdir=tmp_path / "x", init_from=workdir
        )


def test_data_with_some_of_the_inherited_classes_keeps_them_all():
    task = load_config("capsnet").task().starting_from({"classes": ["c", "b", "a"]})
    data = task.given_data({"train": (np.zeros((2, 28, 28), np.uint8), ["a", "c"])})
    assert data.vocabulary["classes"] == ["c", "b", "a"]
    assert data.train.items.labels.tolist() == [[2], [0]]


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
