import csv
import io
import json
import os
import subprocess
import sys
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT, noise, save_image
from tests.train.data.sets import checking
from tests.train.data.sets import words as tokenize
from train import InputError
from train.data import CaptionKeys, open_captions

SHARED = ROOT.parent / "shared" / "data" / "captions"
# Name, id, split and captions, out of order.
IMAGES = [
    ("d.png", 4, "restval", ["A dog, running.", "Dog's day"]),
    ("b.png", 2, "val", ["A café"]),
    ("a.png", 1, "train", ['"Stop" says a sign', "A sign", "Red"]),
    ("c.png", 3, "test", ["A cat"]),
]
PIXELS = {name: noise(4, 6, seed) for name, seed, _, _ in IMAGES}
TRAIN = [
    ("a.png", [["stop", "says", "a", "sign"], ["a", "sign"], ["red"]]),
    ("d.png", [["a", "dog", "running"], ["dogs", "day"]]),
]
VALIDATION = [("b.png", [["a", "café"]])]
COUNTS = Counter(word for *_, texts in IMAGES for text in texts for word in tokenize(text))


def load(source, *, skip_bad=False, images=None, validation_images=0, **keys):
    keys = CaptionKeys(image_folder=images, validation_images=validation_images, **keys)
    return open_captions(str(source), keys, tokenize, skip_bad=skip_bad)


def examples(split):
    return [(split.name(index), split.captions(index)) for index in range(len(split))]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def save_images(folder, names=PIXELS):
    for name in names:
        save_image(folder / name, PIXELS.get(name, PIXELS["a.png"]), format="PNG")


def table_of(names):
    return "image,caption\n" + "".join(f"{name},a thing\n" for name in names)


@pytest.fixture
def home(tmp_path):
    """Deep enough that no search for images reaches another test's folder."""
    return tmp_path / "data" / "set"


def of_split(split):
    return [image for image in IMAGES if image[2].replace("restval", "train") == split]


def coco_json(images):
    return {
        "info": {"year": 2017},
        "images": [{"id": number, "file_name": name} for name, number, _, _ in images],
        "annotations": [{"image_id": n, "caption": t} for _, n, _, texts in images for t in texts],
    }


def coco(home):
    for split in ("train", "val", "test"):
        write(home / f"annotations/captions_{split}2017.json", coco_json(of_split(split)))
        save_images(home / f"{split}2017", [image[0] for image in of_split(split)])
    write(home / "annotations/instances_val2017.json", {"annotations": [{"bbox": [1.5]}]})


def karpathy(home):
    save_images(home / "val2014")
    images = [
        {"filepath": "val2014", "filename": name, "cocoid": number, "split": split}
        | {"sentences": [{"raw": text, "tokens": ["wrong"]} for text in texts]}
        for name, number, split, texts in IMAGES
    ]
    write(home / "dataset_coco.json", {"images": images, "dataset": "coco"})


def raw(home):
    save_images(home / "images")
    images = [
        {"file_path": f"coco/images/{name}", "id": number, "split": split, "captions": texts}
        for name, number, split, texts in IMAGES
    ]
    write(home / "coco_raw.json", images)


def cocotalk(home, words=tuple(COUNTS), **changes):
    captions = [tokenize(text) for *_, texts in IMAGES for text in texts]
    ids = [[words.index(w if w in words else "UNK") + 1 for w in each] for each in captions]
    ends = np.cumsum([len(texts) for *_, texts in IMAGES], dtype=np.uint32)
    images = [{"file_path": f"x/{n}", "id": i, "split": split} for n, i, split, _ in IMAGES]
    by_id = {str(number): word for number, word in reversed(list(enumerate(words, 1)))}
    write(home / "cocotalk.json", {"images": images, "ix_to_word": by_id})
    arrays = {
        "images": np.stack(list(PIXELS.values())).transpose(0, 3, 1, 2),
        "labels": np.array([row + [0] * (16 - len(row)) for row in ids], np.uint32),
        "label_start_ix": np.array([1, *ends[:-1] + 1], np.uint32),
        "label_end_ix": ends,
    }
    with h5py.File(home / "cocotalk.h5", "w") as file:
        file.update({name: a for name, a in (arrays | changes).items() if a is not None})


