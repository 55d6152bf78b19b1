"""The task around the network, with a stand-in for it that translates word by word."""

import dataclasses
import itertools
import tracemalloc

import numpy as np
import pytest

from models._text.tokenizers import EOS, UNK
from models._translation.copying import Copier
from models._translation.programs import pair_batch
from tests.models.text.support import run_example
from tests.support import take_step
from train import InputError
from train.task._binding import bind, task_of
from train.task._config import continued, keys_of
from train.task._config_files import load_config

CONFIGS = ["rnnsearch", "rnnsearch_small", "transformer", "transformer_small"]
ROOMS = [(f"Room {n} is free .", f"Salle {n} est libre .") for n in range(11, 20)]
FRENCH = {"Room": "Salle", "is": "est", "free": "libre"}


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CACHE", str(tmp_path / "cache"))

    def opened(train, validation=ROOMS, name="transformer", vocabulary=None, **keys):
        for split, pairs in ("train", train), ("val", validation):
            (tmp_path / f"{split}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
        config = load_config(name, {"max_length": 12} | keys)
        bound = bind(config, tmp_path, vocabulary or {}, skip_bad=False)
        return task_of(bound.config, bound.vocabulary), bound.data

    return opened


def word_by_word(task):
    """Gives each token a loss of 1, and each unknown word 100 more."""
    source, target = task.tokenizers

    def translated(row):
        words = source.decode(row).split()
        return [
            i for w in words for i in ([UNK] if w == "<unk>" else target.encode(FRENCH.get(w, w)))
        ]

    def run(name, batch):
        if name == "align":
            return None, np.ones((1, 1 + batch["target"].shape[1], 1 + batch["source"].shape[1]))
        if name.startswith("score"):
            return -1.0 - (batch["target"] != EOS).sum(1) - 100 * (batch["target"] == UNK).sum(1)
        rows = [np.array(translated(row.tolist()), np.int32) for row in batch]
        return [r[None] for r in rows], np.array([[len(r)] for r in rows]), -np.ones((len(rows), 1))

    return run


def predicted(task, folder, lines):
    (source := folder / "in.txt").write_text("".join(f"{line}\n" for line in lines))
    job = task.prediction(source, folder / "out", skip_bad=False)
    assert job.write(word_by_word(task)) == len(lines)
    return (folder / "out" / job.files[0]).read_text().splitlines(), job.notes


@pytest.mark.parametrize("name", CONFIGS)
def test_digits_and_capitals_survive_in_every_config(opened, tmp_path, name):
    task, _ = opened(ROOMS, name=name, max_length=40)
    lines = ["Room 17 is free .", "Room 2048 is 11 free 300 ."]
    assert predicted(task, tmp_path, lines)[0] == [
        "Salle 17 est libre .",
        "Salle 2048 est 11 libre 300 .",
    ]


def test_the_originals_behaviour_stays_by_key_and_for_earlier_runs(opened, tmp_path):
    keys = {"lowercase": True, "zero_digits": True, "copy_unknown": False}
    task, _ = opened([(b, b) for _, b in ROOMS], **keys)
    assert predicted(task, tmp_path, ["Salle 17 Kim"])[0] == ["salle 00 <unk>"]
    earlier = continued(load_config("transformer"), {}, {}, 1)
    assert {key: getattr(earlier, key) for key in keys} == keys


@pytest.mark.parametrize(
    ("tokenizer", "source", "written", "expected"),
    [
        ("words", "Room 42 is 70", "12 est Salle 11", "70 est Salle 42"),
        ("words", "Room 42 is free", "Salle 13 est libre", "Salle 42 est libre"),
        ("words", "Room 42 is free", "Salle est libre", "Salle 42 est libre"),
        ("words", "Kim is A380", "<unk> est <unk>", "Kim est A380"),
        ("words", "Room 1,234.5", "Salle 11 12,13", "Salle 1 234,5"),
        ("words", "Room 15 is free", "Salle 13 est <unk>", "Salle 13 est <unk>"),
        ("spaces", "Room 3,5 is", "Salle 11 est", "Salle 3,5 est"),
        ("sentencepiece", "Room 1894 is", "Salle 184 est", "Salle 1894 est"),
        ("sentencepiece", "Room 1894 is", "Salle 1 894 est", "Salle 1 894 est"),
        ("sentencepiece", "Room 1894 is", "Salle ١٨٩٤ est", "Salle ١٨٩٤ est"),
        ("sentencepiece", "Room Жук", "Salle <unk>", "Salle Жук"),
    ],
)
def test_what_the_vocabulary_lacks_is_copied(opened, tokenizer, source, written, expected):
    copier = Copier(*opened(ROOMS, tokenizer=tokenizer, max_length=40)[0].tokenizers)
    assert copier.restore(source, copier.disguise(source)[1], written) == expected


def test_long_lines_are_cut_between_sentences_and_counted(opened, tmp_path):
    task, _ = opened(ROOMS, max_length=6)
    seen, translate = [], word_by_word(task)

    def run(name, batch):
        seen.extend(filter(None, map(task.tokenizers[0].decode, batch.tolist())))
        return translate(name, batch)

    (source := tmp_path / "in.txt").write_text(
        "Room 11 is free . Room 12 .\nRoom is Room is free is free is\n"
    )
    job = task.prediction(source, tmp_path, skip_bad=False)
    job.write(run)
    assert sorted(seen) == ["Room 11 is free .", "Room 12 .", "Room is Room is", "free is free is"]
    assert [note.partition(" over")[0] for note in job.notes] == ["2 lines", "1 sentence"]


def test_evaluation_covers_every_token_of_long_pairs(opened, tmp_path):
    long = ["".join(f"{side} " for side in sides) for sides in zip(*ROOMS[:3], strict=True)]
    task, data = opened(ROOMS, [ROOMS[0], (long[0], long[1].replace("13", "new"))], max_length=6)
    found = task.evaluate(data, word_by_word(task), tmp_path / "out")
    assert found.metrics["val_loss"] == pytest.approx(1 + 100 / 24)
    assert (tmp_path / "out" / "translations.txt").read_text().splitlines()[1] == long[1].strip()
    assert [found.details[key] for key in ("examples", "cut_lines", "cut_sentences")] == [2, 1, 0]
    assert (found.best_metric, found.second_metric) == ("bleu", "chrf")
    assert found.metrics.keys() <= set(task.metric_names())
    assert keys_of(task.config, "subset_keys") == ["eval_pairs"]


def test_bleu_suits_the_references_whatever_target_lang_says(opened, tmp_path):
    pairs = [("一 个 男 人 在 跑 步", "一个男人在跑步")]
    task, data = opened(pairs, pairs, tokenizer="sentencepiece", max_length=20)
    found = task.evaluate(data, word_by_word(task), tmp_path / "out")
    assert (task.config.target_lang, found.metrics["bleu"]) == ("fr", pytest.approx(100))


def test_documents_are_streamed_and_clipped_in_the_gallery(opened, tmp_path):
    document = "Room 11 is free . " * 100
    task, data = opened(ROOMS, [(document, document)], copy_unknown=False)
    rows = task.evaluate(data, word_by_word(task), tmp_path / "eval").samples
    assert max(map(len, rows[0].values())) == 1000

    def peak_bytes(count):
        (source := tmp_path / "in.txt").write_text(f"{document}\n" * count)
        tracemalloc.start()
        try:
            job = task.prediction(source, tmp_path / "out", skip_bad=False)
            job.write(lambda _, x: (x[:, None], (x != EOS).sum(1)[:, None], 0.0 * x[:, :1]))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(60) < 1.3 * peak_bytes(21)


@pytest.mark.parametrize("tokenizer", ["words", "sentencepiece"])
def test_an_inherited_vocabulary_must_cover_the_data(opened, tmp_path, tokenizer):
    keys = {"tokenizer": tokenizer, "max_length": 40}
    keys["vocabulary"] = opened(ROOMS, **keys)[1].vocabulary
    assert opened(ROOMS[:5], **keys)[1].unfit_to_train is None
    backwards = [pair[::-1] for pair in ROOMS]
    task, data = opened(backwards, backwards, **keys)
    assert "source tokens would be <unk>" in data.unfit_to_train
    assert "trained in the other direction" in data.unfit_to_train
    greek = [("Καλημέρα κόσμε", b) for _, b in ROOMS]
    assert "Check source_lang" in opened(greek, greek, **keys)[1].unfit_to_train
    assert task.evaluate(data, word_by_word(task), tmp_path / "out").details["examples"] == 9
    assert opened(backwards, max_unknown_share=1, **keys)[1].unfit_to_train is None


def test_a_small_vocabulary_still_suits_the_data_that_it_came_from(opened):
    vocabulary = opened(ROOMS, vocab_size=5)[1].vocabulary
    assert opened(ROOMS, vocabulary=vocabulary, vocab_size=5)[1].unfit_to_train is None
    assert "--config.vocab_size=5," in opened(ROOMS, vocabulary=vocabulary)[1].unfit_to_train


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("tokenizer", "spaces", "words"),
        ("lowercase", True, "false"),
        ("zero_digits", True, "false"),
        ("vocab_size", 9, "40003"),
        ("target_vocab_size", 9, "40003"),
    ],
)
def test_tokeniser_keys_that_would_be_ignored_are_named(opened, key, value, remedy):
    _, data = opened(ROOMS, vocabulary=opened(ROOMS)[1].vocabulary, **{key: value})
    assert f"Pass --config.{key}={remedy}," in data.unfit_to_train


