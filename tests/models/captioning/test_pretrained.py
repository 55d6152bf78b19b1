import json
import re

import httpx2
import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.utils import hf_raise_for_status
from safetensors.numpy import save_file

from tests.models.captioning import oracle
from tests.support import assert_close, run_program
from train import InputError
from train.step._model import AbstractModel
from train.task._config_files import load_config

PIXELS = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)


def checkpoint(encoder):
    """Tensors as torchvision names and lays them out, and the features that they give."""
    tensors, x = oracle.Checkpoint(), (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    features = tensors.vgg16(x, 3) if encoder == "vgg16" else tensors.resnet(x, 3, encoder)
    return dict(tensors), features


def task_for(encoder, weights):
    values = {"encoder": encoder, "encoder_weights": str(weights), "encoder_width": 3}
    return load_config("captioning", values | {"image_size": 64, "batch_size": 2}).task()


@pytest.mark.parametrize("encoder", ["vgg16", "resnet18", "resnet50"])
def test_a_torchvision_file_gives_the_oracles_features(encoder, tmp_path):
    """VGG's last map is 2x2 here, so the order of flattening before fc6 matters."""
    tensors, expected = checkpoint(encoder)
    save_file(tensors, tmp_path / "weights.safetensors")
    task = task_for(encoder, tmp_path / "weights.safetensors")
    variables = {path: np.zeros(s.shape, "f") for path, s in AbstractModel(task).shapes.items()}
    variables |= {path: load() for path, load in task.pretrained_variables().items()}
    assert expected.std() > 0.01
    assert_close(run_program(task, task.evaluation_programs()[0], variables, PIXELS), expected)


def test_timms_vgg_from_the_hub_gives_the_same_weights(tmp_path, monkeypatch):
    tensors, _ = checkpoint("vgg16")
    save_file(tensors, tmp_path / "model.safetensors")
    for old, new, side in (("classifier.0", "fc1", 2), ("classifier.3", "fc2", 1)):
        tensors[f"pre_logits.{new}.weight"] = tensors.pop(f"{old}.weight").reshape(
            192, -1, side, side
        )
        tensors[f"pre_logits.{new}.bias"] = tensors.pop(f"{old}.bias")
    save_file(tensors, tmp_path / "timm")
    hub = {("timm/vgg16.tv_in1k", "model.safetensors"): tmp_path / "timm"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: hub[key])
    timm, torchvision = (
        {path: load() for path, load in task_for("vgg16", source).pretrained_variables().items()}
        for source in ("none", tmp_path)
    )
    np.testing.assert_equal(timm, torchvision)
    with pytest.raises(InputError, match="Cannot download someone/else"):
        task_for("vgg16", "someone/else").pretrained_variables()


def in_transformers(name):
    for old, new in [
        (r"^conv1", "embedder.embedder.convolution"),
        (r"^bn1", "embedder.embedder.normalization"),
        (r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers"),
        (r"conv(\d)", lambda found: f"layer.{int(found[1]) - 1}.convolution"),
        (r"bn(\d)", lambda found: f"layer.{int(found[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    ]:
        name = re.sub(old, new, name)
    return name


@pytest.mark.parametrize(("encoder", "prefix"), [("resnet18", ""), ("resnet50", "resnet.")])
def test_a_transformers_file_gives_the_same_weights(encoder, prefix, tmp_path):
    tensors, _ = checkpoint(encoder)
    save_file(tensors, tmp_path / "torchvision")
    renamed = {prefix + in_transformers(name): values for name, values in tensors.items()}
    save_file(renamed | {"classifier.1.bias": np.zeros(1)}, tmp_path / "model.safetensors")
    ours, torchvision = (
        {path: load() for path, load in task_for(encoder, source).pretrained_variables().items()}
        for source in (tmp_path, tmp_path / "torchvision")
    )
    np.testing.assert_equal(ours, torchvision)
    (tmp_path / "config.json").write_text(json.dumps({"downsample_in_bottleneck": True}))
    with pytest.raises(InputError, match="has downsample_in_bottleneck=True"):
        task_for(encoder, tmp_path).pretrained_variables()


@pytest.mark.parametrize(
    "extra", ["layer1.0.se.fc1.weight", "layer1.0.conv1.bias", "conv_head.weight"]
)
def test_a_layer_that_would_be_dropped_is_refused_and_the_classifier_is_not(extra, tmp_path):
    spare = dict.fromkeys(("fc.weight", "fc.bias", "bn1.num_batches_tracked"), np.zeros(1))
    tensors = checkpoint("resnet18")[0] | spare
    save_file(tensors, tmp_path / "plain")
    assert task_for("resnet18", tmp_path / "plain").pretrained_variables()
    save_file(tensors | {extra: np.zeros(1)}, tmp_path / "more")
    with pytest.raises(InputError, match=f"no place for 1 of its arrays, such as {extra}"):
        task_for("resnet18", tmp_path / "more").pretrained_variables()


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (401, "GatedRepo", "gated repo"),
        (401, "RepoNotFound", "Repository Not Found"),
        (404, "EntryNotFound", "Entry Not Found"),
    ],
)
def test_a_failed_download_gives_the_hubs_reason(status, code, cause, monkeypatch):
    def download(name, file):
        request = httpx2.Request("HEAD", f"http://127.0.0.1/{name}/resolve/main/{file}")
        hf_raise_for_status(
            httpx2.Response(status, headers={"X-Error-Code": code}, request=request)
        )

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=f"{status} Client Error.*{cause}"):
        task_for("vgg16", "someone/else").pretrained_variables()


def test_only_the_word_random_gives_random_weights(tmp_path):
    assert task_for("vgg16", "Random").pretrained_variables() == {}
    tensors, _ = checkpoint("resnet18")
    save_file(tensors | {"layer1.2.conv1.weight": np.zeros(1)}, tmp_path / "resnet34")
    (tmp_path / "pickle.pth").write_bytes(b"\x80\x02}q\x00." * 4)
    for encoder, source, message in [
        ("vgg16", "weights/absent.safetensors", "do not exist"),
        ("vgg16", tmp_path / "pickle.pth", "not a safetensors file"),
        ("vgg16", tmp_path / "resnet34", "is missing"),
        ("resnet50", tmp_path / "resnet34", "but has the shape"),
        ("resnet18", tmp_path / "resnet34", "no place for 1 of its arrays, such as layer1.2"),
    ]:
        with pytest.raises(InputError, match=message):
            task_for(encoder, source).pretrained_variables()