def plain_list(home):
    save_images(home)
    rows = [{"Image": n, "caption": t, "Split": s} for n, _, s, texts in IMAGES for t in texts]
    write(home / "captions.json", rows)


def json_lines(home):
    """Hugging Face's image folders."""
    for split in ("train", "val", "test"):
        rows = [json.dumps({"file_name": n, "text": texts}) for n, *_, texts in of_split(split)]
        write(home / split / "metadata.jsonl", "\r\n\r\n".join(rows))
        save_images(home / split, [image[0] for image in of_split(split)])


def flickr(home):
    save_images(home / "Flicker8k_Dataset")
    lines = [f"{name}#{n}\t{text}\n" for name, *_, texts in IMAGES for n, text in enumerate(texts)]
    write(home / "text/Flickr8k.token.txt", "".join(lines))
    write(home / "text/Flickr8k.lemma.token.txt", "".join(lines))
    write(home / "text/ExpertAnnotations.txt", "a.png\tb.png#2\t1\t1\t1\n")
    write(home / "text/readme.txt", "Please cite us.\n")
    for split, word in (("train", "train"), ("val", "dev"), ("test", "test")):
        names = "\r\n".join(image[0] for image in of_split(split))
        write(home / f"text/Flickr_8k.{word}Images.txt", names)


def table(home):
    save_images(home)
    lines = [f"{split}\t{name}\t{text}\n" for name, _, split, texts in IMAGES for text in texts]
    write(home / "captions.tsv", "".join(["split\timage\tcaption\n", *lines]))


def tables(home):
    for split in ("train", "val", "test"):
        lines = [f"{name},{text}\n" for name, *_, texts in of_split(split) for text in texts]
        write(home / split / "captions.csv", "".join(["image,caption\n", *lines]))
        save_images(home / split, [image[0] for image in of_split(split)])


def sidecars(home):
    for split in ("train", "val", "test"):
        for name, *_, texts in of_split(split):
            save_images(home / split, [name])
            write(home / split / name.replace(".png", ".txt"), "\r\n".join(texts))


def list_cells(home):
    """With ids that have no suffix, and lists as JSON, Python and NumPy write them."""
    save_images(home / "images")
    forms = (repr, json.dumps, lambda texts: str(np.array(texts)), repr)
    rows = [(form(texts), s, n[0]) for form, (n, _, s, texts) in zip(forms, IMAGES, strict=True)]
    csv.writer(text := io.StringIO()).writerows([("raw", "split", "ID"), *rows])
    write(home / "captions.csv", text.getvalue())


def parquet(home):
    """As Hugging Face writes it, with the images inside."""
    import pyarrow.parquet

    for split, name in (("train", "train"), ("val", "validation"), ("test", "test")):
        for shard, (image, *_, texts) in enumerate(of_split(split)):
            save_images(home.parent / "loose", [image])
            content = (home.parent / "loose" / image).read_bytes()
            rows = [{"image": {"bytes": content, "path": image}, "caption": texts}]
            path = write(home / f"data/{name}-0000{shard}-of-00002.parquet", b"")
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def assert_is_the_set(corpus, *, has_ids):
    assert (examples(corpus.train), examples(corpus.validation)) == (TRAIN, VALIDATION)
    assert corpus.word_counts == Counter(w for _, texts in TRAIN for text in texts for w in text)
    assert list(corpus.word_counts)[:3] == ["a", "sign", "day"]
    assert corpus.lengths == {1: 1, 2: 2, 3: 1, 4: 1}
    assert [corpus.train.image_id(i) for i in (0, 1)] == ([1, 4] if has_ids else ["a.png", "d.png"])
    assert corpus.reader_bytes >= PIXELS["a.png"].nbytes
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(corpus.train.image, [0, 1] * 8))
    np.testing.assert_array_equal(found, [PIXELS["a.png"], PIXELS["d.png"]] * 8)
    assert corpus.train.digest(0) != corpus.validation.digest(0)


