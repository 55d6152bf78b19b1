"""pix2pix from the command line: train, resume, eval and predict."""

import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from tests.support import compiled, flags, noise, random_variables, read_lines, save_image
from train import Context, InputError, export, load
from train.cli import main
from train.data import Fingerprint
from train.step._model import AbstractModel
from train.task._config_files import load_config

TINY = {"image_size": 64, "levels": 6, "ngf": 4, "ndf": 4, "discriminator_layers": 1}
SCHEDULE = {
    "checkpoint_every": 107,
    "constant_epochs": 1,
    "decay_epochs": 11,
    "learning_rate": 0.01,
    "lambda_l1": 1000,
}


def blocks(seed):
    return noise(4, 4, seed).repeat(16, 0).repeat(16, 1)


def train(data, workdir, *more):
    words = ["--config=pix2pix", f"--data={data}", f"--workdir={workdir}", *flags(TINY | SCHEDULE)]
    assert main([*words, *more]) == 0


def predict(workdir, source, output, *more):
    return main(
        ["predict", f"--workdir={workdir}", f"--input={source}", f"--output={output}", *more]
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The target is the input's negative."""
    folder = tmp_path_factory.mktemp("data")
    for seed, name in enumerate([*(f"train/{i}" for i in range(10)), "val/<b>x", "val/y"]):
        save_image(folder / f"{name}.png", np.hstack([blocks(seed), 255 - blocks(seed)]))
    return folder


@pytest.fixture(scope="module")
def workdir(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(data, folder)
    return folder


def test_it_learns_and_leaves_a_gallery(workdir):
    summary = json.loads((workdir / "summary.json").read_text())
    assert (summary["steps"], summary["examples"]) == (120, 10)
    assert summary["val_l1"] < 0.35  # A constant grey scores 0.5.
    page = (workdir / "index.html").read_text()
    pictures = set(re.findall(r'src="([^"]+)"', page))
    assert len(pictures) == 1 + 2 * 3
    assert all((workdir / name).is_file() for name in pictures)
    assert "&lt;b&gt;x.png" in page
    np.testing.assert_array_equal(Image.open(workdir / "samples/1_target.png"), 255 - blocks(11))


def test_resuming_mid_epoch_during_decay_is_bit_exact(data, workdir, tmp_path):
    run = shutil.copytree(workdir, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/120")
    log = run / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:107]))
    train(data, run)
    assert read_lines(log) == read_lines(workdir / "metrics.jsonl")


def test_a_run_of_3e6d872_on_lone_pictures_is_scored_but_does_not_just_resume(
    workdir, tmp_path, capsys
):
    files = [save_image(tmp_path / f"data/train/{seed}.png", blocks(seed)) for seed in range(10)]
    run = shutil.copytree(workdir, tmp_path / "run")
    as_it_read = {"validation_pairs": 0, "min_pair_aspect": 1.5, "check_pair_shapes": False}
    stored = json.loads((run / "config.json").read_text())
    stored["config"] = {k: v for k, v in stored["config"].items() if k not in as_it_read}
    stored |= {"config_version": 1, "fingerprint": f"task:{Fingerprint(*files)}"}
    stored |= {"data": str(tmp_path / "data"), "data_from_workdir": None}
    stored["config"]["pair_aspects"] = [1.0, 1.0]
    (run / "config.json").write_text(json.dumps(stored))
    assert main(["eval", f"--workdir={run}"]) == 0
    words = ["--config=pix2pix", f"--data={tmp_path / 'data'}", *flags(TINY | SCHEDULE)]
    capsys.readouterr()
    assert main([*words, f"--workdir={run}"]) == 2
    shown = capsys.readouterr()
    assert ("one picture" in shown.out, "not those that it was" in shown.err) == (True, True)
    assert main([*words, f"--workdir={run}", "--allow_changes"]) == 0
    assert main([*words, f"--workdir={tmp_path / 'new'}"]) == 2


def test_eval_repeats_the_runs_score_and_takes_other_data(data, workdir, tmp_path):
    def scores(*more):
        assert main(["eval", f"--workdir={workdir}", f"--json={tmp_path}/s.json", *more]) == 0
        return json.loads((tmp_path / "s.json").read_text())

    assert scores()["val_l1"] == json.loads((workdir / "summary.json").read_text())["val_l1"]
    assert scores(f"--data={data}/train")["examples"] == 10
    assert (workdir / "eval/index.html").is_file()


