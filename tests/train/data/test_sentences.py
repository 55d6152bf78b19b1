import gzip
import json
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from tests.train.data.sets import checking, write
from train import InputError
from train.data import SentenceKeys, open_sentence_pairs, read_sentence_pairs, read_sentences

PAIRS = [("Hello, you.", "Salut, toi."), ('Say "yes".', "Dis « oui »."), ("Summer", "Été")]
EN, FR = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def splits(source, *, skip_bad=False, **keys):
    """The pairs of each split that has any."""
    found = {}
    for pair in open_sentence_pairs(source, SentenceKeys(**keys), skip_bad=skip_bad):
        found.setdefault(pair.split, []).append((pair.source, pair.target))
    return found


@pytest.fixture
def load(tmp_path):
    """Writes `files` into one folder, and opens `name` in it."""

    def load(files, name="", **keys):
        for file, text in files.items():
            zipped = file.lower().endswith(".gz") and isinstance(text, str)
            write(tmp_path / file, gzip.compress(text.encode()) if zipped else text)
        return splits(str(tmp_path / name), **keys)

    return load


@pytest.mark.parametrize(
    ("train", "validation", "name"),
    [
        ("train.{}", "val.{}", ""),
        ("train.{}", "val.{}", "train.fr"),
        ("train.{}", "valid.{}", "train"),
        ("TRAIN.{}.GZ", "Dev.{}.gz", ""),
        ("train.en-fr.{}", "validation.en-fr.{}", "train"),
        ("train.{}.txt", "val.{}.txt", ""),
        ("train_{}.txt", "dev_{}.txt", "train_en.txt"),
        ("train.lc.tok.{}", "val_2016.lc.tok.{}", ""),
        ("train.{}", "newsdev2014.{}", ""),
        ("{}-train.txt", "{}-val.txt", ""),
        ("{}.train", "{}.dev", "en.train"),
        ("data/train.{}", "data/dev.{}", ""),
        ("train/{}.txt", "dev/{}.txt", ""),
        ("europarl-v7.fr-en.{}", "dev.{}", ""),
    ],
)
def test_aligned_layouts(load, train, validation, name):
    files = {train.format("en"): EN, train.format("fr"): FR, train.format("de"): "x\n"}
    files |= {validation.format("en"): "Winter\n", validation.format("fr"): "Hiver\n"}
    corpus = load(files | {"._train.en": b"\xff", "README.txt": "Hello."}, name)
    assert corpus == {"train": PAIRS, "validation": [("Winter", "Hiver")]}


@pytest.mark.parametrize("names", [("src-{}.txt", "tgt-{}.txt"), ("{}.source", "{}.target")])
def test_sides_may_be_named_by_their_roles(load, names):
    files = {name.format("train"): text for name, text in zip(names, (EN, FR), strict=True)}
    files |= {name.format("val"): text for name, text in zip(names, "ab", strict=True)}
    files[names[0].format("test")] = "There is no target."
    assert load(files) == {"train": PAIRS, "validation": [("a", "b")]}


def test_wmt_names_a_source_and_its_reference(load):
    files = {"newsdev2015-enfr-src.en": "a", "newsdev2015-enfr-ref.fr": "b"}
    assert load(files | {"train.en": EN, "train.fr": FR})["validation"] == [("a", "b")]


def test_keys_name_the_files_of_each_split(load):
    stems = ("europarl", "news", "tst2012", "tst2013", "../far/away")
    files = {f"set/{stem}.{side}": f"{stem} {side}" for stem in stems for side in ("en", "fr")}
    keys = {"train_files": "europarl,news.en", "validation_files": "tst2012"}
    with checking():
        found = load(files, "set", **keys)
        assert load({}, "set", **keys, test_files="../far/away")["test"][0][0] == "../far/away en"
    assert {split: [pair[0] for pair in pairs] for split, pairs in found.items()} == {
        "train": ["europarl en", "news en"],
        "validation": ["tst2012 en"],
        "test": ["tst2013 en"],
    }
    with pytest.raises(InputError, match="train_files has absent, but"):
        load({}, "set", train_files="absent")


def test_the_test_split_neither_trains_nor_validates(load):
    files = {"train.tsv": "".join(f"a {n}\tb {n}\n" for n in range(30)), "test.tsv": TSV}
    assert {split: len(pairs) for split, pairs in load(files).items()} == {
        "train": 27,
        "validation": 3,
    }
    with checking():
        assert load({})["test"] == PAIRS
    assert load({}, validate_on_test=True)["validation"] == PAIRS


