import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.support import noise, save_image
from tests.tfds_sets import encoded, prepare_set
from tests.train.data.sets import class_names, write
from tests.train.data.sets import labelled as load
from train import InputError
from train.data import LabelKeys, Wanted, open_labelled, open_unlabelled

RGB = noise(4, 6)


def fill(root, folders):
    for folder in folders.split():
        save_image(root / folder / "x.png", RGB)
    return root


@pytest.mark.parametrize(
    ("folders", "keys", "expected"),
    [
        ("cat dog dog/more .hidden", {}, "cat dog dog||"),
        ("Train/cat Train/dog TEST/dog", {}, "cat dog||dog"),
        ("train/cat train/dog valid/cat test/dog", {}, "cat dog|cat|dog"),
        ("test/cat test/dog", {}, "||cat dog"),
        ("pets/v1/train/cat pets/v1/train/dog pets/v1/val/cat", {}, "cat dog|cat|"),
        ("training_set/cat training_set/dog test_set/cat", {}, "cat dog||cat"),
        ("seg_train/cat seg_train/dog seg_test/cat seg_pred", {}, "cat dog||cat"),
        ("pets_train/cat pets_train/dog pets_val/cat", {}, "cat dog|cat|"),
        ("cat/train dog/train cat/test", {}, "cat dog||cat"),
        ("train_set/train_set/cat train_set/train_set/dog", {}, "cat dog||"),
        ("bus train", {}, "bus train||"),
        ("bus_stop/a train_station/b", {}, "bus_stop train_station||"),
        ("cat dog .", {}, "cat dog||"),
        ("train/cat train/dog test", {}, "cat dog||"),
        ("train/cat train/dog test/unknown", {}, "cat dog||"),
        ("train/bus train/train test/train", {"classes": ("bus", "train")}, "bus train||train"),
        ("train/bus train/train", {"classes": ("bus", "train")}, "bus train||"),
        ("dev/a ops/b", {"classes": ("dev", "ops")}, "dev ops||"),
        ("a/cat a/dog b/cat b/dog", {"classes": ("a", "b")}, "a a b b||"),
        ("a/cat a/dog b/cat b/dog", {"classes": ("cat", "dog")}, "cat dog cat dog||"),
        ("cat/train cat/val dog/train dog/val", {}, "cat dog|cat dog|"),
        ("train/cat train/dog val/ant val/dog", {}, "cat dog|ant dog|"),
        ("a/cat a/dog b/cat b/dog", {"label_folder": 1}, "a a b b||"),
        ("a/cat a/dog b/cat b/dog", {"label_folder": 2}, "cat dog cat dog||"),
        ("a/cat a/dog b/cat c/dog", {"train_files": "a,c", "test_files": "b"}, "cat dog dog||cat"),
        ("cat dog kept/cat", {"validation_files": "kept"}, "cat dog|cat|"),
        ("p/1-cat p/2-dog", {"label_pattern": r"/\d-(\w+)/"}, "cat dog||"),
    ],
)
def test_layouts(tmp_path, folders, keys, expected):
    data = load(fill(tmp_path, folders), **keys)
    assert "|".join(class_names(data)) == expected
    assert (data.shape, data.audio, data.splits_as_classes) == ((4, 6, 3), False, False)
    for item in (*data.train, *data.validation):
        assert (tmp_path / item.name).is_file()
        np.testing.assert_allclose(item.values, RGB / 255, atol=1e-7)


@pytest.mark.parametrize("form", ["{0}/cat {0}/dog", "all/{0}/{0}/cat", "{0}"])
def test_splits_stay_classes_for_a_model_that_has_learnt_them(tmp_path, form):
    classes = "seg_test", "seg_train"
    data = load(fill(tmp_path, " ".join(map(form.format, classes))), classes=classes)
    assert (set(class_names(data)[0].split()), data.splits_as_classes) == (set(classes), True)


def test_classes_are_sorted_naturally(tmp_path):
    assert load(fill(tmp_path, "10 2 B a")).classes == ("2", "10", "a", "B")


def test_one_class_is_enough_for_a_trained_model(tmp_path):
    assert load(fill(tmp_path, "dog/more"), classes=("cat", "dog")).train[0].labels == (1,)


@pytest.mark.parametrize(
    ("folders", "source", "cause"),
    [
        ("", ".", "no labelled examples"),
        ("", "missing", "missing does not exist"),
        (".", ".", "a folder per class"),
        (".", "x.png", "single file without labels"),
        ("train test", ".", "has no classes"),
        ("a/cat a/dog b/cat b/dog b/owl", ".", "either a, b .*label_folder=1.* or cat, dog"),
        ("train/a/cat train/a/dog train/b/cat train/b/dog", ".", "train are either a, b"),
        ("train/cat train/dog val/images", ".", "share no class"),
        ("cat", ".", "only the class cat"),
    ],
)
def test_folders_without_classes_are_refused(tmp_path, folders, source, cause):
    with pytest.raises(InputError, match=cause):
        load(fill(tmp_path, folders) / source)


