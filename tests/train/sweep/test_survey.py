import numpy as np
import pytest

from train.sweep._survey import survey

SWEPT = {
    "capsnet_small": {"image_size": 32},
    "captioning_small": {"image_size": 96, "word_count_threshold": 1, "max_length": 5},
    "pix2pix_small": {"jitter": 1},
    "rnnsearch_small": {"vocab_size": 20, "tokenizer": "spaces"},
    "transformer_small": {"vocab_size": 40, "max_length": 30},
}


@pytest.mark.parametrize("config", SWEPT)
def test_the_usual_swept_keys_leave_the_validation_examples_alone(config, tmp_path):
    flags = {"config": config, "workdir": tmp_path, "data": None, "init_from": None}
    first, second = (
        survey({**flags, "skip_bad": False, "overrides": overrides})["recipe"]
        for overrides in ({}, {"seed": 1, "batch_size": 3, **SWEPT[config]})
    )
    assert first["validation_fingerprint"] == second["validation_fingerprint"] is not None
    assert second["config"]["seed"] == 1


@pytest.mark.parametrize(
    ("count", "split", "overrides", "scored_on"),
    [
        (20, "test", {}, "validation"),
        (8, "test", {}, "train"),
        (20, "test", {"validation_examples": 0}, "train"),
        (20, "test", {"validate_on_test": True}, "test"),
        (20, "val", {"validate_on_test": True}, "validation"),
    ],
)
def test_a_survey_says_which_split_is_scored(tmp_path, count, split, overrides, scored_on):
    x, y = np.random.default_rng(0).random((count + 2, 20, 20)), np.arange(count + 2) % 2
    arrays = {"x_train": x[2:], "y_train": y[2:], f"x_{split}": x[:2], f"y_{split}": y[:2]}
    np.savez(data := tmp_path / "set.npz", **arrays)
    flags = {"config": "capsnet_small", "workdir": tmp_path / "run", "init_from": None}
    found = survey({**flags, "data": str(data), "skip_bad": False, "overrides": overrides})
    assert found["scored_on"] == scored_on
