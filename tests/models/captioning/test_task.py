"""What the captioner takes from its data, and what it refuses to train on."""

import numpy as np
import pytest

from tests.support import noise, save_image
from train.data._request import Request, reading
from train.task._binding import bind
from train.task._config import as_stored
from train.task._config_files import load_config

WORDS = ["a", "b", "c", "d"]


def reason(source, words=None, **keys):
    config, vocabulary = load_config("captioning_small", keys), {"words": words} if words else {}
    return bind(config, source, vocabulary, skip_bad=False).data.unfit_to_train


@pytest.fixture
def data(tmp_path):
    save_image(tmp_path / "x.png", noise(4, 4))
    (tmp_path / "captions.csv").write_text("image,caption\nx.png,a a b c d e\n")
    return tmp_path


def test_an_inherited_vocabulary_must_cover_the_captions(data):
    assert reason(data, [*WORDS, "UNK"], word_count_threshold=0) is None
    assert "covers only 66.7%" in reason(data, WORDS[:3], word_count_threshold=0)
    assert "without --init_from" in reason(data, ["chien", "UNK"], word_count_threshold=9)
    assert "without --init_from" in reason(None, WORDS)


def test_a_new_vocabulary_must_keep_half_of_the_words_but_a_run_may_go_on_with_its_own(data):
    assert reason(data, word_count_threshold=0) is None
    assert "Lower word_count_threshold" in reason(data, word_count_threshold=1)
    assert reason(data, ["a", "UNK"], word_count_threshold=1) is None


@pytest.mark.parametrize(
    "keys", [{"encoder_weights": "my/model"}, {"image_folder": "photos"}, {"validation_images": 3}]
)
def test_the_sample_refuses_keys_that_it_would_ignore(keys):
    assert f"would ignore {next(iter(keys))}. Give --data" in reason(None, **keys)
    assert reason(None, encoder_weights="random") is None


def bound(folder, rows, **keys):
    """Each row is a split and a caption, and has an image of its own."""
    for number in range(len(rows)):
        save_image(folder / f"{number}.png", noise(4, 4, number))
    lines = [f"{number}.png,{split},{text}" for number, (split, text) in enumerate(rows)]
    (folder / "captions.csv").write_text("\n".join(["image,split,caption", *lines]))
    config = load_config("captioning_small", {"word_count_threshold": 0, **keys})
    with reading(Request(test=True)):
        return bind(config, folder, {}, skip_bad=False)


def test_only_training_captions_decide_the_words_and_the_length(tmp_path):
    rows = [("train", "a " * 40), ("train", "b"), ("val", "a c " * 30), ("test", "d " * 70)]
    config, data, vocabulary = bound(tmp_path, rows)
    assert (config.max_length, vocabulary["words"], len(data.test)) == (40, ["a", "b"], 1)
    assert data.train[0](np.random.default_rng(0))["captions"].tolist() == [[1] * 40] * 5
    assert "50.0% of the validation captions" in data.notes[-2]
    config, data, _ = bound(tmp_path, rows, max_length=16)
    assert config.max_length == 16
    assert "cuts 1 of 2 training captions" in data.notes[-1]


def test_captions_too_long_for_any_limit_are_cut_only_on_request(tmp_path):
    rows = [("train", "a " * 1025)]
    assert "Set max_length" in bound(tmp_path, rows).data.unfit_to_train
    assert bound(tmp_path, rows, max_length=50).data.unfit_to_train is None


def test_data_without_a_training_split_opens(tmp_path):
    assert len(bound(tmp_path, [("val", "a thing")]).data.validation) == 1


def test_only_old_runs_write_unk_and_cut_captions_by_default():
    config = load_config("captioning")
    assert (config.max_length, as_stored(config, {}, 1).max_length) == (None, 16)
    assert (config.allow_unknown, as_stored(config, {}, 1).allow_unknown) == (False, True)
