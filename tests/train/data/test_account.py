"""Every file and record is used or reported."""

import gzip
import json
import os
import struct

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import soundfile
import tensorflow_datasets as tfds

from tests.support import noise
from tests.tfds_sets import encoded, prepare_set
from tests.train.data.sets import checking, class_names, labelled, pictures, words, write
from train import InputError
from train.data import (
    CaptionKeys,
    ImagePairKeys,
    LabelKeys,
    SentenceKeys,
    Wanted,
    open_captions,
    open_image_pairs,
    open_labelled,
    open_sentence_pairs,
)


def on_disk(folder):
    return {str(path) for path in folder.rglob("*") if not path.is_dir()}


def reported(findings):
    return [*findings.bad, *findings.left_out]


def assert_reported(findings, used, *places):
    """`used` examples, and one report for each of `places`."""
    assert sum(findings.description.examples.values()) == used
    lines = list(map(str, reported(findings)))
    assert len(lines) == len(places), lines
    assert all(sum(place in line for line in lines) == 1 for place in places), lines


def test_class_folders(tmp_path):
    pictures(
        tmp_path, "train/a/1.png train/b/1.png train/loose.png val/a/2.png test/b/3.png x/a.png"
    )
    for name in ("README.md", "train/a/cut.jpg", "train/b/phone.heic", "train/a/hum.wav"):
        write(tmp_path / name, "?")
    os.mkfifo(tmp_path / "train/a/pipe.png")
    with checking() as findings:
        data = labelled(tmp_path, skip_bad=True)
    used = [
        str(tmp_path / i.name) for split in (data.train, data.validation, data.test) for i in split
    ]
    assert sorted(used + [record.file for record in reported(findings)]) == sorted(
        on_disk(tmp_path)
    )
    causes = ["not an image", "Not a regular file", "the HEIC format is not read"]
    assert [record.cause.partition(";")[0] for record in findings.bad] == causes
    assert findings.description.examples == {"train": 2, "validation": 1, "test": 1}
    assert findings.description.classes == {"a": 1, "b": 1}
    assert findings.description.files["test"] == [str(tmp_path / "test")]


def test_sounds(tmp_path):
    for name in ("a_1.wav", "b_1.mp3", "b_2.au", "nameless.wav", "_background_noise_/a_1.wav"):
        soundfile.write(write(tmp_path / name, b""), np.ones(800) / 2, 8000)
    write(tmp_path / "a_2.m4a", "?")
    with checking() as findings:
        used = [str(tmp_path / item.name) for item in labelled(tmp_path, skip_bad=True).train]
    assert len(used) == 3
    assert sorted(used + [record.file for record in reported(findings)]) == sorted(
        on_disk(tmp_path)
    )


def test_a_table_of_labels(tmp_path):
    pictures(tmp_path, "images/1.png images/2.png images/3.png images/4.png")
    rows = ["Birds", "id,class", "1,owl", "2,", "3,tit,2", "4,tit", "5,owl"]
    write(tmp_path / "labels.csv", "\n".join(rows))
    with checking() as findings:
        assert class_names(labelled(tmp_path, skip_bad=True)) == ["owl tit", "", ""]
    places = sorted(str(record.line or record.file[-5:]) for record in reported(findings))
    assert places == ["1", "2.png", "3.png", "4", "5", "7"]


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_arrays(tmp_path, suffix):
    x, y = np.stack([noise(4, 4, seed) for seed in range(4)]), np.arange(4) % 2
    arrays = {"x_train": x, "y_train": y, "x_test": x[:1], "y_test": y[:1], "x_more": x, "mean": y}
    if suffix == "npz":
        np.savez(tmp_path / "set.npz", **arrays)
    else:
        with h5py.File(tmp_path / "set.h5", "w") as file:
            file.update(arrays)
    write(tmp_path / "notes.txt", "?")
    with checking() as findings:
        assert class_names(labelled(tmp_path)) == ["0 1 0 1", "", "0"]
    assert [record.cause[:4] for record in reported(findings)] == ["mean", "x_mo", "it i"]


def test_image_pairs(tmp_path):
    pictures(tmp_path, "A/1.png B/1.png A/2.png A/3.png A/4.png B/5.png other/1.png")
    pictures(tmp_path, "B/2.png", (8, 4))
    write(tmp_path / "B/3.png", "?")
    write(tmp_path / "B/notes.txt", "?")
    with checking() as findings:
        assert len(open_image_pairs(str(tmp_path), ImagePairKeys(), skip_bad=True).train) == 1
    text = "\n".join(map(str, reported(findings)))
    unnamed = {file for file in on_disk(tmp_path) if file not in text}
    # A bad side takes its partner with it.
    assert unnamed == {str(tmp_path / name) for name in ("A/1.png", "B/1.png", "A/3.png")}


