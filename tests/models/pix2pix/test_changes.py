"""The manual's config files, which add a loss term and replace the generator."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image

import train
from models.pix2pix import Pix2PixConfig
from tests.support import ROOT, TINY_PIX2PIX, assert_close, noise, read_lines, save_image, take_step
from train import InputError
from train.cli import main
from train.step._model import AbstractModel
from train.task._config_files import load_config

MANUAL = (ROOT / "docs/pix2pix.md").read_text()
PREDICT, EDGES, GENERATOR = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def config_file(folder, source):
    assert len([line for line in source.splitlines() if line]) <= 13
    (path := folder / "mine.py").write_text(source)
    return str(path)


def test_the_edge_loss_is_logged_and_reaches_the_generator(tmp_path):
    keys = TINY_PIX2PIX | {"use_gan": False, "levels": 2}
    task = load_config(config_file(tmp_path, EDGES), keys).task()
    x, target = np.random.default_rng(0).uniform(-1, 1, (2, 1, 16, 16, 3)).astype("f")
    batch = {"input": x, "target": target}
    terms = task.config.loss_terms(None, batch, train.Context(None, None, shared=x))
    edges = [np.abs(np.diff(x, axis=n) - np.diff(target, axis=n)) for n in (1, 2)]
    assert_close(terms["edge"].total / terms["edge"].count, np.mean([e.mean() for e in edges]))

    state, metrics = take_step(task, batch)
    assert metrics["loss"] == pytest.approx(100 * metrics["l1"] + 10 * metrics["edge"])
    plain, _ = take_step(Pix2PixConfig(**keys).task(), batch)
    path = "generator/up/0/conv/kernel"
    with_edges, without = (each.optimizers["generator"][path] for each in (state, plain))
    assert np.abs(with_edges - without).max() > 0.01 * np.abs(without).max()


def test_the_replaced_generator_trains_and_predicts_at_its_own_sizes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = config_file(tmp_path, GENERATOR)
    words = [f"--config={file}", "--workdir=runs/facades"]
    tiny = ["--config.image_size=30", "--config.ndf=2", "--config.discriminator_layers=1"]
    assert main([*words, *tiny, "--steps=2"]) == 0
    assert "val_l1" in read_lines(tmp_path / "runs/facades/evaluations.jsonl")[-1]
    save_image(tmp_path / "labels.png", noise(50, 70))
    native = ["--config.predict_size=native", "--input=labels.png", "--output=out"]
    assert main(["predict", *words, *native]) == 0
    assert Image.open("out/labels.png").size == (70, 50)

    load, names = train.load, {}
    monkeypatch.setattr(train, "load", lambda path: load(path, file))
    exec(PREDICT, names)
    assert names["house"].shape == (50, 70, 3)

    with pytest.raises(InputError, match=r"image_size=31 back at that size.*it takes 33"):
        AbstractModel(load_config(file, {"image_size": 31}).task())
    with pytest.raises(InputError, match="too small for the discriminator"):
        AbstractModel(load_config(file, {"image_size": 6}).task())
    with pytest.raises(InputError, match="replaces the generator"):
        load_config(file, {"image_size": 30}).task().imported_variables({}, None)


def replaced(generator, **keys):
    class Mine(Pix2PixConfig):
        def network(self, rngs):
            model = super().network(rngs)
            model.generator = nnx.Sequential(generator)
            return model

    return Mine(**TINY_PIX2PIX | {"levels": 2, "predict_size": "native"} | keys).task()


def test_prediction_pads_to_the_multiple_that_the_replacement_needs():
    task = replaced(lambda x: x[:, ::5, ::5].repeat(5, 1).repeat(5, 2), image_size=30)
    (program,) = task.predictor([noise(50, 70)]).programs
    assert program.batch["input"].shape == (1, 65, 130, 3)
    with pytest.raises(InputError, match="does not take an image of 128x64"):
        replaced(lambda x: x + jnp.zeros((1, 16, 16, 3))).predictor([noise(50, 70)])


def test_a_wrong_result_is_named_and_a_fault_keeps_its_frames():
    with pytest.raises(InputError, match=r"into \(1, 16, 16, 1\). It must return \(1, 16, 16, 3\)"):
        AbstractModel(replaced(lambda x: x[..., :1]))

    def faulty(x):
        return x @ jnp.zeros((7, 7))

    with pytest.raises(TypeError) as fault:
        AbstractModel(replaced(faulty))
    assert "faulty" in [entry.name for entry in fault.traceback]
