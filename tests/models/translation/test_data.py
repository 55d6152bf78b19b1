import gzip
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models._translation.data import (
    UNK,
    Settings,
    _cache,
    _corpus,
    corpus_from_lines,
    open_corpus,
    read_lines,
    read_pairs,
    tokenizer_from_json,
)
from models._translation.data._sources import find_splits
from train import InputError
from train.data import Problems

ROOT = Path(__file__).parents[3]
SETTINGS = Settings("en", "fr", "words", 1000, 20, False, False, 100)
PAIRS = [("Hello, you.", "Salut, toi."), ('Say "yes".', "Dis « oui »."), ("Summer", "Été")]
EN, FR = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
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
            data = text if isinstance(text, bytes) else text.encode()
            zipped = file.lower().endswith(".gz") and isinstance(text, str)
            (tmp_path / file).write_bytes(gzip.compress(data) if zipped else data)
        settings = replace(SETTINGS, **changes)
        return open_corpus(str(tmp_path / name), settings, tokenizers, skip_bad=skip_bad)

    return load


def trained(corpus):
    return [(corpus.source.decode(a), corpus.target.decode(b)) for a, b in corpus.train]


@pytest.mark.parametrize(
    ("train", "validation", "name"),
    [
        ("train.{}", "val.{}", ""),
        ("train.{}", "val.{}", "train.fr"),
        ("train.{}", "valid.{}", "train"),
        ("TRAIN.{}.GZ", "Dev.{}.gz", ""),
        ("train.en-fr.{}", "validation.en-fr.{}", "train"),
        ("train.{}.txt", "test.{}.txt", ""),
        ("train_{}.txt", "dev_{}.txt", "train_en.txt"),
        ("train.lc.tok.{}", "test_2016_flickr.lc.tok.{}", ""),
        ("europarl-v7.fr-en.{}", "dev.{}", ""),
    ],
)
def test_aligned_layouts(load, train, validation, name):
    files = {train.format("en"): EN, train.format("fr"): FR, train.format("de"): "x\n"}
    files |= {validation.format("en"): "Winter\n", validation.format("fr"): "Hiver\n"}
    corpus = load(files | {"._train.en": b"\xff", "README.txt": "Hello."}, name)
    assert trained(corpus) == PAIRS
    assert list(corpus.validation) == [("Winter", "Hiver")]
    assert list(corpus.everything) == [*PAIRS, ("Winter", "Hiver")]
    assert corpus.has_validation_split
    assert corpus.source.encode("Winter") == [UNK]
    assert corpus.train[-1][0].dtype == np.int32


def test_a_named_file_settles_which_of_several_is_meant(load):
    files = {"train.en": "a", "train.fr": "b", "val.en": "c", "val.fr": "d"}
    files |= {name.replace(".", ".tok."): text.upper() for name, text in files.items()}
    with pytest.raises(InputError, match=r"several candidates.*train, train\.tok"):
        load(files)
    assert list(load({}, "train.tok.en").everything) == [("A", "B"), ("C", "D")]
    assert list(load({}, "val.en").everything) == [("c", "d")]


def test_test_files_alone_can_be_scored_but_not_trained_on(load):
    with pytest.raises(InputError, match="no training pairs"):
        load({"test.en": EN, "test.fr": FR})
    known = corpus_from_lines(PAIRS, [], SETTINGS, None)
    corpus = load({}, "", (known.source, known.target))
    assert (len(corpus.train), list(corpus.validation)) == (0, PAIRS)


