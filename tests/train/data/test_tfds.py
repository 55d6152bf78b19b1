import json
import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tensorflow_datasets as tfds

from tests.support import ROOT, noise
from tests.tfds_sets import define_set, encoded, prepare_set
from train import InputError
from train.data import _tfds, open_tfds, read_image
from train.data._request import Request, reading

RGB = noise(4, 6)
CLEAR = np.zeros((2, 2, 4), np.uint8)
SITE = """
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf
from tests.tfds_sets import define_set

def needy():
    yield {"text": str(tf.io.gfile)}

define_set("fresh", {"text": tfds.features.Text()}, {"train": [{"text": "hello"}]})
define_set("needy", {"text": tfds.features.Text()}, {"train": needy()})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    features = {
        "image": tfds.features.Image(),
        "label": tfds.features.ClassLabel(names=["cat", "dog"]),
        "captions": tfds.features.Sequence({"text": tfds.features.Text()}),
    }
    examples = [
        {"image": encoded(pixels), "label": label, "captions": {"text": ["a", "é"]}}
        for pixels, label in ((RGB, "dog"), (CLEAR, "cat"))
    ]
    options = {"config": "small", "supervised_keys": ("image", "label")}
    prepare_set(root, "pets", features, {"train": examples[:1]}, version="1.9.0", **options)
    splits = {"train": examples, "test": examples[:1]}
    return prepare_set(root, "pets", features, splits, version="1.10.0", **options)


@pytest.fixture(autouse=True)
def data_dir(folder, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(folder.parents[2]))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Child processes know two more sets, and cannot import TensorFlow."""
    (tmp_path / "sitecustomize.py").write_text(SITE)
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError(name='tensorflow')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{ROOT}")


@pytest.mark.parametrize(
    ("name", "count"),
    [("pets", 2), ("pets/small", 2), ("pets/small:1.9.0", 1), ("pets:1.*.*", 2), ("{folder}", 2)],
)
def test_a_prepared_set_is_found_by_name_or_folder(folder, name, count):
    assert len(open_tfds("tfds:" + name.format(folder=folder))["train"]) == count


def test_records_hold_encoded_images():
    found = open_tfds("tfds:pets")
    assert {split: len(records) for split, records in found.items()} == {"train": 2, "test": 1}
    assert (found.images, found.class_labels) == (("image",), ("label",))
    assert found.info.features["label"].names == ["cat", "dog"]
    first, second = found["train"]
    assert (first["label"], list(first["captions"]["text"])) == (1, [b"a", "é".encode()])
    np.testing.assert_array_equal(read_image(first["image"]), RGB)
    np.testing.assert_array_equal(read_image(second["image"]), np.full((2, 2, 3), 255))


def test_tfds_loads_only_when_used_and_tensorflow_never(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os._exit(9)")
    script = (
        "import sys, train.data; assert 'tensorflow_datasets' not in sys.modules;"
        "assert train.data.open_tfds('tfds:pets')['train'][0]['label'] == 1"
    )
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.usefixtures("site")
def test_an_unprepared_set_is_prepared_by_another_process():
    assert list(open_tfds("tfds:fresh")["train"]) == [{"text": b"hello"}]


@pytest.mark.usefixtures("site")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("needy", r'pip install "\.\[tensorflow\]"'),
        ("frehs", "no data set frehs.*Did you mean fresh"),
        ("someone:pets", "Community"),
        ("/no/such/folder", "dataset_info.json"),
    ],
)
def test_sets_that_cannot_be_had_are_explained(name, cause):
    with pytest.raises(InputError, match=cause):
        open_tfds(f"tfds:{name}")


def test_a_damaged_or_tfrecord_folder_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    next(copy.glob("*-train.array_record*")).write_bytes(b"?")
    with pytest.raises(InputError, match=r"copy \(train\) cannot be read at record 0"):
        open_tfds(f"tfds:{copy}")["train"][0]
    info = copy / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    with pytest.raises(InputError, match="copy is not prepared as ArrayRecord"):
        open_tfds(f"tfds:{copy}")
    info.write_text("{")
    with pytest.raises(InputError, match="copy cannot be opened"):
        open_tfds(f"tfds:{copy}")


def test_a_set_of_many_shards_keeps_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(_tfds, "_OPEN_SHARDS", 4)
    with tfds.core.registered.skip_registration():
        define = define_set("wide", {"n": np.int64}, {"train": [{"n": n} for n in range(24)]})
        builder = define(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=24))
    records, before = open_tfds(f"tfds:{builder.data_dir}")["train"], psutil.Process().num_fds()
    for index in range(24):
        assert records[index]["n"] == index
        assert psutil.Process().num_fds() <= before + 4


def test_a_set_cannot_name_a_module_to_import(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    text = (copy / "features.json").read_text()
    own = "tensorflow_datasets.core.features.image_feature.Image"
    (copy / "features.json").write_text(text.replace(own, "colorsys.Image"))
    with pytest.raises(InputError, match=r"colorsys\.Image, which is not TFDS's own"):
        open_tfds(f"tfds:{copy}")


def test_a_command_may_forbid_downloads():
    with reading(Request(download=False)):
        assert len(open_tfds("tfds:pets")["train"]) == 2
        with pytest.raises(InputError, match=r"tfds:absent is not prepared .* downloads nothing"):
            open_tfds("tfds:absent")