ROWS = [("1.png", "one"), ("2.png", "..."), ("", "three"), ("1.png", "four"), ("1.png", "\udce9")]


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("x.csv", "image,caption\n", ",".join),
        ("x.tsv", "image\tcaption\n", "\t".join),
        ("x.jsonl", "\n", '{{"image": "{0[0]}", "caption": "{0[1]}"}}'.format),
        ("x.txt", "\n", "#0\t".join),
    ],
)
def test_caption_files(tmp_path, name, head, line):
    pictures(tmp_path, "1.png 2.png 3.png")
    text = head + "\n".join(map(line, ROWS))
    write(tmp_path / name, text.encode(errors="surrogateescape"))
    with checking() as findings:
        found = open_captions(str(tmp_path), CaptionKeys(), words, skip_bad=True)
    assert (len(found.train), found.train.captions(0)) == (1, [["one"], ["four"]])
    assert sorted(record.line for record in reported(findings) if record.line) == [3, 4, 6]
    assert {record.file[-5:] for record in findings.left_out} >= {"2.png", "3.png"}


def test_caption_files_beside_images(tmp_path):
    pictures(tmp_path, "1.png 2.png 3.png")
    for name, text in (("1.txt", "one\n\n!\ntwo"), ("2.txt", ""), ("4.txt", "four")):
        write(tmp_path / name, text)
    with checking() as findings:
        found = open_captions(str(tmp_path), CaptionKeys(), words, skip_bad=False)
    assert found.train.captions(0) == [["one"], ["two"]]
    places = [(record.file[-5:], record.line) for record in reported(findings)]
    assert places == [("1.txt", 3), ("2.png", None), ("3.png", None), ("4.txt", None)]


@pytest.mark.parametrize("kind", ["tsv", "csv", "jsonl", "aligned"])
def test_sentences(tmp_path, kind):
    rows = [(f"a {n}", "" if n % 7 == 3 else "\udcff" if n % 9 == 4 else "b c") for n in range(99)]
    files = {
        "tsv": {"train.tsv": map("\t".join, rows)},
        "csv": {"train.csv": map(",".join, rows)},
        "jsonl": {"train.jsonl": map('{{"en": "{0[0]}", "fr": "{0[1]}"}}'.format, rows)},
        "aligned": {"train.en": (a for a, _ in rows), "train.fr": (b for _, b in rows)},
    }[kind]
    for name, lines in (files | {"train.de": ["?"]}).items():
        write(tmp_path / name, "".join(f"{x}\n" for x in lines).encode(errors="surrogateescape"))
    with checking() as findings:
        pairs = open_sentence_pairs(str(tmp_path), SentenceKeys(), skip_bad=True)
        used = [pair.place for pair in pairs]
        assert "and 10 more" in pairs.notes()[-1]
    assert sorted(used + [r.line or 0 for r in reported(findings)]) == list(range(100))
    assert sum(findings.description.examples.values()) == len(used)


@pytest.mark.parametrize("suffix", ["idx", "npy"])
def test_files_of_one_array(tmp_path, suffix):
    x, y = noise(4, 4).transpose(2, 0, 1), np.arange(3, dtype="u1")
    arrays = {"train-images": x, "train-labels": y, "val-images": x[:2], "val-labels": y[:2]}
    for name, array in (arrays | {"test-images": x, "other-labels": y}).items():
        if suffix == "npy":
            np.save(tmp_path / name, array)
        else:
            header = struct.pack(f">{array.ndim + 1}I", 2048 + array.ndim, *array.shape)
            write(tmp_path / f"{name}-idx{array.ndim}-ubyte", header + array.tobytes())
    with checking() as findings:
        labelled(tmp_path)
    assert_reported(findings, 5, "test-images", "other-labels")


def test_parquet(tmp_path):
    images = [{"bytes": encoded(noise(4, 4, seed))} for seed in range(4)] + [{"bytes": b"?"}, None]
    texts = ["a b", None, "c d", "e f", "g h", "i j"]
    table = {"image": images, "label": texts, "caption": texts, "en": texts, "fr": texts[::-1]}
    for shard in range(2):
        path = tmp_path / f"train-0000{shard}-of-00002.parquet"
        pyarrow.parquet.write_table(pyarrow.table(table).slice(3 * shard, 3), path)
    blank, damaged, absent = "0-of-00002.parquet: row 2", "parquet, row 2", "parquet: row 3"
    with checking() as findings:
        labelled(tmp_path, skip_bad=True)
    assert_reported(findings, 3, blank, damaged, absent)
    with checking() as findings:
        open_captions(str(tmp_path), CaptionKeys(), words, skip_bad=True)
    assert_reported(findings, 3, blank, "the image has no caption", damaged, absent)
    with checking() as findings:
        open_sentence_pairs(str(tmp_path), SentenceKeys(), skip_bad=True).notes()
    assert_reported(findings, 4, blank, "1-of-00002.parquet: row 2")