QUOTED = '"Hello, you."{0}"Salut, toi."\n"Say ""yes""."{0}"Dis\n« oui »."\nSummer{0}Été\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fra.txt.gz", TSV),
        ("eng-fra.txt", TSV.replace("\n", "\tCC-BY 2.0 (France)\n")),
        ("a.tsv", f"Source\tTarget\n{TSV}Source\tTarget\n"),
        ("a.tsv", f"\ufeffMy pairs\t\n\nEnglish\tFrench\n\t\n{TSV}\n".replace("\n", "\r\n")),
        ("a.tsv", "id\tfr-FR\tEN\n" + "".join(f"7\t{b}\t{a}\n" for a, b in PAIRS)),
        ("a.tsv", QUOTED.format("\t")),
        ("a.csv", QUOTED.format(",")),
        ("a.csv", "English words/sentences,French words/sentences\n" + QUOTED.format(",")),
        ("a.CSV", "sep=;\nen;fr\n;\n" + QUOTED.format(";")),
        ("a.csv", TSV.replace("\t", ";")),
        ("a.txt", f"en\tfr\n{TSV}".replace("\n", "\r\n").encode("utf-16")),
        ("a.jsonl", "\n\n".join(json.dumps({"id": 1, "FR": b, "en": a}) for a, b in PAIRS)),
        ("a.jsonl.gz", "\n".join(json.dumps({"source": a, "target": b}) for a, b in PAIRS)),
        ("a.json", "\n".join(json.dumps({"translation": {"en": a, "fr": b}}) for a, b in PAIRS)),
    ],
)
def test_tables_give_the_clean_result(load, name, text):
    corpus = load({name: text, "_about.txt": "From Tatoeba."})
    assert list(corpus.everything) == trained(corpus) == list(load({}, name).everything) == PAIRS


@pytest.mark.parametrize("name", ["", "train.tsv"])
def test_a_table_for_each_split(load, name):
    corpus = load({"train.tsv": TSV, "val.tsv": "fr\ten\nb\ta\n", "test.tsv": "c\td\n"}, name)
    assert list(corpus.validation) == [("a", "b")]
    assert "first column is the source (en)" in corpus.notes[0]
    assert "from column en to column fr" in corpus.notes[1]


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Yes."', '"Oui."'), ("No.", "Non.")],
        [('"Go', "Va"), ("on", 'donc"')],
        [("Go", '"Va'), ("on", 'donc"')],
        [('"Go', 'Va"')],
        [('"Look," she said.', '"Vois ""ça"""')],
    ],
)
def test_quotation_marks_in_a_plain_table_are_text(load, pairs):
    assert list(load({"a.tsv": "\n".join(map("\t".join, pairs))}).everything) == pairs


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, "", "holds no parallel text"),
        ({}, "absent", "absent does not exist"),
        ({}, "absent/train", "No such file"),
        ({"train.cs": EN, "train.de": FR}, "", "has cs, de, but source_lang is en and target_lang"),
        ({"train.en": EN, "train.de": FR}, "train.en", "has de, en, but source_lang"),
        ({"train.en": EN}, "", "train.en has no partner for fr"),
        ({"train.en": EN, "train.fr": FR, "val.fr": FR}, "", "val.fr has no partner for en"),
        ({"train.en": EN, "train.en.txt": EN, "train.fr": FR}, "", "have the same role"),
        ({"train.en": f"{EN}a\nb", "train.fr": FR}, "", "en has 5 lines, but .*fr has 3"),
        ({"train.en": "", "train.fr": FR}, "", "en has 0 lines, but .*fr has 3"),
        ({"a.tsv": ""}, "", "no training pairs"),
        ({"a.tsv": "a " * 21 + "\tb"}, "", "more than 20 tokens.*Raise max_length"),
        ({"a.tsv": f"English\tGerman\n{TSV}"}, "", "line 1 has de, en, but source_lang"),
        ({"a.tsv": "1\ta\t2\tb\n3\tc\t4\td\n"}, "", "first column is a number"),
        ({"a.tsv": TSV.replace("\n", "\r")}, "", "end lines with LF"),
        ({"a.tsv": TSV.encode("cp1252")}, "", "line 2: not UTF-8"),
        ({"a.tsv": TSV.encode("utf-16")[:-1]}, "", "begins as utf-16"),
        ({"a.xlsx": b"PK"}, "a.xlsx", "export its table as CSV"),
        ({"a.tsv": TSV + "x" * 70000}, "", "line 4: over the limit of 65,536"),
        ({"a.tsv.gz": gzip.compress(TSV.encode())[:-12]}, "", "truncated"),
        ({"a.jsonl": '{"en": "a", "de": "b"}'}, "", "line 1: it needs the keys en and fr"),
        ({"a.jsonl": '{"en": "a", "fr": ["b"]}'}, "", "line 1: its 'fr' is not text"),
        ({"a.json": '[{"en": "a", "fr": "b"}]'}, "", "one JSON object on each line"),
        ({"a.csv": "en,fr\nHello, you,Salut\n"}, "", "line 2: it has 3 columns, not 2"),
        ({"a.csv": 'en,fr\n"a,b\nc,d\n'}, "", "line 2: its quotes"),
    ],
)
def test_bad_sources_are_named(load, cache, files, name, message):
    with pytest.raises(InputError, match=message):
        load(files, name)
    assert not list(cache.glob("*.partial"))