# Formats


@pytest.mark.parametrize(
    "make",
    [
        coco,
        karpathy,
        raw,
        plain_list,
        json_lines,
        cocotalk,
        flickr,
        table,
        tables,
        sidecars,
        list_cells,
        parquet,
    ],
)
def test_every_format_gives_the_same_examples(home, make):
    make(home)
    corpus = load(home)
    assert_is_the_set(corpus, has_ids=make in (coco, karpathy, raw, cocotalk))
    assert corpus.words == (tuple(COUNTS) if make is cocotalk else None)
    assert not len(corpus.test)
    with checking():
        assert examples(load(home).test) == [("c.png", [["a", "cat"]])]


@pytest.mark.parametrize("make", [coco, json_lines, flickr, table])
def test_utf_16_and_another_place_change_nothing(home, make):
    make(home)
    for path in home.rglob("*.*"):
        if path.suffix != ".png":
            path.write_text(path.read_text("utf-8"), "utf-16")
    table(other := home.parent.with_name("other") / "set")
    assert examples(load(home).train) == TRAIN
    assert load(home).fingerprint == load(other).fingerprint


def test_json_lines_are_told_by_content_and_give_way_to_other_formats(home):
    save_images(home)
    lines = '{"image": "a.png", "caption": "x"}\n{"image": "b.png"}\n{"image"\n'
    with pytest.raises(
        InputError, match=r"(?s)line 2: it has no cell for column caption.*line 3: Invalid JSON"
    ):
        load(write(home / "x.json", lines))
    assert examples(load(home, skip_bad=True).train) == [("a.png", [["x"]])]
    table(home)
    assert examples(load(home).train) == TRAIN


def test_tfds_gives_the_same_examples_and_names_bad_images(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    from tests.tfds_sets import encoded, prepare_set

    features = {
        "image": tfds.features.Image(),
        "image/filename": tfds.features.Text(),
        "image/id": np.int64,
        "captions": tfds.features.Sequence({"text": np.str_, "id": np.int64}),
    }
    splits = {
        split: [
            {"image": encoded(PIXELS[name]), "image/filename": name, "image/id": number}
            | {"captions": [{"text": text, "id": 0} for text in texts]}
        ]
        for name, number, split, texts in IMAGES
    }
    bad = {"image": encoded(noise(9, 9))[:99], "captions": [{"text": "a", "id": 0}]}
    prepare_set(tmp_path, "coco_captions", features, splits, config="2014", version="1.1.0")
    prepare_set(tmp_path, "torn", features, {"train": [splits["train"][0] | bad]})
    prepare_set(tmp_path, "numbers", {"x": np.int64}, {"train": [{"x": 1}]})
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert_is_the_set(load("tfds:coco_captions"), has_ids=True)
    with pytest.raises(InputError, match="tfds:torn, train record 0"):
        load("tfds:torn")
    with pytest.raises(InputError, match="its features are x"):
        load("tfds:numbers")


def test_heavy_packages_load_only_when_used():
    code = "import sys, train.data\n"
    heavy = {"h5py", "pyarrow", "tifffile", "imagecodecs", "tensorflow_datasets"}
    code += f"print({heavy} & {{*sys.modules}})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared captions")
def test_the_real_sets():
    sizes = {
        "flickr8k": (1600, 200),
        "coco": (80, 79),
        "coco/annotations/captions_train2017.json": (80, 0),
        "coco/annotations/captions_val2017.json": (0, 79),
        "formats/captions.txt": (100, 0),
        "formats/dataset_flickr8k_first15.json": (15, 0),
    }
    found = {name: load(SHARED / name) for name in sizes}
    assert {name: (len(c.train), len(c.validation)) for name, c in found.items()} == sizes
    tokens = examples(found["flickr8k"].train)
    for name in list(sizes)[-2:]:
        other = examples(found[name].train)
        assert other == [example for example in tokens if example[0] in dict(other)]


