import dataclasses

import numpy as np
import pytest

from models.capsnet._examples import Examples
from tests.models.capsnet import oracle
from tests.support import TIGHT, assert_same_step, random_variables, take_step
from train import InputError
from train.advice._measure import random_batch
from train.data import Items
from train.step._model import AbstractModel
from train.step._programs import Split
from train.task._config_files import load_config

TINY = {
    "image_size": "11x14",
    "kernel_size": 3,
    "conv_channels": 4,
    "primary_types": 2,
    "primary_width": 3,
    "class_width": 5,
    "num_classes": 4,
    "decoder_width": 6,
    "batch_size": 5,
}
STACKED = {
    "channels": 3,
    "padding": "same",
    "hidden_layers": 1,
    "hidden_capsules": 7,
    "routing_rounds": 2,
    "routing_bias": True,
    "leaky": True,
    "standardize": True,
    "init": "original",
    "num_targets": 2,
}


@pytest.mark.parametrize(
    ("name", "values", "count"),
    [
        ("capsnet", {}, 8_215_568),
        ("capsnet", {"use_decoder": False, "routing_bias": True}, 6_804_224 + 160),
        ("capsnet_speech", {}, 6_585_584),
    ],
)
def test_parameter_counts(name, values, count):
    assert sum(AbstractModel(load_config(name, values).task()).parameter_counts().values()) == count


@pytest.mark.parametrize(("values", "split"), [({}, Split()), (STACKED, Split(microbatch_size=2))])
def test_the_losses_match_the_oracle_and_levers_change_nothing(values, split):
    config = load_config("capsnet", TINY | values)
    task = config.task()
    batch = random_batch(task.batch_shapes()[0], np.random.default_rng(0))
    unplanned = take_step(task, batch)
    expected = oracle.losses(random_variables(task), batch, config)
    expected["loss"] = expected["margin"] + 0.0005 * expected["reconstruction"]
    assert {name: unplanned[1][name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert_same_step(take_step(task, batch, split, recipe=TIGHT), unplanned)


@pytest.mark.parametrize(("typed", "size"), [("32", 32), ("36X60", (36, 60)), ("36, 60", (36, 60))])
def test_sizes_are_read_as_people_type_them(typed, size):
    assert load_config("capsnet", {"image_size": typed}).image_size == size


def test_an_image_too_small_for_the_kernels_is_refused():
    assert load_config("capsnet", {"image_size": 17}).grid == (1, 1)
    with pytest.raises(InputError, match="16x16 is too small"):
        load_config("capsnet", {"image_size": 16})


def dots(labels):
    """Each item is one bright pixel in the middle."""
    image = np.zeros((5, 5, 1), np.float32)
    image[2, 2] = 0.75
    return Items(lambda index: ("dot", image), np.array(labels), image.shape, str)


def test_training_uses_all_25_shifts_and_evaluation_none():
    examples, rng = Examples(load_config("capsnet"), dots([[3]])), np.random.default_rng(0)
    assert len({examples[0](rng)["image"].argmax() for _ in range(300)}) == 25
    plain = examples.example(0)
    assert (plain["image"].argmax(), plain["present"].argmax()) == (12, 3)


@pytest.mark.parametrize("reach", [1, 3, 9])
def test_a_shift_is_a_window_on_the_padded_image(reach):
    image = np.arange(1, 25, dtype=np.float32).reshape(4, 6, 1)
    items = Items(lambda index: ("ramp", image), np.array([[0]]), image.shape, str)
    examples = Examples(load_config("capsnet", {"shift": reach}), items)
    whole = np.pad(image, [(reach, reach), (reach, reach), (0, 0)])
    for seed in range(60):
        row, column = np.random.default_rng(seed).integers(2 * reach + 1, size=2)
        moved = examples[0](np.random.default_rng(seed))["image"]
        np.testing.assert_array_equal(moved, whole[row : row + 4, column : column + 6])


def test_an_overlay_is_two_classes_shifted_summed_and_clipped():
    config = dataclasses.replace(load_config("capsnet"), num_targets=2, overlay_shift=1)
    examples, rng = Examples(config, dots([[3], [3], [5]])), np.random.default_rng(0)
    drawn = [examples[0](rng) for _ in range(100)]
    for example in drawn:
        assert example["masks"].argmax(1).tolist() == [3, 5]
        assert example["parts"].sum((1, 2, 3)).tolist() == [0.75, 0.75]
        np.testing.assert_array_equal(example["image"], example["parts"].sum(0).clip(0, 1))
    assert {example["image"].shape for example in drawn} == {(7, 7, 1)}
    assert {example["image"].max() for example in drawn} == {0.75, 1}
    np.testing.assert_equal(examples.example(1), examples.example(1))