def test_each_side_may_have_a_vocabulary_size_of_its_own(opened):
    task, data = opened(ROOMS, source_vocab_size=6)
    assert task.config.vocab_sizes == (6, 16)
    again = {"train": ROOMS, "vocabulary": data.vocabulary}
    assert opened(**again, source_vocab_size=6)[1].unfit_to_train is None
    assert "Pass --config.source_vocab_size=6," in opened(**again)[1].unfit_to_train


def test_the_training_split_can_be_scored(opened, tmp_path):
    task, data = opened(ROOMS[:4])
    scored = dataclasses.replace(data, validation=data.train)
    found = task.evaluate(scored, word_by_word(task), tmp_path / "out")
    assert (found.details["examples"], found.metrics["chrf"]) == (4, 100)


def kinds(task):
    return [tokenizer.rules.kind for tokenizer in task.tokenizers]


@pytest.mark.parametrize(
    ("train", "held_out", "kind"),
    [
        (["他在跑步", "我看书"], "他在看书", "characters"),
        (["かれは走る", "わたしは読む"], "かれは読む", "sentencepiece"),
        (["เขากำลังวิ่ง", "ฉันอ่าน"], "เขากำลังอ่าน", "sentencepiece"),
    ],
)
def test_each_side_gets_the_tokeniser_of_its_script(opened, train, held_out, kind):
    splits = [("He runs", line) for line in train], [("He runs", held_out)]
    task, data = opened(*splits, max_length=30)
    assert (kinds(task), data.unfit_to_train) == (["words", kind], None)
    assert f"The target text is split with tokenizer={kind}." in data.notes
    assert task.tokenizers[1].decode(task.tokenizers[1].encode(held_out)) == held_out
    assert (
        "most sentences would be one word" in opened(*splits, tokenizer="words")[1].unfit_to_train
    )
    keys = {"source_tokenizer": "characters", "max_length": 30}
    assert kinds(opened(*splits, **keys)[0]) == ["characters", kind]
    again = opened(*splits, vocabulary=data.vocabulary, **keys)[1]
    assert "Pass --config.source_tokenizer=words," in again.unfit_to_train