def test_tfds(tmp_path):
    features = {name: tfds.features.Text() for name in ("captions", "en", "fr")}
    features |= {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=2)}
    rows = [
        {"image": encoded(noise(4, 4, n)), "label": n - 1, "captions": t, "en": t, "fr": "b"}
        for n, t in enumerate(["", "one", "two"])
    ]
    splits = {"train": rows, "test": rows[1:], "extra": rows}
    source = f"tfds:{prepare_set(tmp_path, 'all', features, splits)}"
    for read, place in (
        (lambda: labelled(source), "train#0"),
        (lambda: open_captions(source, CaptionKeys(), words, skip_bad=False), "train record 0"),
        (lambda: open_sentence_pairs(source, SentenceKeys(), skip_bad=False).notes(), "record 0"),
    ):
        with checking() as findings:
            read()
        assert_reported(findings, 4, place, "split extra")


def test_coco_and_karpathy(tmp_path):
    pictures(home := tmp_path / "set", "1.png 2.png 3.png")
    images = [{"id": n, "file_name": f"{n}.png"} for n in (1, 2, 4)]
    texts = [{"image_id": n, "caption": "a b"} for n in (1, 4, 9)]
    sentences = [
        {"filename": f"{n}.png", "sentences": [{"raw": "a b"}] * (n != 2)} for n in (1, 2, 4)
    ]
    for document, place in (
        ({"images": images, "annotations": texts}, "annotations[2]"),
        ({"images": [*sentences, {}]}, "images[3]"),
    ):
        write(home / "captions.json", json.dumps(document))
        with checking() as findings:
            open_captions(str(home), CaptionKeys(), words, skip_bad=True)
        assert_reported(findings, 1, place, "json: 2.png", "/2.png", "/3.png", "4.png")


def test_cocotalk(tmp_path):
    with h5py.File(tmp_path / "talk.h5", "w") as file:
        file.update(images=np.zeros((3, 3, 4, 4), "u1"), labels=[[1], [0], [1]])
        file.update(label_start_ix=[1, 3, 4], label_end_ix=[2, 3, 3])
    images = [{"file_path": f"{n}.jpg", "split": s} for n, s in enumerate(["train", "test", "val"])]
    write(tmp_path / "talk.json", json.dumps({"ix_to_word": {"1": "a"}, "images": images}))
    write(tmp_path / "prepro.log", "?")
    with checking() as findings:
        open_captions(str(tmp_path), CaptionKeys(), words, skip_bad=False)
    assert_reported(findings, 2, "caption 2", "2.jpg", "prepro.log")


def test_a_split_may_link_to_folders_that_lie_elsewhere_in_the_data(tmp_path):
    pictures(tmp_path, "all/a/1.png all/b/1.png train/c/1.png")
    for name in "ab":
        (tmp_path / "train" / name).symlink_to(tmp_path / "all" / name)
    assert class_names(labelled(tmp_path)) == ["a b c", "", ""]


