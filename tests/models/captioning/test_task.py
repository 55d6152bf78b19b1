"""What the captioner refuses to train on."""

import pytest

from tests.support import noise, save_image
from train._binding import bind
from train._config import as_stored
from train._config_files import load_config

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


def test_only_old_runs_write_unk_by_default():
    config = load_config("captioning")
    assert (config.allow_unknown, as_stored(config, {}, 1).allow_unknown) == (False, True)
