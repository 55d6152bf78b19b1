"""The captioner from the command line: frozen on cached features, and then unfrozen."""

import json
import shutil

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp
from safetensors.numpy import save_file

from models.captioning._programs import Programs
from tests.models.captioning import oracle
from tests.models.text.support import assert_rows_kept, run_example
from tests.support import flags, read_lines, save_image
from train import export, fit, load
from train.cli import main
from train.data import read_image

COLOURS = {"red": (230, 20, 20), "grün": (20, 230, 20), "blue": (20, 20, 230)}
TINY = {
    "encoder_width": 2,
    "image_size": 32,
    "crop_fraction": 1,
    "encoder_dropout": 0,
    "train_projection": True,
    "embedding_size": 16,
    "hidden_size": 16,
    "dropout": 0,
    "batch_size": 4,
    "captions_per_image": 2,
    "word_count_threshold": 1,
    "learning_rate": 0.02,
    "eval_every": 150,
    "eval_images": 2,
}


def paint(path, colour, seed):
    noise = np.random.default_rng(seed).integers(20, size=(40, 48, 3))
    return save_image(path, np.uint8(noise + COLOURS[colour]))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("data"), ["image,caption,split"]
    for seed, colour in enumerate([*COLOURS] * 5):
        name = paint(folder / "images" / f"<i>{seed:02}.png", colour, seed).name
        lines.append(f"{name},A {colour} wall.,{'train' if seed < 12 else 'val'}")
    (folder / "captions.csv").write_text("\n".join(lines), encoding="utf-8")
    tensors = oracle.Checkpoint()
    tensors.vgg16(np.zeros((1, 32, 32, 3)), 2)
    save_file(dict(tensors), folder / "vgg.safetensors")
    return folder


def train(data, workdir, steps, *more):
    values = TINY | {"encoder_weights": data / "vgg.safetensors", "image_folder": data / "images"}
    words = ["--config=captioning", f"--data={data / 'captions.csv'}", f"--workdir={workdir}"]
    assert main([*words, f"--steps={steps}", *flags(values), *more]) == 0


def first_kernel(workdir, step):
    parts = ocp.load_checkpointables(workdir / "checkpoints" / str(step))
    return np.asarray(parts["variables"]["encoder/groups/0/0/kernel"])


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    """The workdir, and how many images the encoder saw."""
    folder, counts, encode = tmp_path_factory.mktemp("run"), [], Programs.encode

    def counting(self, *args):
        counts.append(len(features := encode(self, *args)))
        return features

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Programs, "encode", counting)
        train(data, folder, 200)
    return folder, sum(counts)


def test_it_learns_from_features_that_are_computed_once(run):
    workdir, encoded = run
    assert encoded == 12 + 2 + 3 * 4  # Each use of the cache first encodes a batch of noise.
    summary = json.loads((workdir / "summary.json").read_text())
    assert (summary["examples"], summary["rouge_l"]) == (12, 1)
    assert summary["cider"] > 2 * summary["cider_shuffled"]
    words = json.loads((workdir / "vocabulary.json").read_text())["words"]
    assert words == ["a", "wall", "blue", "grün", "red"]
    assert json.loads((workdir / "config.json").read_text())["config"]["max_length"] == 3


def test_eval_scores_every_image_and_writes_coco_results(run, tmp_path):
    workdir, _ = run
    assert [row["rouge_l"] for row in read_lines(workdir / "evaluations.jsonl")] == [1, 1]
    assert len(json.loads((workdir / "samples" / "results.json").read_text())) == 2
    assert main(["eval", f"--workdir={workdir}", f"--json={tmp_path / 'e.json'}"]) == 0
    scores = json.loads((tmp_path / "e.json").read_text())
    assert (scores["step"], scores["examples"]) == (200, 3)
    assert json.loads((workdir / "eval" / "results.json").read_text()) == [
        {"image_id": f"<i>{12 + n}.png", "caption": f"a {colour} wall"}
        for n, colour in enumerate(COLOURS)
    ]