@pytest.mark.parametrize(
    ("name", "form", "keys"),
    [
        ("fra.txt", "{1}\t{0}\tCC-BY 2.0 (France) Attribution: #7\n", {}),
        ("a.txt", "fra\teng\t{0}\t{1}\n", {}),
        ("a.txt", "eng\tfra\t{1}\t{0}\n", {}),
        ("a.txt", "fra_Latn\teng\t{0}\t{1}\n", {}),
        ("a.tsv", "17\t{0}\t18\t{1}\n", {}),
        ("a.tsv", '{{"id": 1}}\t{0}\t{1}\t0.93\n', {}),
        ("eng-fra.txt", "{1}\t{0}\n", {"source_column": 2}),
        ("a.tsv", "a note\t{1}\t{0}\n", {"source_column": "3", "target_column": "2"}),
    ],
)
def test_the_sentences_and_their_direction_are_found(load, name, form, keys):
    pairs = [pair[::-1] for pair in PAIRS]
    text = "".join(form.format(*pair) for pair in pairs)
    assert load({name: text}, name, source_lang="fr", target_lang="en", **keys) == {"train": pairs}


@pytest.mark.parametrize("header", ["", "source\ttarget\n"])
@pytest.mark.parametrize(
    "form",
    ["s{}\tt{}", "w{} w2\tw3 w{}", "src{}\ttgt{}", "en_{}\tfr_{}", "cat\tchat", "hey\tà toi"],
)
def test_made_up_words_are_text(load, header, form):
    lines = [form.format(n, n) for n in range(40)]
    found = load({"pairs.dat": header + "\n".join(lines)}, "pairs.dat", validation_pairs=0)
    assert list(map("\t".join, found["train"])) == lines


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.tsv", "{}\t{}\tA third text\n"), ("deu.txt", "{}\t{}\n"), ("fr-en.tsv", "{}\t{}\n")],
)
def test_columns_in_doubt_can_be_taken_by_position(tmp_path, name, form):
    path = write(tmp_path / name, "".join(form.format(*pair) for pair in PAIRS))
    pairs = open_sentence_pairs(str(path), SentenceKeys(columns_by_position=True), skip_bad=False)
    assert [pair[:2] for pair in pairs] == PAIRS
    assert pairs.notes()[-1].endswith("column 1 is the source and column 2 the target.")


def test_position_does_not_overrule_what_is_certain(load):
    backwards = "".join(f"{b}\t{a}\n" for a, b in PAIRS)
    assert load({"a.tsv": f"fr\ten\n{backwards}"}, columns_by_position=True) == {"train": PAIRS}


@pytest.mark.parametrize("stem", ["newstest2014", "newsdev2014", "tst2013"])
def test_split_names_may_be_held_to_whole_words(load, stem):
    files = {f"{stem}.en": "a", f"{stem}.fr": "b"}
    assert load(files, plain_split_names=True) == {"train": [("a", "b")]}
    files = {"train.en": EN, "train.fr": FR}
    assert load(files, validate_on_test=True)["validation"] == [("a", "b")]
    assert load({}, validate_on_test=True, plain_split_names=True) == {"train": PAIRS}


@pytest.mark.parametrize("others", [("vocab.src", "vocab.tgt"), ("raw/x.de", "raw/x.cs")])
def test_lesser_files_do_not_hide_a_table(load, others):
    assert load({"fra.txt": TSV} | dict.fromkeys(others, "a")) == {"train": PAIRS}


def test_a_key_passes_over_further_languages(load):
    files = {"all.de": "x", "all.en": EN, "all.fr": FR}
    assert load(files, train_files="all") == {"train": PAIRS}
    with pytest.raises(InputError, match="has de, en, fr, but source_lang"):
        load({}, train_files="all.de")


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("a.en", {"test_files": "a.fr"}, "both the test and the train split"),
        ("", {"train_files": "a.en", "validation_files": "a.fr"}, "both the train and the val"),
        ("a.en", {"train_files": "a"}, "train_files would have no effect"),
        ("", {"validation_files": "pictures"}, "pictures holds no parallel text"),
    ],
)
def test_keys_that_would_mix_or_lose_a_split_are_refused(load, name, keys, message):
    with pytest.raises(InputError, match=message):
        load({"a.en": EN, "a.fr": FR, "pictures/a.png": b""}, name, **keys)