@pytest.mark.parametrize(("name", "sizes"), [("train", (2, 0)), ("val", (0, 1)), ("test", (1, 0))])
def test_a_lone_coco_file_trains_unless_it_is_val(home, name, sizes):
    coco(home)
    corpus = load(home / f"annotations/captions_{name}2017.json")
    assert (len(corpus.train), len(corpus.validation)) == sizes


def test_coco_with_annotations_first_and_ids_of_mixed_types(home):
    save_images(home)
    annotations = [{"image_id": key, "caption": text} for key, text in (("1", "x"), (2.0, "y"))]
    images = [{"id": 1, "file_name": "a.png"}, {"id": "2", "file_name": "b.png"}]
    text = "\ufeff" + json.dumps({"annotations": annotations, "images": images}, indent=1)
    assert examples(load(write(home / "x.json", text)).train) == [
        ("a.png", [["x"]]),
        ("b.png", [["y"]]),
    ]


@pytest.mark.parametrize("name", ["cocotalk.h5", "cocotalk.json"])
def test_cocotalk_keeps_its_vocabulary(home, name):
    cocotalk(home, ("sign", "a", "unused", "UNK"))
    corpus = load(home / name, images="anywhere")
    assert corpus.words == ("sign", "a", "unused", "UNK")
    assert corpus.train.captions(0) == [["UNK", "UNK", "a", "sign"], ["a", "sign"], ["UNK"]]
    assert "image_folder is not used" in corpus.notes[-1]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"images": None}, 'no integer array "images"'),
        ({"images": np.zeros((4, 4, 6, 3), np.uint8)}, r"not uint8 \(images, 3"),
        ({"label_end_ix": [1, 2]}, "has 2 rows, but the JSON file lists 4"),
        ({"label_start_ix": [0, 2, 3, 6]}, "image 1 has captions 0 to 2"),
        ({"labels": np.full((7, 16), 99)}, "caption 1 has a word id outside"),
    ],
)
def test_cocotalk_files_that_disagree_are_refused(home, changes, cause):
    cocotalk(home, **changes)
    with pytest.raises(InputError, match=cause):
        load(home)


def test_cocotalk_needs_both_files_whole(home):
    cocotalk(home)
    os.truncate(home / "cocotalk.h5", 2000)
    with pytest.raises(InputError, match="not a sound HDF5 file"):
        load(home)
    (home / "cocotalk.json").unlink()
    with pytest.raises(InputError, match=r"needs .*cocotalk\.json beside it"):
        load(home)


@pytest.mark.parametrize(
    ("absent", "train", "validation"),
    [
        ("train", "ad", "b"),
        ("dev", "ad", ""),
        ("dev test", "ad", ""),
        ("train dev test", "abcd", ""),
    ],
)
def test_flickr_without_some_lists(home, absent, train, validation):
    flickr(home)
    for word in absent.split():
        (home / f"text/Flickr_8k.{word}Images.txt").unlink()
    corpus = load(home / "text/Flickr8k.token.txt")
    found = ["".join(name[0] for name, _ in examples(s)) for s in (corpus.train, corpus.validation)]
    assert found == [train, validation]


def test_flickrs_stray_entry_is_named(home):
    flickr(home)
    with (home / "text/Flickr8k.token.txt").open("a") as file:
        file.write("e.jpg.1#0\tPeople waiting\n")
    assert "line 8: no split list names e.jpg.1" in load(home).notes[-1]
    (home / "text/Flickr_8k.trainImages.txt").unlink()
    with pytest.raises(InputError, match=r"line 8: e\.jpg\.1: no such image"):
        load(home)
    assert examples(load(home, skip_bad=True).train) == TRAIN


def test_a_caption_file_that_has_lost_its_image_is_no_table(home):
    sidecars(home)
    write(home / "gone.txt", "1girl, red hair")
    corpus = load(home)
    assert examples(corpus.train) == TRAIN
    assert "gone.txt" in corpus.notes[-1]


@pytest.mark.parametrize("line", ["0 0.5 0.5 0.25 0.125", '{"caption": "A dog"}'])
def test_boxes_and_json_beside_an_image_are_no_captions(home, line):
    sidecars(home)
    write(home / "test/c.txt", line)
    assert examples(load(home).train) == TRAIN
    with checking(), pytest.raises(InputError, match=r"c\.txt, line 1: .* is data, not a caption"):
        load(home)


