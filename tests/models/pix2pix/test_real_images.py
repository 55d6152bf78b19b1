"""Other channels and depths, and crops at full resolution."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import train
from models.pix2pix._pictures import jitter
from tests.support import TINY_PIX2PIX, flags, noise, save_image
from train import InputError
from train.cli import main
from train.data import ImagePair, write_raster
from train.task._binding import bind
from train.task._config import as_stored, config_values, continued
from train.task._config_files import load_config


def config_with(**values):
    return load_config("pix2pix", TINY_PIX2PIX | values)


def bound(folder, **values):
    config, data, _ = bind(config_with(**values), folder, {}, skip_bad=False)
    return config, data


def unchanged(name, batch):
    """Stands in for the generator."""
    return batch["input"]


def save_pair(folder, a, b, suffix="png"):
    for side, image in (("A", a), ("B", b)):
        write_raster(folder / side / f"x.{suffix}", image)


def test_crops_of_photographs_teach_a_16_bit_depth_map(tmp_path, monkeypatch):
    def photograph(seed, height, width):
        return np.asarray(Image.fromarray(noise(5, 8, seed)).resize((width, height)))

    def depth(photo):
        return np.rint(photo @ [150.0, 20, -60] + 20_000).astype(np.uint16)

    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate([*(f"train/{{}}/{n}.png" for n in range(8)), "val/{}/x.png"]):
        photo = photograph(seed, 40 + seed, 64)
        save_image(tmp_path / "data" / name.format("A"), photo)
        save_image(tmp_path / "data" / name.format("B"), depth(photo))
    keys = {"preprocess": "crop", "image_size": 32, "levels": 2, "ngf": 8, "use_gan": False}
    keys |= {"learning_rate": 0.01, "constant_epochs": 10, "decay_epochs": 30}
    assert main(["--config=pix2pix", "--data=data", "--workdir=run", *flags(keys)]) == 0
    assert main(["predict", "--workdir=run", "--input=data/val/A", "--output=out"]) == 0
    result, target = np.asarray(Image.open("out/x.png")), depth(photo)
    assert (result.dtype, result.shape) == (np.uint16, target.shape)
    assert len(np.unique(result)) > 256
    error, guessing = (np.abs(x - np.float64(target)).mean() for x in (result, np.median(target)))
    print(f"error {error:.0f}, guessing {guessing:.0f}, levels {len(np.unique(result))}")
    assert error < guessing / 4
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["val_l1"] * 65535 / 2 == pytest.approx(error, rel=0.5)
    np.testing.assert_array_equal(train.load("run").predict([photo])[0], result, strict=True)


@pytest.mark.parametrize(
    ("name", "result", "channels", "dtype", "ends"),
    [
        ("x.tif", "x.tif", 1, "int16", (-1024, 3071)),
        ("x.tif", "x.tif", 6, "uint16", (0, 4095)),
        ("x.tif", "x.tif", 3, "float32", (-4, 4)),
        ("x.tif", "x.tif", 4, "uint8", (0, 255)),
        ("x.png", "x.png", 4, "uint8", (0, 255)),
        ("x.tif", "x.png", 1, "uint16", (0, 65535)),
        ("x.npy", "x.npy", 5, "int16", (-9, 9)),
    ],
)
def test_a_result_has_the_targets_channels_type_and_range(
    name, result, channels, dtype, ends, tmp_path
):
    """The target is the input on another scale, so that the network has nothing to change."""
    source = np.random.default_rng(0).integers(-50, 51, (20, 70, channels), np.int16)
    source[0, :2] = [[-50], [50]]
    target = (source + 50.0) / 100 * (ends[1] - ends[0]) + ends[0]
    target = (target if dtype == "float32" else np.rint(target)).astype(dtype)
    if name == "x.png":
        source = target
    write_raster(tmp_path / "data/B" / name, source)
    write_raster(tmp_path / "data/A" / result, target)
    config, _ = bound(tmp_path / "data", direction="BtoA", predict_size="native")
    task = load_config("pix2pix", json.loads(json.dumps(config_values(config)))).task()
    assert task.batch_shapes()[0]["target"].shape == (1, 16, 16, channels)

    job = task.prediction(tmp_path / "data/B", tmp_path / "out", skip_bad=False)
    assert (job.files, job.write(unchanged)) == ([result], 1)
    read = {"tif": tifffile.imread, "npy": np.load, "png": Image.open}[result[2:]]
    written = np.asarray(read(tmp_path / "out" / result))
    written = np.moveaxis(written, 0, 2) if result == "x.tif" and channels > 3 else written
    assert written.dtype == dtype
    np.testing.assert_allclose(np.atleast_3d(written), target, atol=1e-5 if "f" in dtype else 1)
    np.testing.assert_array_equal(task.predictor([source]).results(unchanged), [written])


def test_a_stated_range_is_a_window_on_signed_values(tmp_path):
    slices = np.tile(np.int16([-1024, -100, 100, 3071]), (16, 4))[..., None]
    save_pair(tmp_path, slices, slices, "tif")
    config, data = bound(tmp_path, input_range="-200,200", jitter=1, flip=False)
    example = data.augment(data.train[0], np.random.default_rng(0))
    assert example["input"][0, :4, 0].tolist() == [-1, -0.5, 0.5, 1]
    assert example["target"][0, :4, 0] == pytest.approx(np.array([0, 924, 1124, 4095]) / 2047.5 - 1)
    with pytest.raises(InputError, match="it has 8 bits, but each input has 1 channel of int16"):
        config.task().predictor([noise(16, 16)])


def test_an_earlier_run_keeps_three_channels_and_the_depth_of_each_input(tmp_path):
    grey = noise(16, 16)[..., :1]
    save_pair(tmp_path, grey, grey * np.uint16(3))
    for version in (1, 2):
        resumed = continued(config_with(), {}, TINY_PIX2PIX, version)
        config, data, _ = bind(resumed, tmp_path, {}, skip_bad=False)
        stored = as_stored(config_with(), TINY_PIX2PIX | {"pair_aspects": ()}, version)
        assert config_values(config) == config_values(stored)
        np.testing.assert_array_equal(data.train[0].b, grey.repeat(3, 2) * np.uint16(3))
    results = config.task().predictor([grey, grey * np.uint16(257)]).results(unchanged)
    np.testing.assert_array_equal(results[0], grey.repeat(3, 2), strict=True)
    np.testing.assert_array_equal(results[1], grey.repeat(3, 2) * np.uint16(257), strict=True)


def test_keys_that_were_never_bound_score_grey_pairs_as_rgb(tmp_path):
    save_pair(tmp_path / "data", *np.uint8([0, 51]).repeat(256).reshape(2, 16, 16, 1))
    task = config_with().task()

    def run(name, batch):
        assert batch["input"].shape == (1, 16, 16, 3)
        return batch["input"]

    found = task.evaluate(task.data(str(tmp_path / "data"), skip_bad=False), run, tmp_path)
    assert found.metrics == pytest.approx({"train_l1": 0.4})


def test_the_gallery_shows_each_channel_of_a_stack(tmp_path):
    stack = np.broadcast_to(np.uint8([0, 10, 20, 30, 40]), (16, 16, 5))
    save_pair(tmp_path / "data", stack, stack, "tif")
    config, data = bound(tmp_path / "data")
    (row,) = config.task().evaluate(data, unchanged, tmp_path).samples
    sheet = np.asarray(Image.open(row["output, channels 1 to 5"]))
    assert sheet[8::17, 8::17].tolist() == [[0, 10, 20], [30, 40, 255]]


def test_crops_keep_the_resolution_and_reach_every_place_of_a_rectangle():
    config, image = config_with(preprocess="crop", flip=False), noise(17, 20)
    rng, seen = np.random.default_rng(0), set()
    for _ in range(100):
        example = jitter(config, ImagePair("", image, 255 - image), rng)
        np.testing.assert_allclose(example["input"], -example["target"], atol=1e-6)
        seen.add(np.rint((example["input"] + 1) * 127.5).astype(np.uint8).tobytes())
    assert seen == {image[i : i + 16, j : j + 16].tobytes() for i in range(2) for j in range(5)}


@pytest.mark.parametrize("size", [(16, 16), (37, 50), (5, 33)])
def test_the_score_of_crops_counts_every_pixel_once(size, tmp_path):
    a, b = noise(*size, seed=1), noise(*size, seed=2)
    save_pair(tmp_path / "data", a, b)
    config, data = bound(tmp_path / "data", preprocess="crop", score_size=8)
    assert data.augment(data.train[0], np.random.default_rng(0))["input"].shape == (16, 16, 3)
    score = config.task().evaluate(data, unchanged, tmp_path).metrics["train_l1"]
    assert score == pytest.approx(np.abs(a / 127.5 - b / 127.5).mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("preprocess", "seen"),
    [("resize_and_crop", (16, 16)), ("crop", (256, 128)), ("scale_width_and_crop", (128, 64))],
)
def test_prediction_has_the_scale_of_the_crops(preprocess, seen):
    job = config_with(preprocess=preprocess, jitter=4).task().predictor([noise(200, 100)])
    assert [program.batch["input"].shape[1:3] for program in job.programs] == [seen]
    assert job.results(unchanged)[0].shape == (200, 100, 3)


def test_many_sizes_use_each_program_in_one_stretch_and_come_back_in_order():
    images = [noise(height, 30) for height in (10, 130, 70, 20, 140, 60)]
    job, names = config_with(predict_size="native").task().predictor(images), []
    results = job.results(lambda name, batch: names.append(name) or batch["input"])
    assert names == [f"generate 64x{height}" for height in (192, 192, 128, 64, 64, 64)]
    assert [result.tobytes() for result in results] == [image.tobytes() for image in images]


def test_pairs_from_python_are_read_like_their_files(tmp_path):
    a, b = noise(16, 20), noise(16, 20)[..., :1] * np.uint16(9)
    save_pair(tmp_path, a, b)
    config, stored = bound(tmp_path, validation_pairs=0)
    fingerprints = set()
    for data in [(a[None], b[None]), [(a, b[..., 0])], ([tmp_path / "A/x.png"], [b])]:
        given = config_with().task().given_data({"train": data, "validation": data})
        assert given.config_values == stored.config_values
        np.testing.assert_array_equal(given.train[0].b, b, strict=True)
        assert (
            "val_l1"
            in config.task().evaluate(given, lambda _, x: x["input"][..., :1], tmp_path).metrics
        )
        fingerprints.add(given.fingerprint)
    other = config.task().given_data({"train": ([a], [b + np.uint16(1)])})
    assert (len(fingerprints), other.fingerprint in fingerprints) == (1, False)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (([noise(8, 8)], []), r"have \[0, 1\] images"),
        ({"input": [noise(8, 8)]}, "not a sequence of images"),
        ([(noise(8, 8),) * 3], "has 3 parts"),
        (([noise(8, 8)], [7]), r"train\[0\] B: an array of int64"),
        ([], "The data is empty"),
    ],
)
def test_other_forms_from_python_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        config_with().task().given_data({"train": data})


def test_crops_refuse_sides_of_two_scales(tmp_path):
    save_pair(tmp_path, noise(20, 30), noise(40, 60))
    with pytest.raises(InputError, match=r"it is 30x20, but .* is 60x40; crops need one size"):
        bound(tmp_path, preprocess="crop")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"target_type": "uint8", "target_range": "0,4095"}, "uint8 cannot hold"),
        ({"colorize": True, "target_channels": 1}, "colorize reads RGB"),
        ({"input_range": "5,1"}, "black and then a higher one"),
    ],
)
def test_keys_that_contradict_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        config_with(**values)