def test_a_text_file_is_data_if_it_has_tabs_and_else_a_note(load):
    files = {"notes.txt": "From the web.", "about.json": '{"en": "a", "fr": "b"}'}
    assert load(files) == {"train": [("a", "b")]}
    assert load({"fra.txt": TSV}) == {"train": PAIRS}


def test_keys_name_the_columns(load):
    files = {"a.tsv": f"question\tanswer\n{TSV}"}
    with pytest.raises(InputError, match=r"has the columns question, answer.*source_column"):
        load(files)
    assert load({}, source_column="Question", target_column="answer") == {"train": PAIRS}
    assert load({}, source_column="1", target_column="2") == {"train": PAIRS}


def test_a_named_file_settles_which_of_several_is_meant(load):
    files = {"train.en": "a", "train.fr": "b", "val.en": "c", "val.fr": "d"}
    files |= {name.replace(".", ".tok."): text.upper() for name, text in files.items()}
    with pytest.raises(InputError, match=r"several candidates.*train, train\.tok"):
        load(files)
    assert load({}, "train.tok.en") == {"train": [("A", "B")], "validation": [("C", "D")]}
    assert load({}, "val.en") == {"train": [("c", "d")]}
    with pytest.raises(InputError, match="does not exist"):
        load({}, "absent/train")


def test_test_files_alone_are_read(load):
    assert load({"test.en": EN, "test.fr": FR}) == {"test": PAIRS}


QUOTED = '"Hello, you."{0}"Salut, toi."\n"Say ""yes""."{0}"Dis\n« oui »."\nSummer{0}Été\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fra.txt.gz", TSV),
        ("eng-fra.txt", TSV.replace("\n", "\tCC-BY 2.0 (France)\n")),
        ("a.tsv", f"Source\tTarget\n{TSV}Source\tTarget\n"),
        ("a.tsv", f"\ufeffMy pairs\t\n\nEnglish\tFrench\n\t\n{TSV}\n".replace("\n", "\r\n")),
        ("a.tsv", "id\tfr-FR\tEN\n" + "".join(f"7\t{b}\t{a}\n" for a, b in PAIRS)),
        ("a.tsv", "en\tfr\n" + TSV.replace("\n", "\tCC-BY 2.0 (France)\n") + "en\tfr\n"),
        ("a.tsv", QUOTED.format("\t")),
        ("a.csv", QUOTED.format(",")),
        ("a.csv", "English words/sentences,French words/sentences\n" + QUOTED.format(",")),
        ("a.CSV", "sep=;\nen;fr\n;\n" + QUOTED.format(";")),
        ("a.csv", TSV.replace("\t", ";")),
        ("a.txt", f"en\tfr\n{TSV}".replace("\n", "\r\n").encode("utf-16")),
        ("a.jsonl", "\n\n".join(json.dumps({"id": 1, "FR": b, "en": a}) for a, b in PAIRS)),
        ("a.json", json.dumps([{"en": a, "fr": b} for a, b in PAIRS], indent=1)),
        ("a.tsv", TSV.replace("\n", "\r")),
        ("a.jsonl.gz", "\n".join(json.dumps({"source": a, "target": b}) for a, b in PAIRS)),
        ("a.json", "\n".join(json.dumps({"translation": {"en": a, "fr": b}}) for a, b in PAIRS)),
    ],
)
def test_tables_give_the_clean_result(load, name, text):
    corpus = load({name: text, "_about.txt": "From Tatoeba."})
    assert corpus == load({}, name) == {"train": PAIRS}