def test_a_key_that_names_a_split_overrules_its_records(home):
    save_images(home)
    write(home / "one.csv", "image,caption,split\na.png,x,train\nc.png,x,test")
    write(home / "two.csv", "image,caption,split\nb.png,x,train")
    corpus = load(home, train_files="one.csv", validation_files="two.csv")
    assert [list(dict(examples(s))) for s in (corpus.train, corpus.validation)] == [
        ["a.png"],
        ["b.png"],
    ]


# Tables

CLEAN = [("a.png", [["a", "dog", "running"], ["stop", "it", "says"]]), ("b.png", [["café"]])]
CLEAN_ROWS = 'a.png,"A dog, running"\na.png,"""Stop"" it says"\nb.png,Café\n'


@pytest.mark.parametrize(
    "text",
    [
        f"image,caption\n{CLEAN_ROWS}",
        f"\ufeffImage,CAPTION\n{CLEAN_ROWS}".replace("\n", "\r\n"),
        f"image,caption\n{CLEAN_ROWS}".replace("\n", "\r"),
        f'sep=,\n"My images, with captions",\n\n,\nFile Name,Description\n\n{CLEAN_ROWS},\n \n',
        f"image,caption\n{CLEAN_ROWS}".replace("b.png", "image,caption\nb.png"),
        'a.png,"A dog, running"\na.png,Stop it says\nb.png,Café',
        "a\t A dog running\na\t Stop it says\nb\t Café .",
        'image,caption\na.png,A dog, running\na.png,"Stop" it says\nb.png,"Café',
        'image, caption\n a.png , "A dog, running"\n./a.png, Stop, it, says\n"b.png", Café\n',
        'image;caption;;\na.png;A dog, running;;\na.png;"Stop; it says";;\nb.png;Café\n',
        "image_name| comment_number| comment\na.png| 0| A dog , running\n"
        'a.png| 1| " Stop it says\nb.png| 0| Café\n',
        'id\ttext\tfilename\tby\n1\t"A dog\nrunning"\ta.png\tx\n2\tCafé\tb.png\n'
        '3\t"Stop" it says\ta.png\ty\n',
        "image,caption 1,caption 2\nb.png,Café,\na.png,A dog running,Stop it says\n",
        "a.png#enc#0 A dog, running\na.png#enc#1 Stop it says\nb.png#enc#0 Café\n",
        '"a.png#0"\t"A dog, running"\r\n\r\na.png#1 Stop it says\r\nb.png#0\tCafé\t\r\nb.png#1\r\n',
    ],
)
def test_a_table_as_people_save_it(home, text):
    save_images(home)
    assert examples(load(write(home / "captions.txt", text)).train) == CLEAN


@given(
    rows=st.lists(st.tuples(st.sampled_from(list(PIXELS)), st.text('aé ,;|\t"\r\n.')), max_size=6),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    step=st.sampled_from([1, -1]),
)
def test_whatever_csv_writes_is_read_back(tmp_path_factory, rows, delimiter, quoting, step):
    home, text, expected = tmp_path_factory.mktemp("table"), io.StringIO(), {}
    rows = [*rows, ("a.png", "last")]
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows(row[::step] for row in [("image", "caption"), *rows])
    for name, caption in rows:
        if tokenize(caption):
            expected.setdefault(name, []).append(tokenize(caption))
    save_images(home)
    assert examples(load(write(home / "x.csv", text.getvalue())).train) == sorted(expected.items())