def test_a_table_that_contradicts_the_folders_needs_a_key(tmp_path):
    fill(tmp_path, "part1/a part1/b part2/c")
    rows = "file,label\npart1/a/x.png,{}\npart1/b/x.png,{}\npart2/c/x.png,{}".format
    write(tmp_path / "labels.csv", rows(0, 0, 1))
    assert load(tmp_path).classes == ("part1", "part2")
    write(tmp_path / "labels.csv", rows("owl", "tit", "owl"))
    with pytest.raises(InputError, match=r"either part1, part2, .* or owl, tit, .*column=label"):
        load(tmp_path)
    assert load(tmp_path, label_folder=1).classes == ("part1", "part2")
    for said in ({"label_column": "label"}, {"classes": ("owl", "tit")}):
        assert class_names(load(tmp_path, **said)) == ["owl owl tit", "", ""]
    with pytest.raises(InputError, match="validation_files would have no effect"):
        load(tmp_path, label_column="label", validation_files="part2")


def test_a_file_with_two_classes_is_a_bad_record(tmp_path):
    path = write(fill(tmp_path, "a b") / "x.csv", "file,label\na/x.png,1\nb/x.png,2\na/x.png,2")
    with pytest.raises(InputError, match=r"line 4: a/x\.png: an earlier row gives it the class 1"):
        load(path)


def test_size_and_channels_follow_the_data(tmp_path):
    save_image(tmp_path / "a/big.png", np.full((9, 9), 13107, np.uint16))
    save_image(tmp_path / "a/grey.png", RGB[..., 0])
    save_image(tmp_path / "b/grey_as_rgb.bmp", RGB[..., [0, 0, 0]])
    data = load(tmp_path)
    assert data.shape == (4, 6, 1)
    assert "2 sizes" in data.notes[-1]
    assert data.reader_bytes >= 9 * 9 * 3 * 4
    np.testing.assert_allclose(data.train[0].values, np.full((4, 6, 1), 0.2), atol=1e-6)
    np.testing.assert_array_equal(data.train[1].values, data.train[2].values)
    assert load(fill(tmp_path, "b")).train[1].values.shape == (4, 6, 3)
    np.testing.assert_array_equal(load(tmp_path, channels=1).train[1].values, data.train[1].values)
    assert "sizes" not in load(tmp_path, size=(2, 2)).notes[-1]


def test_bad_files_of_both_splits_are_named_together(tmp_path):
    fill(tmp_path, "train/cat train/dog val/cat")
    for name in ("train/cat/one.png", "val/cat/two.jpg"):
        (tmp_path / name).write_text("404")
    with pytest.raises(InputError, match=r"(?s)2 bad records.*one.png.*two.jpg"):
        load(tmp_path)
    data = load(tmp_path, skip_bad=True)
    assert class_names(data) == ["cat dog", "cat", ""]
    assert data.notes[-1].startswith("Skipped 2")


def test_prediction_takes_a_folder_or_a_file(tmp_path):
    wanted = LabelKeys(), Wanted((3, 3), 1, ("cat", "dog"))
    expected = (
        open_labelled(str(fill(tmp_path, "cat dog")), *wanted, skip_bad=False).train[0].values
    )
    for path, names in ((".", ["cat/x.png", "dog/x.png"]), ("dog/x.png", ["x.png"])):
        items = open_unlabelled(tmp_path / path, *wanted, skip_bad=False).items
        assert [(item.name, item.labels) for item in items] == [(name, ()) for name in names]
        np.testing.assert_array_equal(items[0].values, expected)
    write(tmp_path / "cat/more.npy", "?")
    assert "more.npy: it is no image" in open_unlabelled(tmp_path, *wanted, skip_bad=False).notes[0]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty holds no readable inputs"):
        open_unlabelled(tmp_path / "empty", *wanted, skip_bad=False)


def test_a_tfds_set(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    features = {
        "photo": tfds.features.Image(),
        "kind": tfds.features.ClassLabel(names=["dog", "cat"]),
        "coarse": tfds.features.ClassLabel(num_classes=1),
    }
    dog, cat, hidden, broken = (
        {"photo": photo, "kind": kind, "coarse": 0}
        for photo, kind in ((encoded(RGB), 0), (encoded(RGB[::-1]), 1), (b"", -1), (b"404", 0))
    )
    splits = {"train": [dog, broken, cat], "test": [hidden, cat]}
    prepare_set(tmp_path, "pets", features, splits, supervised_keys=("photo", "kind"))
    with pytest.raises(InputError, match="tfds:pets train#1: not an image"):
        load("tfds:pets")
    data = load("tfds:pets", skip_bad=True)
    assert (data.classes, class_names(data)) == (("cat", "dog"), ["dog cat", "", "cat"])
    assert "test#0: it has no label" in data.notes[-1]
    assert data.test[0].name == "test#1"
    np.testing.assert_allclose(data.train[1].values, RGB[::-1] / 255, atol=1e-7)

    prepare_set(tmp_path, "unclear", features, splits)
    with pytest.raises(InputError, match="no single label"):
        load("tfds:unclear")