def test_files_that_are_reached_through_a_link_are_not_reported(tmp_path):
    pictures(tmp_path, "set/images/1.png set/images/2.png")
    write(tmp_path / "set/x.csv", "image,caption,label\n1.png,one,a\n2.png,two,b")
    (link := tmp_path / "link").symlink_to(tmp_path / "set")
    with checking() as findings:
        labelled(link)
        open_captions(str(link), CaptionKeys(), words, skip_bad=False)
    assert_reported(findings, 2)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.csv", "en,fr,note\na b,c d,\nYes, sir,Oui,\n", "line 3: it has 4 cells, not 3"),
        (
            "x.jsonl",
            '{"en": "a b", "fr": "c d"}\n' * 60 + '{"en": "a", "fr": "b", "split": "test"}',
            "line 61: the first records lack its field split",
        ),
    ],
    ids=["pushed cell", "late field"],
)
def test_a_row_that_does_not_fit_the_columns_is_bad(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        list(open_sentence_pairs(str(write(tmp_path / name, text)), SentenceKeys(), skip_bad=False))


def test_a_file_of_one_split_is_not_read_with_the_folder_of_another(tmp_path):
    for name in "ab":
        pictures(tmp_path, f"{name}.png")
        write(tmp_path / f"all/{name}.csv", f"image,caption,en,fr\n{name}.png,{name},a b,c d")
    keys = {"train_files": "all", "validation_files": "all/b.csv"}
    captions = open_captions(str(tmp_path), CaptionKeys(**keys), words, skip_bad=False)
    assert (len(captions.train), captions.validation.name(0)) == (1, "b.png")
    with pytest.raises(InputError, match="both the train and the validation split"):
        open_sentence_pairs(str(tmp_path), SentenceKeys(**keys), skip_bad=False)


def test_a_tenth_of_each_class_is_held_out_whatever_the_form(tmp_path):
    x, y = np.stack([noise(4, 4, seed) for seed in range(61)]), np.array([0] * 40 + [1] * 20 + [2])
    np.savez(tmp_path / "a.npz", x=x, y=y, x_test=x[:5], y_test=y[:5])
    np.savez(tmp_path / "b.npz", x=x[::-1], y=y[::-1])
    a, b = labelled(tmp_path / "a.npz"), labelled(tmp_path / "b.npz", size=(2, 2))
    train, held, other, every = (
        {split.digest(n) for n in range(len(split))}
        for split in (a.train, a.validation, b.validation, a.unsplit)
    )
    assert class_names(a)[1] == "0 0 0 0 1 1"
    assert (held, train & held, train | held, len(every)) == (other, set(), every, 61)
    whole = labelled(tmp_path / "a.npz", validation_examples=0)
    assert (len(whole.train), whole.fingerprint != a.fingerprint) == (61, True)


def test_training_never_reads_the_test_split(tmp_path):
    pictures(tmp_path, "train/a/1.png train/b/1.png test/c/1.png")
    write(tmp_path / "test/a/cut.png", "?")
    data = open_labelled(str(tmp_path), LabelKeys(), Wanted(), skip_bad=False)
    assert (data.classes, len(data.validation), len(data.test)) == (("a", "b"), 0, 0)
    assert f"Test: {tmp_path / 'test'}, read only by eval --split=test." in data.notes


def test_emnist_is_turned_upright(tmp_path):
    upright = noise(6, 4)[..., :2].transpose(2, 0, 1)
    images = struct.pack(">4I", 2051, 2, 4, 6) + upright.transpose(0, 2, 1).tobytes()
    write(tmp_path / "emnist-digits-train-images-idx3-ubyte.gz", gzip.compress(images))
    write(tmp_path / "emnist-digits-train-labels-idx1-ubyte", struct.pack(">2I2B", 2049, 2, 0, 1))
    data, stored = labelled(tmp_path), labelled(tmp_path, transpose=False)
    np.testing.assert_allclose([item.values[..., 0] for item in data.train], upright / 255, 1e-6)
    assert (stored.shape, stored.fingerprint != data.fingerprint) == ((4, 6, 1), True)


@pytest.mark.parametrize(
    ("values", "dtype", "ends", "expected"),
    [
        ([0, 1], "u1", None, [0, 1]),
        ([0, 51], "u1", None, [0, 0.2]),
        ([51, 255], "u2", None, [0.2, 1]),
        ([13107, 65535], "u2", None, [0.2, 1]),
        ([819, 4095], "u2", (0, 4095), [0.2, 1]),
        ([819, 4095], "u2", "depth", [0.2, 1]),
        ([0, 13107], "u2", "depth", [0, 0.2]),
        ([-1, 0.5], "f4", (-1, 1), [0, 0.75]),
        ([819, 4095], "u2", None, "do not say what is black"),
        ([0, 17], "u1", (0, 16), "beyond value_range"),
    ],
)
def test_an_array_has_the_range_that_was_meant(tmp_path, values, dtype, ends, expected):
    np.savez(path := tmp_path / "x.npz", x=np.array(values, dtype).reshape(2, 1, 1), y=[0, 1])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            labelled(path, value_range=ends)
    else:
        found = [item.values.item() for item in labelled(path, value_range=ends).train]
        assert found == pytest.approx(expected)


def test_a_dark_validation_split_has_the_range_of_training(tmp_path):
    x = np.array([0, 255]).reshape(2, 1, 1)
    np.savez(tmp_path / "x.npz", x=x, y=[0, 1], x_val=x // 255, y_val=[0, 1])
    assert labelled(tmp_path / "x.npz").validation[1].values.item() == pytest.approx(1 / 255)