def test_a_spreadsheets_cell_may_hold_a_tab(load):
    corpus = load({"a.tsv": f'"a\tb"\tc\n{TSV.splitlines()[0]}'})
    assert list(corpus.everything) == [("a\tb", "c"), PAIRS[0]]
    assert "quotes removed" in corpus.notes[0]


def test_bad_lines_are_named_together_or_skipped(load):
    files = {"train.tsv": b"a\tb\nno tab\n\xe9\tc\nd\te\n", "val.tsv": "f\tg\nnone\n"}
    with pytest.raises(InputError, match="--skip_bad") as error:
        load(files)
    places = re.findall(r"(\w+)\.tsv, line (\d)", str(error.value))
    assert places == [("train", "2"), ("train", "3"), ("val", "2")]
    corpus = load({}, skip_bad=True)
    assert list(corpus.everything) == [("a", "b"), ("d", "e"), ("f", "g")]
    assert any(note.startswith("Skipped 3 bad lines") for note in corpus.notes)
    with pytest.raises(InputError):
        load({})


def test_sides_are_dropped_together(load):
    files = {
        "train.en": "a\rb\n\nc\nd d d\ne\nf\nx\u2028y",
        "train.fr": b"A\nB\n \nD\nE E E\n\xff\nX\n",
    }
    files |= {"val.en": "g g g\nh\n", "val.fr": "G\n\n"}
    corpus = load(files, max_length=2, skip_bad=True)
    assert trained(corpus) == [("a b", "A"), ("x y", "X")]
    assert list(corpus.validation) == [("g g g", "G")]
    assert len(corpus.everything) == 5
    assert corpus.notes[-2:] == [
        "Dropped 3 pairs with a blank side.",
        "Dropped 2 training pairs with a side over max_length, 2 tokens.",
    ]