@pytest.mark.parametrize("size", ["native", "trained"])
def test_prediction_keeps_each_size_and_ignores_neighbours(workdir, tmp_path, size):
    sizes = {"wide": (48, 100), "dot": (1, 1), "deep/odd": (51, 51)}
    for name, (height, width) in sizes.items():
        save_image(tmp_path / f"in/{name}.JPG", noise(height, width))
    save_image(tmp_path / "in/val.png", blocks(11))
    mode = f"--config.predict_size={size}"
    assert predict(workdir, tmp_path / "in", tmp_path / "all", mode) == 0
    assert {n: Image.open(tmp_path / f"all/{n}.png").size[::-1] for n in sizes} == sizes
    shown = np.int16(Image.open(workdir / "samples/1_output.png"))
    np.testing.assert_array_equal(Image.open(tmp_path / "all/val.png"), shown)
    assert predict(workdir, tmp_path / "in/deep/odd.JPG", tmp_path / "one", mode) == 0
    assert (tmp_path / "one/odd.png").read_bytes() == (tmp_path / "all/deep/odd.png").read_bytes()


def test_a_moved_run_predicts_its_evaluations_output_from_pairs(data, workdir, tmp_path):
    moved = shutil.copytree(workdir, tmp_path / "moved")
    assert predict(moved, data / "val", tmp_path / "out") == 0
    assert (tmp_path / "out/y.png").read_bytes() == (workdir / "samples/1_output.png").read_bytes()


def test_python_predicts_what_the_command_does_whatever_the_neighbours(data, workdir, tmp_path):
    shown = np.asarray(Image.open(workdir / "samples/1_output.png"))
    model = load(workdir)
    (from_pair,) = model.predict([data / "val/y.png"])
    np.testing.assert_array_equal(from_pair, shown, strict=True)

    export(workdir, tmp_path / "x.safetensors")
    file = save_image(tmp_path / "x.png", blocks(11))
    inputs = [noise(20, 30), str(file), blocks(11), Image.open(file), blocks(11) / np.float32(255)]
    for trained in (model, load(tmp_path / "x.safetensors")):
        other, *results = trained.predict(inputs)
        assert other.shape == (20, 30, 3)
        np.testing.assert_array_equal(results, [shown] * 4)
    with pytest.raises(InputError, match=r"(?s)inputs\[1\]: an array of.*gone.png: No such"):
        model.predict([file, np.zeros(5), tmp_path / "gone.png"])


def test_dropout_stays_on_in_prediction():
    task = load_config("pix2pix", TINY).task()
    (program,), weights = task.evaluation_programs(), random_variables(task)

    def outputs(weights):
        model = AbstractModel(task).build(weights)
        model.eval()
        batch = {"input": blocks(0)[None] / np.float32(255)}
        keys = (jax.random.key(seed)[None] for seed in (0, 1))
        return [program.function(model, batch, Context(None, key)) for key in keys]

    first, second = compiled(outputs, weights)
    assert np.abs(first - second).max() > 1e-3


def test_prediction_that_cannot_fit_writes_nothing(workdir, tmp_path, capsys):
    source = save_image(tmp_path / "big.png", np.zeros((1500, 1500, 3), np.uint8))
    native = "--config.predict_size=native"
    assert predict(workdir, source, tmp_path / "out", "--memory_limit=80MiB", native) == 3
    assert "generate 1536x1536" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_prediction_never_replaces_its_inputs(workdir, tmp_path, capsys):
    original = save_image(tmp_path / "x.png", blocks(0)).read_bytes()
    assert predict(workdir, tmp_path, tmp_path) == 2
    assert "would replace" in capsys.readouterr().err
    assert (tmp_path / "x.png").read_bytes() == original


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 400), (16, 8 * 400 // 16)])
def test_a_sample_run_ends_before_its_rate_is_zero(batch_size, steps):
    task = load_config("pix2pix_small", {"batch_size": batch_size}).task()
    assert task.data(None, skip_bad=False).steps == steps


def test_the_sample_refuses_keys_that_it_would_ignore():
    task = load_config("pix2pix_small", {"a_folder": "photos"}).task()
    assert "would ignore a_folder. Give --data" in task.data(None, skip_bad=False).unfit_to_train


def test_colourisation_on_the_sample_keeps_the_lightness(tmp_path, capsys):
    values = TINY | {
        "colorize": True,
        "generator": "resnet",
        "residual_blocks": 1,
        "use_gan": False,
    }
    assert (
        main(["--config=pix2pix", f"--workdir={tmp_path}/run", "--steps=30", *flags(values)]) == 0
    )
    assert "synthetic" in capsys.readouterr().out
    grey = np.tile(np.linspace(90, 170, 50).astype(np.uint8), (30, 1))
    assert predict(tmp_path / "run", save_image(tmp_path / "grey.png", grey), tmp_path / "out") == 0
    result = Image.open(tmp_path / "out/grey.png")
    assert result.mode == "RGB"
    assert np.abs(np.int16(result.convert("L")) - grey).mean() < 10
