"""The tokenised corpus and its cache. tests/train/data has the tests of the files' forms."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models._text.tokenizers import UNK, tokenizer_from_json
from models._translation.data import _cache, _corpus, open_corpus
from models.rnnsearch import RNNsearchConfig
from tests.support import ROOT
from tests.train.data.sets import checking, write
from train import InputError
from train.data import SentencePairs

KEYS = {"vocab_size": 1000, "max_length": 20}
PAIRS = [("Hello, you.", "Salut, toi."), ('Say "yes".', "Dis « oui »."), ("Summer", "Été")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SNUGFIT_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "parallel-text"


@pytest.fixture
def load(tmp_path):
    """Writes `files` into one folder, and opens `name` in it."""

    def load(files, name="", tokenizers=None, *, skip_bad=False, **changes):
        for file, text in files.items():
            write(tmp_path / file, text)
        config = RNNsearchConfig(**KEYS | changes)
        return open_corpus(str(tmp_path / name), config, tokenizers, skip_bad=skip_bad)

    return load


def trained(corpus):
    return [(corpus.source.decode(a), corpus.target.decode(b)) for a, b in corpus.train]


def in_memory(train, validation, **changes):
    splits = {"train": train, "validation": validation}
    return open_corpus(splits, RNNsearchConfig(**KEYS | changes), None, skip_bad=False)


def test_only_the_training_split_gives_words(load):
    files = {"train.tsv": TSV, "val.tsv": "Winter\tHiver\n", "test.tsv": "Spring\tPrintemps\n"}
    assert len(load(files).test) == 0
    with checking():
        corpus = load({})
    assert trained(corpus) == list(corpus.train.texts()) == PAIRS
    assert [*corpus.validation, *corpus.test] == [("Winter", "Hiver"), ("Spring", "Printemps")]
    assert list(corpus.everything) == [*PAIRS, ("Winter", "Hiver")]
    assert corpus.has_validation_split
    assert corpus.source.encode("Winter Spring") == [UNK, UNK]
    assert corpus.train[-1][0].dtype == np.int32


def test_test_files_alone_can_be_scored_but_not_trained_on(load):
    with pytest.raises(InputError, match="no training pairs"):
        load({"test.tsv": TSV})
    known = in_memory(PAIRS, [])
    corpus = load({}, "", (known.source, known.target))
    assert (len(corpus.train), list(corpus.test)) == (0, PAIRS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no training pairs"),
        ("a " * 21 + "\tb", "more than 20 tokens.*Raise max_length"),
        (f"{TSV}no tab\n", "line 4: .*\n.*--skip_bad"),
    ],
)
def test_data_that_cannot_train_is_refused_and_leaves_no_partial_store(load, cache, text, message):
    with pytest.raises(InputError, match=message):
        load({"a.tsv": text})
    assert not list(cache.glob("*.partial"))


def test_long_pairs_are_named_and_left_out_of_training_only(load):
    corpus = load({"train.tsv": "a\tA\nd d d\tD\n", "val.tsv": "g g g\tG\n"}, max_length=2)
    assert (trained(corpus), list(corpus.validation)) == ([("a", "A")], [("g g g", "G")])
    assert len(corpus.everything) == 3
    assert corpus.notes[0].startswith("Train: 1 example from")
    assert corpus.notes[-1].endswith("train.tsv, line 2: a side has 3 tokens, and max_length is 2")


@pytest.mark.parametrize("kind", ["words", "sentencepiece"])
def test_later_opens_read_no_text(load, monkeypatch, kind):
    first = load({"a.tsv": f"{TSV}\tblank\n"}, tokenizer=kind)
    monkeypatch.setattr(SentencePairs, "_read", None)
    resumed = tuple(tokenizer_from_json(side.to_json()) for side in (first.source, first.target))
    for corpus in load({}, tokenizer=kind), load({}, "", resumed, tokenizer=kind):
        assert (trained(corpus), corpus.notes) == (PAIRS, first.notes)


def test_other_files_settings_or_tokenizers_have_another_store(load):
    first = load({"a.tsv": "A\tB\n"})
    assert trained(load({}, lowercase=True)) == [("a", "b")]
    assert trained(load({"a.tsv": "A C\tB\n"})) == [("A C", "B")]
    assert trained(load({}, "", (first.source, first.target))) == [("A <unk>", "B")]
    assert trained(first) == [("A", "B")]


def test_a_moved_corpus_finds_its_store_and_names_its_new_place(load, tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    load({"old/a.tsv": f"{TSV}no tab\n"}, "old", skip_bad=True)
    (tmp_path / "old").rename(tmp_path / "new")
    monkeypatch.setattr(SentencePairs, "_read", None)
    corpus = load({}, "new", skip_bad=True)
    assert trained(corpus) == PAIRS
    assert f"{tmp_path / 'new' / 'a.tsv'}, line 4" in "".join(corpus.notes)


def test_an_edit_that_keeps_the_size_and_the_times_is_seen(load, tmp_path):
    load({"a.tsv": "A\tB\n"})
    before = (path := tmp_path / "a.tsv").stat()
    path.write_text("A\tC\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert trained(load({})) == [("A", "C")]


def test_a_file_that_changes_while_it_is_read_is_not_stored(load, cache, tmp_path, monkeypatch):
    def edit_first(*args, learn=_corpus.learn_tokenizers):
        (tmp_path / "a.tsv").write_text("A\tC\n")
        return learn(*args)

    monkeypatch.setattr(_corpus, "learn_tokenizers", edit_first)
    with pytest.raises(InputError, match="changed while it was being read"):
        load({"a.tsv": "A\tB\n"})
    assert not list(cache.iterdir())


def test_a_store_under_the_name_of_another_is_rebuilt(load, cache):
    load({"a.tsv": TSV})
    first, second = cache.iterdir()
    second.write_bytes(first.read_bytes())
    assert trained(load({})) == PAIRS


def test_a_pair_has_one_digest_in_every_split_and_under_every_tokeniser():
    corpus = in_memory(PAIRS, [PAIRS[1], (PAIRS[1][0], "Non.")])
    lowered = in_memory(PAIRS, [], lowercase=True)
    digest = corpus.train.digest(1)
    assert digest == corpus.validation.digest(0) == lowered.everything.digest(1)
    assert digest not in (corpus.validation.digest(1), corpus.train.digest(0))


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-9], lambda data: data.replace(b"Sum", b"Sun")]
)
def test_a_damaged_store_is_rebuilt(load, cache, damage):
    load({"a.tsv": TSV})
    for path in cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    corpus = load({})
    assert trained(corpus) == list(corpus.everything) == PAIRS


def test_the_cache_is_bounded_and_optional(load, cache, monkeypatch):
    corpus = load({"a.tsv": TSV})
    monkeypatch.setattr(_cache, "_MAX_BYTES", 0)
    monkeypatch.setattr(_cache, "_IN_USE_SECONDS", -1)
    load({}, lowercase=True)
    assert not list(cache.iterdir())
    assert trained(corpus) == PAIRS
    cache.rmdir()
    cache.touch()
    assert trained(load({})) == PAIRS


def test_threads_read_the_same_pairs():
    pairs = [(f"s{number}", "t " * (1 + number % 7) + "t") for number in range(500)]
    corpus = in_memory(pairs, PAIRS)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained, [corpus] * 4)) == [pairs] * 4


MEASURE = """
import random, re, sys
from models._translation.data import _store, open_corpus
from models.rnnsearch import RNNsearchConfig
_store._RESIDENT_WINDOWS = 1
for path in sys.argv[1:]:
    config = RNNsearchConfig(tokenizer="spaces", vocab_size=99, validation_pairs=9)
    corpus = open_corpus(path, config, None, skip_bad=False)
    for index in random.Random(0).sample(range(len(corpus.train)), 900):
        corpus.train[index]
    del corpus
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
assert not {"sentencepiece", "tensorflow_datasets"} & sys.modules.keys()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_tenfold_corpus_takes_the_same_memory(tmp_path):
    paths = {count: tmp_path / f"{count}.tsv" for count in (1000, 10000)}
    for count, path in paths.items():
        path.write_text("".join(f"{n % 97} {n % 89}\ta {'word' * 500}\n" for n in range(count)))
    command = [sys.executable, "-c", MEASURE, *paths.values()]
    small_kib, large_kib = map(int, subprocess.check_output(command, cwd=ROOT).split())
    assert large_kib - small_kib < 6 * 1024  # The larger store takes 20 MB.