# Bad input


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", "caption,image\nA dog, running,a.png\n", "line 2: it has . cells, not"),
        ("x.csv", "image,caption,by\na.png,A dog, running,me\n", "line 2: it has . cells, not"),
        ("x.csv", "image,caption,\na.png,A dog, running\n", "line 2: it has . cells, not"),
        (
            "x.csv",
            "image|n|caption\na.png| 4   A dog\n",
            "line 2: it has no cell for column caption",
        ),
        ("x.csv", 'image,caption\na.png,"A\nb"\n,A dog\n', "line 4: it names no file"),
        ("x.csv", 'image,caption\na.png,"A dog\nb.png,It is 5"\n', "line 2: a quote"),
        ("x.csv", 'caption,image\n"A dog,a.png\nIt is,b.png\n5",c.png', "line 2: a quote"),
        ("x.csv", 'image,caption\na.png,"A dog\nruns', "line 2: a quote"),
        ("x.csv", "image,caption\na.png,\"['A', 1, 'B']\"\n", "line 2: its list of captions"),
        ("x.csv", "image,text\na.png,{'raw': 'A dog'}\n", "line 2: .* is data, not a caption"),
        ("x.csv", 'image,text\na.png,"[12, 7, 431]"\n', "line 2: .* is data, not a caption"),
        ("x.csv", "image,caption,split\na.png,x,other\n", "line 2: its split is 'other'"),
        ("x.csv", "image,caption,split\na.png,x,val\na.png,y,train", "line 3: .* another split"),
        ("x.csv", "image,Image,caption\n", "two columns are image"),
        ("x.csv", "a.png,0,A dog\n", "Head those columns"),
        ("x.csv", "", "Head those columns"),
        ("x.csv", "image,caption\n", "no readable image with a caption"),
        ("x.csv", "image,caption\na.png,Café\n".encode("cp1252"), "line 2: not UTF-8"),
        ("x.xlsx", b"PK", "export its table as CSV"),
        ("x.csv", "image,caption\na.png," + "x" * 70_000, "line 2: over the limit of 65,536"),
        ("x.txt", "a.png#0\tA dog\nruns\n", "line 2: 'runs' is not name.jpg#0"),
        ("x.txt", "a.png#0\tA dog\tchecked\n", "line 1: .* is not name.jpg#0"),
        ("x.json", '[\n"Café"]'.encode("cp1252"), "line 2: not UTF-8"),
        ("x.json", "", "not valid JSON"),
        ("x.json", json.dumps(coco_json(IMAGES))[:-9], r"after annotations\[5\]: not valid JSON"),
        ("x.json", "[" * 100_000, "limit of 32 levels"),
        ("x.json", '["' + "x" * 2**21, "limit of 1,048,576 characters"),
        ("x.json", "[" + "9" * 5000 + "]", "not valid JSON"),
        ("x.json", "7", "no captions in a known layout"),
        ("x.json", [{"image_id": 1, "caption": "x"}], "Head those columns"),
        ("x.json", [{"file_path": "a.png"}], "Head those columns"),
        ("x.json", [{"file_path": [1], "captions": []}], "is not the name of a file"),
        ("x.json", [{"file_path": "a.png", "captions": [["x"]]}], "is not text"),
        ("x.json", coco_json(IMAGES) | {"images": []}, r"annotations\[0\]: no image has the id 4"),
        ("x.json", coco_json([*IMAGES, ("e.png", 1, "", [])]), "another image has its id, 1"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_files_are_refused_with_their_place(home, name, content, cause):
    save_images(home)
    with pytest.raises(InputError, match=cause) as error:
        load(write(home / name, content))
    assert name in str(error.value)


JSON_KEYS = st.sampled_from(
    ["id", "image_id", "file_name", "filename", "file_path", "filepath", "split", "raw", "tokens"]
) | st.sampled_from(["caption", "captions", "sentences"])
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "a.png", "val", "\ud83d", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(JSON_KEYS, inner),
    max_leaves=8,
)


@given(st.sampled_from([coco, karpathy, raw]), JSON_KEYS, JSON_VALUES)
def test_no_odd_value_gives_a_traceback(tmp_path_factory, make, key, value):
    home = tmp_path_factory.mktemp("odd") / "set"
    make(home)
    path = sorted(home.rglob("[cd]*.json"))[-1]
    document = json.loads(path.read_text())
    for section in document.values() if isinstance(document, dict) else [document]:
        if isinstance(section, list):
            section += [section[0] | {key: value}, value]
    try:
        corpus = load(write(path, document), skip_bad=True)
    except InputError:
        return
    assert all(all(captions) for _, captions in examples(corpus.train))