@pytest.mark.parametrize("name", ["", "train.tsv"])
def test_a_table_for_each_split(load, name):
    corpus = load({"train.tsv": TSV, "val.tsv": "fr\ten\nb\ta\n", "test.tsv": "c\td\n"}, name)
    assert corpus == {"train": PAIRS, "validation": [("a", "b")]}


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
    assert load({"a.tsv": "\n".join(map("\t".join, pairs))}) == {"train": pairs}


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, "", "holds no parallel text"),
        ({}, "absent", "absent does not exist"),
        ({"train.cs": EN, "train.de": FR}, "", "has cs, de, but source_lang is en and target_lang"),
        ({"train.en": EN, "train.de": FR}, "train.en", "has de, en, but source_lang"),
        ({"train.en": EN}, "", "train.en has no partner for fr"),
        ({"train.en": EN, "train.fr": FR, "val.fr": FR}, "", "val.fr has no partner for en"),
        ({"train.en": EN, "train.en.txt": EN, "train.fr": FR}, "", "have the same role"),
        ({"train.en": f"{EN}a\nb", "train.fr": FR}, "", "en has 5 lines, but .*fr has 3"),
        ({"train.en": "", "train.fr": FR}, "", "en has 0 lines, but .*fr has 3"),
        ({"en-fr.tmx": "<tmx/>"}, "en-fr.tmx", "in the TMX format"),
        ({"en-fr.tmx": "<tmx/>"}, "", "in the TMX format"),
        ({"a.tsv": "1\t2\n3\t4\n"}, "", "0 of its columns hold sentences"),
        ({"a.csv": ",0,1\n0,a b,c d\n"}, "", "has the columns , 0, 1"),
        ({"a.csv": "source,target\n7,a b\n"}, "", "column source holds no sentences"),
        ({"deu.txt": TSV}, "", "has de, en, but source_lang"),
        ({"fr-en.tsv": TSV}, "", "either 'Hello, you.' .*source_column=1.* or 'Salut"),
        ({"a.tsv": TSV.replace("\n", "\tA third text\n")}, "", "3 of its columns.*source_column"),
        ({"a.tsv": TSV.replace("Say ", "Say\t")}, "", "line 2: it has 3 cells, not 2"),
        ({"a.tsv.gz": "\n" * 2**17}, "", "100,000 blank lines"),
        ({"a.tsv": f"English\tGerman\n{TSV}"}, "", "has de, en, but source_lang"),
        ({"a.tsv": "s1\tA cat\ns2\tA dog\n"}, "", "1 of its columns hold sentences"),
        ({"a.tsv": "".join(f"Film {n}\t{'ab'[n % 2] * 4}\n" for n in range(40))}, "", "1 of its"),
        ({"a.tsv": "eng\tA cat\neng\tA dog\n"}, "", "1 of its columns hold sentences"),
        ({"a.tsv": "en\tfr\n1\ta b\tc d\n2\te f\tg h\n"}, "", "line 2: it has 3 cells, not 2"),
        ({"a.tsv": "1\ta\n3\tc\n"}, "", "1 of its columns hold sentences"),
        ({"a.tsv": TSV.encode("cp1252")}, "", "line 2: not UTF-8"),
        ({"a.tsv": TSV.encode("utf-16")[:-1]}, "", "begins as utf-16"),
        ({"a.xlsx": b"PK"}, "a.xlsx", "export its table as CSV"),
        ({"a.tsv": TSV + "x" * 70000}, "", "line 4: over the limit of 65,536"),
        ({"a.tsv.gz": gzip.compress(TSV.encode())[:-12]}, "", "truncated"),
        ({"a.jsonl": '{"en": "a", "de": "b"}'}, "", "has de, en, but source_lang"),
        ({"a.jsonl": '{"en": "a", "fr": ["b"]}'}, "", r"line 1: \['b'\] is not text"),
        ({"a.csv": "en,fr\nHello, you,Salut\n"}, "", "line 2: it has 3 cells, not 2"),
        ({"a.csv": 'en,fr\n"a,b\nc,d\n'}, "", "line 2: a quote"),
    ],
)
def test_bad_sources_are_named(load, files, name, message):
    with pytest.raises(InputError, match=message):
        load(files, name)


def test_a_spreadsheets_cell_may_hold_a_tab(load):
    corpus = load({"a.tsv": f'"a\tb"\tc\n{TSV.splitlines()[0]}'})
    assert corpus == {"train": [("a\tb", "c"), PAIRS[0]]}


def test_bad_lines_are_named_together_or_skipped(load):
    files = {"train.tsv": b"a\tb\nno tab\n\xe9\tc\nd\te\n", "val.tsv": "f\tg\nnone\n"}
    with pytest.raises(InputError, match="--skip_bad") as error:
        load(files)
    places = re.findall(r"(\w+)\.tsv, line (\d)", str(error.value))
    assert places == [("train", "2"), ("train", "3"), ("val", "2")]
    corpus = load({}, skip_bad=True)
    assert corpus == {"train": [("a", "b"), ("d", "e")], "validation": [("f", "g")]}
    with pytest.raises(InputError):
        load({})


