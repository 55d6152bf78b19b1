"""What the image families hold on the host stays within what they declare to the planner.

Functions that return arrays of the right shapes stand in for the compiled programs.
"""

import tracemalloc

import numpy as np
import pytest

from tests.support import TINY_PIX2PIX, noise, save_image
from train.common._sizes import MIB
from train.task._binding import bind, task_of
from train.task._config_files import load_config


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_within_plan(config, source, run, folder):
    """Making an example, and an evaluation, at least one of which is large enough to tell."""
    config, data, vocabulary = bind(config, source, {}, skip_bad=False)
    task, rng = task_of(config, vocabulary), np.random.default_rng(0)
    data.augment(data.train[0], rng)  # This imports what reading needs.
    example = peak_bytes(lambda: data.augment(data.train[0], rng))
    evaluation = peak_bytes(lambda: task.evaluate(data, run, folder))
    assert max(example, evaluation) > MIB / 4
    assert example <= data.reader_bytes + MIB / 8  # Pillow's buffers have a fixed size.
    program = task.evaluation_programs()[0]
    batch = program.batch["input"] if isinstance(program.batch, dict) else program.batch
    batches = 3 * batch.size * batch.dtype.itemsize
    assert evaluation <= data.reader_bytes + program.caller_bytes + batches


@pytest.mark.parametrize(
    ("classes", "keys"),
    [
        (4000, {"use_decoder": False}),
        (900, {"use_decoder": False}),
        (2, {"image_size": 160, "shift": 150}),
        (2, {"num_targets": 2, "overlay_shift": 150, "use_decoder": False}),
    ],
)
def test_capsnet(classes, keys, tmp_path):
    labels = {"y_train": np.arange(classes), "y_test": np.arange(40) % classes}
    images = {f"x{name[1:]}": np.zeros((len(y), 20, 20), np.uint8) for name, y in labels.items()}
    np.savez(tmp_path / "set.npz", **images, **labels)

    def run(name, batch):
        shape = (classes, 2) if name == "classify" else (160, 160, 1)
        return np.ones((len(batch), *shape), np.float32)

    config = load_config("capsnet", keys | {"class_width": 2, "batch_size": 16})
    assert_within_plan(config, tmp_path / "set.npz", run, tmp_path)


@pytest.mark.parametrize("colorize", [False, True])
@pytest.mark.parametrize("keys", [{"score_size": 512}, {"image_size": 128, "jitter": 4}])
def test_pix2pix(colorize, keys, tmp_path):
    save_image(tmp_path / "data/x.png", noise(8, 16))
    config = load_config("pix2pix", TINY_PIX2PIX | keys | {"colorize": colorize})

    def run(name, batch):
        return np.zeros((*batch["input"].shape[:3], config.channels[1]), np.float32)

    assert_within_plan(config, tmp_path / "data", run, tmp_path)


@pytest.mark.parametrize("colorize", [False, True])
@pytest.mark.parametrize("size", ["native", "trained"])
def test_pix2pix_predicts_a_large_picture_with_few_copies(colorize, size, tmp_path):
    source = save_image(tmp_path / "x.bmp", np.zeros((1000, 760, 3), np.uint8))
    config = load_config("pix2pix", TINY_PIX2PIX | {"colorize": colorize, "predict_size": size})
    job = config.task().prediction(source, tmp_path / "out", skip_bad=False)
    (program,) = job.programs
    shape = program.batch["input"].shape

    def run(name, batch):
        return np.zeros((*shape[:3], config.channels[1]), np.float32)

    batch_and_result = 4 * np.prod(shape[:3]) * sum(config.channels)
    assert peak_bytes(lambda: job.write(run)) <= program.caller_bytes + batch_and_result
    assert size == "trained" or program.caller_bytes + job.reader_bytes < 12 * 1000 * 760


@pytest.mark.parametrize(
    ("images", "keys"), [(1, {"image_size": 128, "crop_fraction": 0.25}), (150, {"image_size": 32})]
)
def test_captioning(images, keys, tmp_path, monkeypatch):
    monkeypatch.setattr("models.captioning._evaluation._THUMBNAIL_SIDE", 8)
    rows, rng = ["image,caption,split"], np.random.default_rng(0)
    for n in range(1 + images):
        save_image(tmp_path / f"data/{n}.bmp", noise(4, 4))
        caption = " ".join(f"w{word}" for word in rng.integers(50, size=40))
        rows.append(f"{n}.bmp,{caption},{'val' if n else 'train'}")
    (tmp_path / "data/captions.csv").write_text("\n".join(rows))

    def run(name, batch):
        ones = np.ones(8, np.int32)
        captions = np.ones((8, 1, 16), np.int32), 16 * ones[:, None], ones[:, None]
        return {"encode": np.ones((8, 8), "f"), "caption": captions, "score": (ones, ones)}[name]

    config = load_config("captioning_small", keys | {"encoder_width": 1})
    assert_within_plan(config, tmp_path / "data", run, tmp_path)