def test_empty_captions_and_bare_images_are_counted(home):
    save_images(home, ["a.png"])
    images = [{"file_path": "a.png", "captions": ["", "x", None, "...", 7]}]
    corpus = load(write(home / "x.json", [*images, {"file_path": "gone.png", "captions": ["?"]}]))
    assert examples(corpus.train) == [("a.png", [["x"], ["7"]])]
    assert corpus.notes[-1].count("[0]: a caption of a.png has no words") == 3
    assert corpus.notes[-1].endswith("gone.png: the image has no caption")


def test_all_bad_images_and_records_are_named_together(home):
    save_images(home)
    os.truncate(home / "b.png", 60)
    path = write(home / "x.csv", table_of([*PIXELS, "gone.png", ""]))
    with pytest.raises(InputError, match=r"(?s)3 bad .*line 7.*gone\.png.*b\.png.*--skip_bad"):
        load(path)
    corpus = load(path, skip_bad=True)
    assert [name for name, _ in examples(corpus.train)] == ["a.png", "c.png", "d.png"]
    assert corpus.notes[-1].startswith("Skipped 3 bad records")
    write(path, table_of(["a.png", *(f"{n}.png" for n in range(50))]))
    with pytest.raises(InputError, match=r"19\.png: no such image in .*\n  and 30 more"):
        load(path)


def test_no_truncated_image_goes_unnamed(home):
    names = [f"{number:02}.png" for number in range(25)]
    for name in names:
        write(home / name, b"\x89PNG")
    with pytest.raises(InputError) as error:
        load(write(home / "x.csv", table_of(names)))
    assert [name for name in names if name not in str(error.value)] == []


def test_a_source_must_be_one_data_set(home):
    with pytest.raises(InputError, match="does not exist"):
        load(home)
    save_images(home)
    with pytest.raises(InputError, match="holds no caption file"):
        load(home)
    write(home / "one.csv", table_of(PIXELS))
    write(home / "two.json", coco_json(IMAGES))
    with pytest.raises(InputError, match=r"(?s)2 data sets.*one\.csv.*two\.json"):
        load(home)


def test_a_split_that_cannot_be_read_is_not_passed_over(home):
    tables(home)
    write(home / "val/captions.csv", b"\xff")
    with pytest.raises(InputError, match=r"captions\.csv, line 1: not UTF-8"):
        load(home)


# Where images are


@pytest.mark.parametrize("folder", [".", "a/b/c", "..", "../other/images"])
@pytest.mark.parametrize("prefix", ["", "/gone/", "C:\\photos\\"])
def test_images_are_found_nearby(home, folder, prefix):
    path = write(home / "x.csv", table_of(prefix + name for name in PIXELS))
    save_images(home / folder)
    assert load(path).notes[-1] == f"The images of x.csv are in {(home / folder).resolve()}."


@pytest.mark.parametrize("folder", ["a/b/c/d", "../a/b/c", "../.."])
def test_images_further_away_need_a_path_or_image_folder(home, folder):
    path = write(home / "x.csv", table_of(PIXELS))
    save_images(home / folder)
    with pytest.raises(InputError, match=r"none is near it\. Set image_folder"):
        load(path)
    assert len(load(path, images=str(home / folder)).train) == 4
    for place in (folder, (home / folder).resolve()):
        assert len(load(write(path, table_of(f"{place}/{name}" for name in PIXELS))).train) == 4
    with pytest.raises(InputError, match=r"image_folder is .*, which is not a folder"):
        load(path, images=str(path))


def test_two_folders_with_the_images_are_refused(home):
    path = write(home / "x.csv", table_of(PIXELS))
    save_images(home / "large")
    save_images(home / "examples", ["a.png"])
    (home / "link").symlink_to(home / "large")
    assert load(path).notes[-1].endswith("large.")
    save_images(home / "large/small")
    with pytest.raises(InputError, match=r"large/.\.png and .*small/.\.png .*image_folder"):
        load(path)
    assert load(path, images=str(home / "large")).notes[-1].endswith("large.")