def test_sides_are_dropped_together_and_named(load):
    files = {"train.en": "a\rb\n\nc\nf\nx\u2028y", "train.fr": b"A\nB\n \n\xff\nX\n"}
    with checking() as findings:
        assert load(files, skip_bad=True) == {"train": [("a b", "A"), ("x y", "X")]}
    assert [record.line for record in (*findings.left_out, *findings.bad)] == [2, 3, 4]


@given(st.lists(st.integers(0, 60), min_size=1, max_size=120), st.integers(0, 15))
def test_held_out_sources_are_never_trained_on(numbers, wanted):
    pairs = [(f"{'sS'[index % 2]}{number}", f"t{index}") for index, number in enumerate(numbers)]
    found = splits({"train": pairs}, validation_pairs=wanted)
    train, held = found["train"], found.get("validation", [])
    assert sorted(train + held) == sorted(pairs)
    assert not {a.lower() for a, _ in train} & {a.lower() for a, _ in held}
    assert 0 <= min(wanted, len(pairs) // 10) - len(held) < max(map(numbers.count, numbers))


def test_the_stamp_follows_files_and_keys_and_check_has_none(tmp_path):
    def stamp(**keys):
        found = open_sentence_pairs(str(tmp_path), SentenceKeys(**keys), skip_bad=False)
        return json.dumps(found.stamp())

    write(tmp_path / "a.tsv", TSV)
    first = stamp()
    assert first == stamp() != stamp(source_column=2)
    write(tmp_path / "a.tsv", TSV * 2)
    assert stamp() != first
    with checking():
        assert stamp() == "null"


def test_a_tenfold_corpus_takes_the_same_memory(tmp_path):
    def peak_bytes(count):
        path = write(tmp_path / "a.tsv", "".join(f"a {n}\t{'b ' * 1000}\n" for n in range(count)))
        tracemalloc.start()
        pairs = open_sentence_pairs(str(path), SentenceKeys(validation_pairs=9), skip_bad=False)
        assert sum(1 for _ in pairs) > 0.8 * count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert -peak_bytes(300) + peak_bytes(3000) < 1_000_000  # The larger file has 6,000,000.


def test_lines_for_prediction_keep_their_places(tmp_path):
    (path := tmp_path / "in.txt").write_bytes("\ufeffa\rb\r\n\n c\u2028d\n\n".encode())
    assert list(read_sentences(path, [], skip_bad=False)) == ["a b", "", " c d", ""]
    path.write_text('en\tfr\n\n"a"\t\n\tb\tc')
    assert list(read_sentence_pairs(path, [], skip_bad=False)) == [
        ("en", "fr"),
        ("", ""),
        ('"a"', ""),
        ("", "b"),
    ]
    path.write_bytes(b"a\tb\n\xff\nc\n")
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        list(read_sentences(path, [], skip_bad=False))
    with pytest.raises(InputError, match="line 3: it has no tab"):
        list(read_sentence_pairs(path, [], skip_bad=False))
    notes = []
    assert list(read_sentences(path, notes, skip_bad=True)) == ["a\tb", "", "c"]
    assert list(read_sentence_pairs(path, notes, skip_bad=True)) == [("a", "b"), ("", ""), ("", "")]
    assert [note.partition(":")[0] for note in notes] == [
        "Skipped 1 bad line",
        "Skipped 2 bad lines",
    ]


def test_tfds_translation_sets(tmp_path):
    import tensorflow_datasets as tfds

    from tests.tfds_sets import prepare_set

    features = {"fr": tfds.features.Text(), "en": tfds.features.Text()}
    rows = {"train": [{"en": a, "fr": b} for a, b in PAIRS], "test": [{"en": "a\nb", "fr": "c"}]}
    source = f"tfds:{prepare_set(tmp_path, 'tiny_translate', features, rows)}"
    with checking():
        assert splits(source) == {"train": PAIRS, "test": [("a b", "c")]}
    with pytest.raises(InputError, match="has en, fr, but source_lang is de"):
        splits(source, source_lang="de")


@pytest.mark.parametrize(
    ("name", "counts"), [("multi30k", [29000, 1014]), ("tatoeba/fra.txt.gz", [76037])]
)
def test_published_sets_are_read_whole(name, counts):
    if not (path := ROOT.parent / "shared/data" / name).exists():
        pytest.skip("the shared data is absent")
    pairs = open_sentence_pairs(str(path), SentenceKeys(validation_pairs=0), skip_bad=False)
    assert list(pairs.counts.values()) == counts