def test_eval_reads_the_images_of_its_data_and_not_their_namesakes(run, tmp_path):
    paint(tmp_path / "data" / "<i>00.png", "blue", 100)  # The run's image of this name is red.
    (tmp_path / "data" / "captions.csv").write_text("image,caption\n<i>00.png,A blue wall.")
    words = [f"--workdir={run[0]}", f"--data={tmp_path / 'data'}", f"--json={tmp_path / 'e.json'}"]
    assert main(["eval", *words]) == 0
    assert json.loads((tmp_path / "e.json").read_text())["rouge_l"] == 1


def test_predict_captions_a_folder_and_ignores_its_own_gallery(run, tmp_path):
    colours = [*COLOURS, *COLOURS][:5]
    for n, colour in enumerate(colours):
        paint(tmp_path / f"<i>{n}.jpg", colour, 100 + n)
    words = ["predict", f"--workdir={run[0]}", f"--input={tmp_path}", f"--output={tmp_path}"]
    for _ in range(2):
        assert main(words) == 0
    rows = read_lines(tmp_path / "predictions.jsonl")
    assert [row["caption"] for row in rows] == [f"a {colour} wall" for colour in colours]
    page = (tmp_path / "index.html").read_text()
    assert ("&lt;i&gt;4.jpg" in page, "<i>" in page) == (True, False)
    assert (tmp_path / "gallery_images" / "4.jpg").exists()


def test_python_gives_the_commands_n_best_whatever_the_neighbours(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colours = [*COLOURS, *COLOURS][:5]
    files = [paint(tmp_path / f"in/{n}.jpg", colour, 100 + n) for n, colour in enumerate(colours)]
    words = [f"--workdir={run[0]}", "--input=in", "--output=out", "--config.n_best=3"]
    assert main(["predict", *words]) == 0
    records = read_lines(tmp_path / "out/predictions.jsonl")
    for record, file, colour in zip(records, files, colours, strict=True):
        texts, scores = zip(*(one.values() for one in record["n_best"]), strict=True)
        assert (record.pop("file"), texts[0], len(set(texts))) == (file.name, f"a {colour} wall", 3)
        assert list(scores) == sorted(scores, reverse=True)

    shutil.copy(files[0], "photo.jpg")
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/captions").symlink_to(run[0])
    example = run_example("captioning.md", 0)
    assert example["result"] == records[0]
    for model in example["model"], load(export(run[0], "x.safetensors"), overrides={"n_best": 3}):
        assert model.predict(files) == records
        assert model.predict([read_image(file) for file in files[::-1]]) == records[::-1]


def test_fine_tuning_keeps_the_rows_of_shared_words(run, tmp_path):
    pairs = [(np.zeros((8, 8, 3)), ["A pink wall", "a red wall", "pink"])] * 4
    keys = TINY | {"learning_rate": 1e-20}
    fit("captioning", overrides=keys, data=pairs, workdir=tmp_path, init_from=run[0], steps=1)
    old, new = (
        json.loads((w / "vocabulary.json").read_text())["words"] for w in (run[0], tmp_path)
    )
    assert new == [*old, "pink"]
    paths = [f"language/{name}" for name in ("embedding", "output", "output_bias")]
    assert_rows_kept(run[0], tmp_path, dict.fromkeys(paths, ([0, *old], [0, *new])))


def test_a_frozen_run_can_be_unfrozen_when_it_resumes(data, run, tmp_path):
    workdir = shutil.copytree(run[0], tmp_path / "run")
    pretrained = oracle.Checkpoint()
    pretrained.vgg16(np.zeros((1, 32, 32, 3)), 2)
    frozen = first_kernel(workdir, 200)
    np.testing.assert_array_equal(frozen, pretrained["features.0.weight"].transpose(2, 3, 1, 0))
    train(data, workdir, 202, "--config.finetune_after=100", "--allow_changes")
    assert 0 < np.abs(first_kernel(workdir, 202) - frozen).max() < 1e-4
    # The cached features were those of the images, and the language model carried on.
    before, after = (row["loss"] for row in read_lines(workdir / "metrics.jsonl")[199:201])
    assert after < 2 * before