def test_a_tokeniser_that_leaves_most_tokens_unknown_is_refused(opened):
    clauses = [("He runs", "他在跑步、我在跑步")], [("He runs", "他在看书、我在看书")]
    assert "67% of the target" in opened(*clauses, tokenizer="words")[1].unfit_to_train
    assert "or raise vocab_size" in opened(ROOMS, vocab_size=4)[1].unfit_to_train
    assert opened(ROOMS, vocab_size=4, max_unknown_share=1)[1].unfit_to_train is None
    names = [("".join(letters),) * 2 for letters in itertools.permutations("abcde")]
    assert "source_tokenizer=characters" in opened(names[20:], names[:20])[1].unfit_to_train
    assert opened(names[20:], names[:20], tokenizer="characters")[1].unfit_to_train is None
    assert opened([("He runs", "Il court")], [("She reads", "Elle lit")])[1].unfit_to_train is None


def test_earlier_runs_keep_their_words_on_any_script(opened):
    assert continued(load_config("rnnsearch"), {}, {}, 2).tokenizers == ("words", "words")
    pairs = [("He runs", "他在跑步")]
    vocabulary = opened(pairs, pairs, tokenizer="words")[1].vocabulary
    task, data = opened(pairs, pairs, vocabulary=vocabulary)
    assert (kinds(task), data.unfit_to_train) == (["words", "words"], None)


def tuned(donor, pairs, **keys):
    """The tokens of both sides, in a run on `pairs` that starts from the donor's weights."""
    config = load_config("transformer", {"layers": 1, "max_length": 40} | keys)
    data = config.task().starting_from(donor.vocabulary).given_data({"train": pairs})
    assert data.unfit_to_train is None
    return [side.tokens for side in task_of(config, data.vocabulary).tokenizers]


def test_fine_tuning_adds_new_words_and_starts_anew_for_another_language(opened):
    _, donor = opened([("a a a b b c", "x x y")])
    assert tuned(donor, [("a new a", "他在")]) == [["a", "b", "c", "new"], ["他", "在"]]
    assert tuned(donor, [("c new c", "u v x")], vocab_size=6) == [["a", "c", "new"], list("uvx")]


def test_fine_tuning_keeps_the_pieces_of_a_side_whose_language_stays(opened):
    task, donor = opened(ROOMS, tokenizer="sentencepiece", max_length=40)
    source, target = tuned(donor, [(a, "Das Zimmer ist frei") for a, _ in ROOMS[:5]])
    assert source == task.tokenizers[0].tokens
    assert "Z" in target


