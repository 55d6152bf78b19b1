"""One data set in many forms gives the same examples, or a refusal, and never other examples."""

import csv
import gzip
import io
import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import noise, save_image
from tests.train.data.sets import class_names, labelled, words, write
from train import InputError
from train.data import CaptionKeys, SentenceKeys, open_captions, open_sentence_pairs

PAIRS = [
    ("Hello, you.", "Salut, toi."),
    ('Say "yes"; then go.', "Dis « oui » ; puis pars."),
    ("Summer is here", "L'été est là"),
    ("Two | three", "Deux | trois"),
]
FILES = [("é.png", "un café, noir"), ("b.png", 'the "red" one'), ("c.png", "été; là")]
EXTRA = {
    "id": lambda number: str(100 + number),
    "url": lambda number: f"https://example.org/{number}",
    "meta": lambda number: json.dumps({"n": number}),
    "remark": lambda number: f"Checked by reader {number}",
}


@st.composite
def forms(draw):
    return {
        "kind": draw(st.sampled_from([",", ";", "\t", "|", "jsonl", "json", "parquet"])),
        "header": draw(st.sampled_from([None, str, str.upper, " {} ".format])),
        "swap": draw(st.booleans()),
        "extra": draw(
            st.lists(
                st.tuples(st.sampled_from(list(EXTRA)), st.integers(0, 3)),
                max_size=2,
                unique_by=lambda x: x[0],
            )
        ),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])),
        "normal": draw(st.sampled_from(["NFC", "NFD"])),
        "ending": draw(st.sampled_from(["\n", "\r\n", "\r"])),
        "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        "blanks": draw(st.lists(st.integers(0, 5), max_size=2)),
        "title": draw(st.booleans()),
        "zipped": draw(st.booleans()),
    }


def saved(folder, headings, rows, form):
    """The file, and the causes for which it may be refused."""
    kind, header, encoding = form["kind"], form["header"], form["encoding"]
    table = [[unicodedata.normalize(form["normal"], c) for c in row] for row in (headings, *rows)]
    if form["swap"] and header:  # Without a header, the order is all that tells the columns apart.
        table = [row[::-1] for row in table]
    for name, place in form["extra"]:
        for number, row in enumerate(table):
            row.insert(place, EXTRA[name](number) if number else name)
    table[0] = [
        (header or str)(name).strip() if len(kind) > 1 else (header or str)(name)
        for name in table[0]
    ]
    records = [dict(zip(table[0], row, strict=True)) for row in table[1:]]
    if kind == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), folder / "set.parquet")
        return folder / "set.parquet", []
    if kind == "json":
        text = json.dumps(records, ensure_ascii=False, indent=1)
    elif kind == "jsonl":
        text = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    else:
        blank = [""] * len(table[0])
        table = [["My data", *blank[1:]]] * form["title"] + table[0 if header else 1 :]
        for place in form["blanks"]:
            table.insert(place, blank)
        options = {"delimiter": kind, "quoting": form["quoting"], "lineterminator": form["ending"]}
        csv.writer(file := io.StringIO(), **options).writerows(table)
        text = file.getvalue()
    if encoding == "cp1252":
        text = unicodedata.normalize("NFC", text)
    name = "set." + {"\t": "tsv", "json": "json", "jsonl": "jsonl"}.get(kind, "csv")
    pack = gzip.compress if form["zipped"] else bytes
    path = write(folder / (name + ".gz" * form["zipped"]), pack(text.encode(encoding)))
    causes = ["not UTF-8"] * (encoding == "cp1252")
    return path, causes + ["_column", "cell"] * (not header and len(kind) == 1)


def assert_same_or_refused(read, expected, path, causes):
    try:
        found = read(str(path))
    except InputError as error:
        message = str(error)
    else:
        assert found == expected
        return
    assert path.name in message
    assert any(cause in message for cause in causes), message


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms") / "data/set"
    for seed, (name, _) in enumerate(FILES):
        save_image(folder / "images" / name, noise(3, 3, seed))
    return folder


@settings(max_examples=150)
@given(forms())
def test_sentence_pairs(folder, form):
    def read(source):
        return [pair[:2] for pair in open_sentence_pairs(source, SentenceKeys(), skip_bad=False)]

    assert_same_or_refused(read, PAIRS, *saved(folder, ("English", "fr"), PAIRS, form))


@settings(max_examples=100)
@given(forms())
def test_captions(folder, form):
    def read(source):
        split = open_captions(source, CaptionKeys(), words, skip_bad=False).train
        return [(split.name(n), split.captions(n)) for n in range(len(split))]

    expected = sorted((name, [words(text)]) for name, text in FILES)
    assert_same_or_refused(read, expected, *saved(folder, ("file_name", "caption"), FILES, form))


@settings(max_examples=50)
@given(forms())
def test_labels(folder, form):
    def read(source):
        data = labelled(source)
        return [item.values.tolist() for item in data.train], class_names(data)

    expected = read(write(folder / "clean.csv", "file,label\né.png,thé\nb.png,a\nc.png,thé\n"))
    assert expected[1] == ["a thé thé", "", ""]
    rows = [("é.png", "thé"), ("b.png", "a"), ("c.png", "thé")]
    assert_same_or_refused(read, expected, *saved(folder, ("image", "label"), rows, form))