def test_a_missing_image_is_never_taken_from_elsewhere(home):
    save_images(home / "images", ["a.png", "b.png", "c.png"])
    save_images(home.parent / "another")
    with pytest.raises(InputError, match=r"d\.png: no such image in .*images"):
        load(write(home / "x.csv", table_of(PIXELS)))
    with pytest.raises(InputError, match=r"cats/a\.png: no such image"):
        load(write(home / "x.csv", table_of(["images/a.png", "cats/a.png"])))


def test_images_may_be_spread_over_folders_and_splits_may_share_names(home):
    save_images(home / "train/one", ["a.png"])
    save_images(home / "train/two", ["b.png"])
    assert len(load(write(home / "train/x.csv", table_of(["a.png", "b.png"]))).train) == 2
    for split, name in (("train", "a.png"), ("val", "b.png")):
        save_image(home / "coco" / split / "1.png", PIXELS[name])
        write(home / f"coco/captions_{split}.json", coco_json([("1.png", 1, "", ["x"])]))
    np.testing.assert_array_equal(load(home / "coco").validation.image(0), PIXELS["b.png"])


def test_an_images_digest_follows_its_bytes_alone(home, monkeypatch):
    def digests(path):
        split = load(path).train
        return tuple(map(split.image_digest, range(len(split))))

    save_images(home)
    path = write(home / "x.csv", table_of(PIXELS))
    first = digests(path)
    monkeypatch.chdir(home)
    write(path, table_of(sorted(PIXELS)).replace("thing", "word"))
    assert digests("x.csv") == first
    save_image(home / "b.png", PIXELS["a.png"])
    touched = digests(path)
    fewer = digests(write(path, table_of(["a.png"])))
    assert len({first, touched, fewer}) == 3


# Splits and size


def test_held_out_images_depend_only_on_the_names(home):
    names = [f"{number}.png" for number in range(10)]
    save_images(home / "images", names)

    def held_out(listed, count):
        corpus = load(write(home / "x.csv", table_of(listed)), validation_images=count)
        assert sorted(dict(examples(corpus.train) + examples(corpus.validation))) == names
        assert len(corpus.train) == 10 - count
        return list(dict(examples(corpus.validation)))

    chosen = ["0.png", "6.png", "8.png"]  # Pinned, since a resumed run must hold out the same.
    assert held_out(names, 3) == held_out([f"images/{name}" for name in names[::-1]], 3) == chosen
    assert set(chosen) < set(held_out(names, 5))
    with pytest.raises(InputError, match="from 0 to 9"):
        held_out(names, 10)


def test_an_image_that_trains_never_validates(home):
    save_images(home)
    write(home / "train.csv", table_of(["a.png", "b.png"]))
    write(home / "val.csv", table_of(["b.png", "c.png"]))
    assert list(dict(examples(load(home).validation))) == ["c.png"]


def test_a_sets_own_split_comes_before_validation_images(home):
    table(home)
    corpus = load(home, validation_images=1)
    assert (examples(corpus.train), examples(corpus.validation)) == (TRAIN, VALIDATION)
    assert "validation_images is not used" in corpus.notes[-1]


def test_a_vocabulary_may_outgrow_sixteen_bits(home):
    save_images(home)
    captions = [[f"w{number}" for number in range(n, 70_000, 10)] for n in range(10)]
    images = [{"file_path": "a.png", "captions": [" ".join(words) for words in captions]}]
    corpus = load(write(home / "x.json", images))
    assert (corpus.train.captions(0), len(corpus.word_counts)) == (captions, 70_000)


def test_a_caption_takes_a_few_tens_of_bytes(home):
    save_images(home)
    texts = ["one two three four five six seven eight nine ten"] * 5000
    path = write(home / "x.json", coco_json([("a.png", 1, "", texts)]))
    load(write(home / "warm.json", coco_json(IMAGES)))
    tracemalloc.start()
    corpus = load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.word_counts["ten"] == 5000
    assert peak < 60 * 5000 + 2**19