@given(st.lists(st.integers(0, 60), min_size=1, max_size=120), st.integers(0, 15))
def test_held_out_sources_are_never_trained_on(numbers, wanted):
    pairs = [(f"{'sS'[index % 2]}{number}", f"t{index}") for index, number in enumerate(numbers)]
    corpus = corpus_from_lines(pairs, [], replace(SETTINGS, validation_pairs=wanted), None)
    train, held = trained(corpus), list(corpus.validation)
    assert sorted(train + held) == sorted(pairs)
    assert not {a.lower() for a, _ in train} & {a.lower() for a, _ in held}
    assert 0 <= min(wanted, len(pairs) // 10) - len(held) < max(map(numbers.count, numbers))
    assert f"Held out {len(held)} pair" in corpus.notes[0]
    assert not corpus.has_validation_split


def test_lines_for_prediction_keep_their_places(tmp_path):
    (path := tmp_path / "in.txt").write_bytes("\ufeffa\rb\r\n\n c\u2028d\n\n".encode())
    assert list(read_lines(path)) == ["a b", "", " c d", ""]
    path.write_text('en\tfr\n\n"a"\t\n\tb\tc')
    assert list(read_pairs(path)) == [("en", "fr"), ("", ""), ('"a"', ""), ("", "b")]
    path.write_bytes(b"a\tb\n\xff\nc\n")
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        list(read_lines(path))
    with pytest.raises(InputError, match="line 3: it has no tab"):
        list(read_pairs(path))
    notes = []
    assert list(read_lines(path, notes, skip_bad=True)) == ["a\tb", "", "c"]
    assert list(read_pairs(path, notes, skip_bad=True)) == [("a", "b"), ("", ""), ("", "")]
    assert [note.partition(":")[0] for note in notes] == [
        "Skipped 1 bad line",
        "Skipped 2 bad lines",
    ]


@pytest.mark.parametrize("kind", ["words", "sentencepiece"])
def test_later_opens_read_no_text(load, monkeypatch, kind):
    first = load({"a.tsv": f"{TSV}\tblank\n"}, tokenizer=kind)
    monkeypatch.setattr(_corpus, "Survey", None)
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
    monkeypatch.setattr(_corpus, "Survey", None)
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
    def edit_first(*args, survey=_corpus.Survey, **keys):
        (tmp_path / "a.tsv").write_text("A\tC\n")
        return survey(*args, **keys)

    monkeypatch.setattr(_corpus, "Survey", edit_first)
    with pytest.raises(InputError, match="changed while it was being read"):
        load({"a.tsv": "A\tB\n"})
    assert not list(cache.iterdir())


def test_a_store_under_the_name_of_another_is_rebuilt(load, cache):
    load({"a.tsv": TSV})
    first, second = cache.iterdir()
    second.write_bytes(first.read_bytes())
    assert trained(load({})) == PAIRS


def test_a_pair_has_one_digest_in_every_split_and_under_every_tokeniser():
    corpus = corpus_from_lines(PAIRS, [PAIRS[1], (PAIRS[1][0], "Non.")], SETTINGS, None)
    lowered = corpus_from_lines(PAIRS, [], replace(SETTINGS, lowercase=True), None)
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
    corpus = corpus_from_lines(pairs, PAIRS, SETTINGS, None)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained, [corpus] * 4)) == [pairs] * 4


MEASURE = """
import random, re, sys
from models._translation.data import Settings, _store, open_corpus
_store._RESIDENT_WINDOWS = 1
for path in sys.argv[1:]:
    settings = Settings("en", "fr", "spaces", 99, 9, False, False, 9)
    corpus = open_corpus(path, settings, None, skip_bad=False)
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
        path.write_text("".join(f"{n % 97} {n % 89}\t{'word' * 500}\n" for n in range(count)))
    command = [sys.executable, "-c", MEASURE, *paths.values()]
    small_kib, large_kib = map(int, subprocess.check_output(command, cwd=ROOT).split())
    assert large_kib - small_kib < 6 * 1024  # The larger store takes 20 MB.


def test_tfds_translation_sets(tmp_path):
    import tensorflow_datasets as tfds

    from tests.tfds_sets import prepare_set

    features = {"fr": tfds.features.Text(), "en": tfds.features.Text()}
    splits = {"train": [{"en": a, "fr": b} for a, b in PAIRS], "test": [{"en": "a\nb", "fr": "c"}]}
    source = f"tfds:{prepare_set(tmp_path, 'tiny_translate', features, splits)}"
    corpus = open_corpus(source, SETTINGS, None, skip_bad=False)
    assert (trained(corpus), list(corpus.validation)) == (PAIRS, [("a b", "c")])
    with pytest.raises(InputError, match="has en, fr, but source_lang is de"):
        open_corpus(source, replace(SETTINGS, source_lang="de"), None, skip_bad=False)


@pytest.mark.parametrize(
    ("name", "counts"), [("multi30k", [29000, 1014]), ("tatoeba/fra.txt.gz", [76037])]
)
def test_published_sets_are_read_whole(name, counts):
    if not (path := ROOT.parent / "shared/data" / name).exists():
        pytest.skip("the shared data is absent")
    problems, readers = Problems("bad line"), filter(None, find_splits(str(path), SETTINGS))
    assert [sum(1 for _ in reader.pairs(problems)) for reader in readers] == counts
    assert problems.count == 0
