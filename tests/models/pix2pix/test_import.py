"""Generators that PyTorch saved. scripts/generators_torch.py wrote them, and their outputs."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from orbax.checkpoint import v1 as ocp
from PIL import Image

from models.pix2pix import Pix2PixConfig
from tests.support import flags, noise, run_program, save_image
from train import InputError
from train.cli import main
from train.step._model import AbstractModel
from train.task._config import with_values
from train.weights._torch_files import TorchFile
from train.weights._weight_files import WeightFile

FOLDER = Path(os.environ.get("SNUGFIT_GENERATORS", Path(__file__).with_name("generators")))
KEYS = json.loads((FOLDER / "configs.json").read_text())
UNET = FOLDER / "unet_legacy_parallel.pth"
TINY = KEYS[UNET.stem] | {"dropout": 0, "ndf": 2, "discriminator_layers": 1}


def imported(file, keys):
    task = with_values(Pix2PixConfig(), keys).task()
    loaders = WeightFile(file).loaders(task, AbstractModel(task).shapes)
    return task, {path: load() for path, load in loaders.items()}


def generate(file, keys, image):
    task, variables = imported(file, keys | {"dropout": 0, "use_gan": False})
    return run_program(task, task.evaluation_programs()[0], variables, {"input": image})


@pytest.mark.parametrize("name", KEYS)
def test_the_output_is_pytorchs(name):
    side, channels = KEYS[name]["image_size"], 1 if KEYS[name].get("colorize") else 3
    image = np.sin(np.arange(side * side * channels) ** 2 % 1009, dtype=np.float32)
    output = generate(FOLDER / f"{name}.pth", KEYS[name], image.reshape(1, side, side, -1))
    expected = np.load(FOLDER / f"{name}.npy")
    kept = round(side / expected.shape[1])
    print(f"largest difference: {np.abs(output[:, ::kept, ::kept] - expected).max():.1e}")
    assert expected.std() > 0.1
    np.testing.assert_allclose(output[:, ::kept, ::kept], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", KEYS)
def test_a_mismatch_names_the_keys_that_match(name):
    other = {"levels": 2, "image_size": 28, "ngf": 3}
    with pytest.raises(InputError, match=f"{name}.pth.*--config.ngf=") as refusal:
        imported(FOLDER / f"{name}.pth", other)
    advice = dict(re.findall(r"--config\.(\w+)=(\w+)", str(refusal.value)))
    assert ("dropout" in advice) == ("dropout" in KEYS[name])
    task, variables = imported(FOLDER / f"{name}.pth", other | advice)
    wanted = {
        p: s.shape for p, s in AbstractModel(task).shapes.items() if p.startswith("generator/")
    }
    assert {path: array.shape for path, array in variables.items()} == wanted


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"model.model.3.bias": None},
            r"model.model.3.bias should have the shape \(3,\), but is m",
        ),
        ({"model.model.0.bias": (1,)}, "place for its 'model.model.0.bias'"),
        ({"attention.gamma": (1,)}, "place for its 'attention.gamma'"),
        ({"model.model.0.weight": (1, 3, 5, 5)}, r"but has \(1, 3, 5, 5\)"),
        ({"model.model.0.weight": (0, 3, 4, 4)}, "No config has a generator of its size"),
        ({"model.model.0.weight": None}, "not a pix2pix generator"),
        ({"model.model.0.weight": None, "model.0.weight": (1, 6, 4, 4)}, "a discriminator"),
    ],
)
def test_a_network_that_no_config_has_is_refused(change, cause, tmp_path):
    shapes = TorchFile(UNET).shapes | change
    arrays = {name: np.zeros(shape, "f") for name, shape in shapes.items() if shape is not None}
    safetensors.numpy.save_file(arrays, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=cause):
        imported(tmp_path / "other.safetensors", TINY)


def test_a_grey_generator_computes_the_red_of_the_one_that_it_was_cut_from(tmp_path):
    file = TorchFile(UNET)
    arrays = {name: file.read(name) for name in file.shapes}
    arrays["model.model.0.weight"] = arrays["model.model.0.weight"].sum(1, keepdims=True)
    arrays["model.model.3.weight"] = arrays["model.model.3.weight"][:, :1].copy()
    arrays["model.model.3.bias"] = arrays["model.model.3.bias"][:1]
    safetensors.numpy.save_file(arrays, grey := tmp_path / "grey.safetensors")
    with pytest.raises(InputError, match=r"--config.input_channels=1 --config.target_channels=1$"):
        imported(grey, TINY)
    image = noise(32, 32)[None, ..., :1] / np.float32(127.5) - 1
    output = generate(grey, TINY | {"input_channels": 1, "target_channels": 1}, image)
    np.testing.assert_allclose(output, generate(UNET, TINY, image.repeat(3, 3))[..., :1], atol=1e-4)


def test_a_resnet_of_other_channels_is_recognised(tmp_path):
    shapes = TorchFile(FOLDER / "resnet_legacy_shared.pth").shapes
    shapes |= {
        "model.1.weight": (1, 6, 7, 7),
        "model.19.weight": (2, 1, 7, 7),
        "model.19.bias": (2,),
    }
    arrays = {name: np.zeros(shape, "f") for name, shape in shapes.items()}
    safetensors.numpy.save_file(arrays, tmp_path / "x.safetensors")
    with pytest.raises(InputError, match=r"--config.input_channels=6 --config.target_channels=2$"):
        imported(tmp_path / "x.safetensors", KEYS["resnet_legacy_shared"])


def test_it_predicts_and_scores_without_training(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pixels = noise(32, 32)
    save_image(Path("in/x.png"), pixels)
    words = ["predict", f"--weights={UNET}", "--input=in", "--output=out"]
    assert main(words) == 2
    assert "Name their --config" in capsys.readouterr().err
    assert main([*words, "--config=pix2pix", *flags(TINY)]) == 0
    expected = generate(UNET, TINY, pixels[None].astype("f") / 127.5 - 1)[0]
    result = np.asarray(Image.open("out/x.png"))
    np.testing.assert_allclose(result, (expected + 1) * 127.5, atol=0.51)

    save_image(Path("pairs/x.png"), np.hstack([pixels, result]))
    words = ["eval", f"--weights={UNET}", "--data=pairs", "--json=s.json", "--config=pix2pix"]
    assert main([*words, *flags(TINY)]) == 0
    assert json.loads(Path("s.json").read_text())["val_l1"] < 1 / 255
    assert Path(f"runs/{UNET.stem}-eval/index.html").is_file()


def test_training_starts_from_the_generator_and_a_new_discriminator(tmp_path, capsys):
    words = ["--config=pix2pix", f"--init_from={UNET}", f"--workdir={tmp_path}/run", "--steps=1"]
    assert main(words) == 2
    assert "It matches --config.levels=5 --config.ngf=1\n" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert main([*words, *flags(TINY | {"learning_rate": 1e-6})]) == 0
    trained = ocp.load_checkpointables(tmp_path / "run/checkpoints/1")["variables"]
    for path, array in imported(UNET, TINY)[1].items():
        np.testing.assert_allclose(trained[path], array, atol=2e-6)
    assert np.std(trained["discriminator/layers/0/conv/kernel"]) == pytest.approx(0.02, rel=0.3)