def test_the_n_best_of_a_long_line_are_the_best_combinations_of_its_sentences(opened):
    task, _ = opened(ROOMS, max_length=5, n_best=3, beam_size=2, length_penalty=0.5)
    source, target = task.tokenizers
    options = {
        "Room 11 is .": [("Salle", -1.0), ("est", -1.5), ("libre", -4.0)],
        "Room 12 is .": [("libre", -2.0), ("libre", -2.1), ("est", -3.0)],
        "Room .": [("Salle", -0.5), ("est", -np.inf), ("est", -np.inf)],
    }

    def run(name, batch):
        rows = [options.get(source.decode(row), options["Room ."]) for row in batch.tolist()]
        tokens = np.array([[target.encode(word) for word, _ in row] for row in rows])
        scores = np.array([[score for _, score in row] for row in rows])
        return tokens, np.ones(scores.shape, int), scores

    job = task.predictor(["Room 11 is . Room 12 is .", "Room .", ""])
    long, short, blank = job.results(run)
    assert [(one["translation"], one["score"]) for one in long["n_best"]] == [
        ("Salle libre", -1.5),
        ("est libre", -1.75),
        ("Salle est", -2),
    ]
    assert long["log_probability"] == pytest.approx(-3 * 2**0.5, abs=1e-4)
    assert (short["translation"], len(short["n_best"]), blank["translation"]) == ("Salle", 1, "")
    assert "widens the beam" in job.notes[0]


def test_sentences_from_python_are_checked_and_read_as_lines_are(opened):
    task, _ = opened([("café is free", "café est libre")])
    job = task.predictor(["\ufeffcafe\u0301\nis free\r\n", " "])
    assert job.results(word_by_word(task)) == ["café est libre", ""]
    for bad, message in (b"a", "holds bytes"), (None, "holds NoneType"), ("\udc80", "is not valid"):
        with pytest.raises(InputError, match=rf"inputs\[1\] {message}"):
            task.predictor(["a", bad])
    task, _ = opened(ROOMS, score_pairs=True)
    job = task.predictor([ROOMS[0], "Room\tSalle new", ""])
    assert job.results(word_by_word(task)) == [-6, -103, None]
    with pytest.raises(InputError, match="is not a pair"):
        task.predictor(["Room"])


def test_pairs_from_python_are_the_data_that_their_file_is(opened):
    task, data = opened(ROOMS)
    columns = tuple(map(list, zip(*ROOMS, strict=True)))
    given = task.config.task().given_data({"train": columns, "validation": ROOMS})
    assert (given.fingerprint, list(given.validation)) == (data.fingerprint, ROOMS)
    for bad, message in ((["a"], []), "lists of 1 and 0"), (["ab"], r"train\[0\] is not a pair"):
        with pytest.raises(InputError, match=message):
            task.given_data({"train": bad})


def test_the_manuals_config_replaces_the_encoder_and_adds_a_term():
    config = load_config(
        run_example("translation.md", 1)["config"], {"vocab_size": 6, "dropout": 0}
    )
    state, metrics = take_step(config.task(), pair_batch([([3, 4], []), ([5], [])], 2, 2))
    # Each target is its end alone, so both terms are the mean loss of that one token.
    assert metrics["first_word"] == pytest.approx(metrics["token_loss"])
    assert metrics["loss"] == pytest.approx(1.5 * metrics["token_loss"])
    gradients = {p: g for p, g in state.optimizers["all"].items() if p.startswith("source/")}
    assert list(gradients) == ["source/embedding"]
    assert gradients["source/embedding"].any(1).tolist() == [True, False, True, True, True, True]


def test_a_network_whose_rows_cannot_be_matched_keeps_its_vocabulary(opened):
    class Renamed(type(load_config("transformer"))):
        def network(self, rngs):
            model = super().network(rngs)
            model.own, model.source = model.source, None
            return model

    task, donor = opened(ROOMS)
    started = Renamed(layers=1).task().starting_from(donor.vocabulary)
    assert started.tokenizers[0].tokens == task.tokenizers[0].tokens
    assert started.labelled_axes() == {}


@pytest.mark.parametrize("name", CONFIGS[1::2])
def test_the_sample_run_ends_with_its_schedule(name):
    assert load_config(name, {"tokenizer": "words"}).task().data(None, skip_bad=False).steps == 125


@pytest.mark.parametrize("name", CONFIGS[::2])
def test_every_number_has_bounds(name):
    config = load_config(name)
    data_keys = keys_of(config, "data_keys")
    for key in (field.name for field in dataclasses.fields(config)):
        if not (isinstance(getattr(config, key), str | bool) or key in data_keys):
            for value in (-1, 10**13, 1e300):
                with pytest.raises(InputError, match=key):
                    load_config(config, {key: value})
