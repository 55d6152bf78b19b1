"""What the captioner takes from its data, and what it refuses to train on."""

import numpy as np
import pytest
from flax import nnx
from PIL import Image

from models._given import given_image
from tests.models.text.support import run_example
from tests.support import noise, save_image, take_step
from train import InputError
from train.data import read_image
from train.data._request import Request, reading
from train.task._binding import bind, task_of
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
    assert "new --workdir" in reason(data, ["chien", "UNK"], word_count_threshold=9)
    assert "new --workdir" in reason(None, WORDS)
    assert "Pass --config.tokenizer=words" in reason(data, WORDS, tokenizer="characters")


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
    assert (config.tokenizer, as_stored(config, {}, 2).tokenizer) == ("auto", "words")
    assert (config.allow_unknown, as_stored(config, {}, 1).allow_unknown) == (False, True)


CHINESE = ["一个男人在跑步。", "两只小狗在看书"]


@pytest.mark.parametrize(
    ("captions", "keys", "kind"),
    [
        (CHINESE, {}, "characters"),
        (CHINESE, {"tokenizer": "sentencepiece"}, "sentencepiece"),
        (["一个 男人 在 跑步", "两只 小狗 在 看书"], {}, "words"),
        (["ผู้ชายกำลังวิ่งอยู่ในสวน ตอนเช้า", "แมวกำลังนอน"], {}, "sentencepiece"),
        (["犬がiphoneを見ている", "猫が寝ている"], {}, "sentencepiece"),
        (["a red dog", "a cat"], {"tokenizer": "characters"}, "characters"),
    ],
)
def test_a_caption_in_any_script_comes_back_from_its_ids(tmp_path, captions, keys, kind):
    config, data, vocabulary = bound(tmp_path, [("train", text) for text in captions], **keys)
    words = task_of(config, vocabulary).words
    assert (words.kind, words.unknown, data.unfit_to_train) == (kind, None, None)
    for index, text in enumerate(captions):
        ids = data.train[index](np.random.default_rng(0))["captions"][0]
        assert words.decode(ids[ids > 0]) == text.removesuffix("。")
    assert bind(config, tmp_path, vocabulary, skip_bad=False).config == config


def test_whole_sentences_or_unknown_clauses_are_refused_as_words(tmp_path):
    rows = [("train", text) for text in CHINESE]
    assert "most would be one word" in bound(tmp_path, rows, tokenizer="words").data.unfit_to_train
    rows = [("train", "一个男人在跑步 小狗在看书"), ("val", "一个男人在看书 小狗在跑步")]
    assert "0.0% of the validation" in bound(tmp_path, rows, tokenizer="words").data.unfit_to_train
    assert bound(tmp_path, rows).data.unfit_to_train is None
    assert bound(tmp_path, [("train", "cat"), ("train", "dog")]).data.unfit_to_train is None


@pytest.mark.parametrize(
    ("written", "reference", "tokenizer", "bleu_1"),
    [
        ("男人在跑步", "男人在看书", "characters", 3 / 5),
        ("男人在跑步", "男人在看书", "sentencepiece", 3 / 5),
        ("男人在跑步", "男人在看书", "words", 3 / 5),
        ("男人 在 跑步", "男人 在 看书", "characters", 2 / 3),
        ("a red dog", "a red cat", "characters", 2 / 3),
    ],
)
def test_metrics_split_text_by_its_script_whatever_the_tokeniser(
    tmp_path, written, reference, tokenizer, bleu_1
):
    rows = [("train", written), ("val", reference)]
    config, data, vocabulary = bound(tmp_path, rows, tokenizer=tokenizer, batch_size=1)
    ids, ones = data.train[0](np.random.default_rng(0))["captions"][None, :1], np.ones((1, 1))
    found = {"encode": ones, "caption": (ids, (ids > 0).sum(2), ones), "score": (ones, ones)}
    task = task_of(config, vocabulary)
    evaluation = task.evaluate(data, lambda name, _: found[name], tmp_path)
    assert evaluation.metrics["bleu_1"] == pytest.approx(bleu_1)
    assert evaluation.samples[0]["caption"] == written
    assert evaluation.metrics.keys() <= set(task.metric_names())


def test_fine_tuning_adds_to_the_words_of_one_language_and_replaces_those_of_another():
    def vocabulary(caption, donor, **keys):
        config = load_config("captioning_small", {"word_count_threshold": 0} | keys)
        task = config.task().starting_from(donor) if donor else config.task()
        return task.given_data({"train": [(noise(4, 4), caption)]}).vocabulary

    donor = {"words": [*WORDS, "UNK"]}
    assert vocabulary("b b new", donor) == {"words": [*WORDS, "UNK", "new"]}
    assert vocabulary("他在", donor)["words"] == ["他", "在"]
    pieces = vocabulary("犬が見ている", None)
    assert vocabulary("犬がいる", pieces) == pieces
    assert "猫" in vocabulary("猫がいる", pieces)["words"]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_array_is_read_as_its_file_is(tmp_path, channels):
    pixels = np.random.default_rng(0).integers(256, size=(9, 7, channels), dtype=np.uint8).squeeze()
    expected = read_image(path := save_image(tmp_path / "x.png", pixels))
    for given in (pixels, pixels / 255, pixels.astype(int), Image.fromarray(pixels), str(path)):
        np.testing.assert_array_equal(given_image(given, "x"), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((3, 9, 9)), r"inputs\[0\] has the shape"),
        (np.zeros((0, 9)), "has the shape"),
        (np.full((9, 9), 200.0), "floats from 0 to 1"),
        (np.full((9, 9), np.nan), "from nan"),
        (None, "is NoneType"),
        ("a dog.png", "a dog.png"),
    ],
)
def test_what_is_no_image_is_named(given, message):
    with pytest.raises(InputError, match=message):
        task_of(load_config("captioning"), {"words": WORDS}).predictor([given])


def test_only_a_beam_has_several_best():
    with pytest.raises(InputError, match="Set decoding=beam"):
        load_config("captioning", {"n_best": 2, "decoding": "sample"})


def test_the_manuals_config_replaces_the_encoder_and_adds_a_term():
    names = run_example("captioning.md", 1)
    config = load_config(names["config"], {"vocab_size": 3, "embedding_size": 4, "hidden_size": 4})
    assert (config.feature_size, config.task().pretrained_variables()) == (24, {})
    batch = {"image": noise(40, 40)[None], "captions": np.ones((1, 1, 2), np.int32)}
    state, metrics = take_step(config.task(), batch)
    assert metrics["sparsity"] > 0
    assert metrics["loss"] == pytest.approx(metrics["cross_entropy"] + 0.01 * metrics["sparsity"])
    assert state.optimizers["encoder"]["encoder/conv/kernel"].any()
    assert state.optimizers["encoder"]["projection/kernel"].shape == (24, 4)

    names["Patches"].__call__ = lambda self, pixels, keys: self.conv(pixels)
    with pytest.raises(InputError, match=r"gives \(2, 5, 5, 24\)"):
        nnx.eval_shape(lambda: config.task().model(nnx.Rngs(0)))
