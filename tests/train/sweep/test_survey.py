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
