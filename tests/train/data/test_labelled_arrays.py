import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from tests.train.data.sets import labelled as load
from train import InputError
from train.data import LabelKeys, Wanted, open_unlabelled

ANY = LabelKeys(), Wanted()
RGB = np.random.default_rng(0).integers(256, size=(4, 5, 6, 3), dtype=np.uint8)
GREY, SQUARE = RGB[..., 0], RGB[:, :, :5, 0]
Y = np.array([2, 0, 1, 2], np.uint8)
MNIST = ROOT.parent / "shared" / "data" / "mnist"


def npz(folder, **arrays):
    np.savez_compressed(folder / "set.npz", **arrays)
    return folder / "set.npz"


def idx(path, array):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def idx_set(folder, pattern, test="t10k"):
    for split, part in (("train", slice(4)), (test, slice(1, 3))):
        idx(folder / pattern.format(split, "images", 3), GREY[part])
        idx(folder / pattern.format(split, "labels", 1), Y[part])


def assert_holds(split, pixels, labels=None):
    values = np.stack([item.values for item in split])
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, pixels.reshape(*pixels.shape[:3], -1) / 255, atol=1e-6)
    if labels is not None:
        assert [item.labels for item in split] == [(label,) for label in labels]
        assert split.labels.tolist() == [[label] for label in labels]


@pytest.mark.parametrize(
    ("patterns", "test"),
    [
        (["{}-{}-idx{}-ubyte.gz"], "t10k"),
        (["{}-{}.idx{}-ubyte"], "t10k"),
        (["fashion-{}-{}-idx{}-ubyte.gz"], "TEST"),
        (["MNIST/raw/{}-{}-idx{}-ubyte", "MNIST/raw/{}-{}-idx{}-ubyte.gz"], "t10k"),
        (["{0}-{1}-idx{2}-ubyte/{0}-{1}-idx{2}-ubyte"], "t10k"),
    ],
)
def test_every_idx_layout_gives_the_same_items(tmp_path, patterns, test):
    for pattern in patterns:
        idx_set(tmp_path, pattern, test)
    (tmp_path / "._train-images-idx3-ubyte").write_text("?")
    data = load(tmp_path)
    assert (data.classes, data.shape, data.audio) == (("0", "1", "2"), (5, 6, 1), False)
    assert_holds(data.train, GREY, Y)
    assert_holds(data.test, GREY[1:3], Y[1:3])


def test_one_idx_file_chooses_among_sets(tmp_path):
    idx_set(tmp_path, "a-{}-{}-idx{}-ubyte")
    idx_set(tmp_path, "b-{}-{}-idx{}-ubyte")
    with pytest.raises(InputError, match=r"several candidates for the train split.*train_files"):
        load(tmp_path)
    data = load(tmp_path / "b-train-images-idx3-ubyte")
    assert (len(data.train), data.test[1].name) == (4, "b-t10k-images-idx3-ubyte#1")
    data = load(tmp_path / "b-t10k-images-idx3-ubyte", classes=("1", "7", "0"))
    assert len(data.train) == 0
    assert_holds(data.test, GREY[1:3], [2, 0])


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        ("", lambda path: path.write_bytes(path.read_bytes()[:-1]), "holds 3 of its 4"),
        ("", lambda path: path.write_bytes(path.read_bytes()[:6]), "is truncated"),
        (".gz", lambda path: path.write_bytes(path.read_bytes()[:-30]), "is truncated"),
        (".gz", lambda path: path.write_bytes(path.read_bytes()[:-8] + bytes(8)), "CRC"),
        (".gz", lambda path: path.write_text("<html>404"), "not an IDX file"),
        ("", lambda path: idx(path, GREY[:3]), "has 3 images, but .*labels.* has 4 labels"),
        ("", lambda path: path.with_name("train-labels-idx1-ubyte").unlink(), "has no labels"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, suffix, damage, cause):
    idx_set(tmp_path, "{}-{}-idx{}-ubyte" + suffix)
    damage(tmp_path / f"train-images-idx3-ubyte{suffix}")
    with pytest.raises(InputError, match=f"train-images-idx3-ubyte.*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        ("x_train", "y_train", "x_test", "y_test"),
        ("X_Train", "Y_Train", "X_valid", "y_valid"),
        ("train_images", "train_labels", "val_images", "val_labels", "test_images", "test_labels"),
        ("x", "y"),
        ("Images", "Labels"),
    ],
)
def test_the_usual_array_names_are_known(tmp_path, keys):
    arrays = (GREY, Y, GREY[1:3], Y[1:3], GREY[:1], Y[:1])
    data = load(npz(tmp_path, **dict(zip(keys, arrays, strict=False))))
    assert_holds(data.train, GREY, Y)
    other = data.test if keys[-1] == "y_test" else data.validation
    assert other.labels.tolist() == ([[0], [1]] if len(keys) > 2 else [])


@pytest.mark.parametrize(
    ("stored", "pixels"),
    [
        (RGB, RGB),
        (RGB.transpose(0, 3, 1, 2), RGB),
        (GREY[:, None], GREY),
        (SQUARE.reshape(4, 25), SQUARE),
        (np.asfortranarray(RGB), RGB),
        (np.asfortranarray(SQUARE.reshape(4, 25) / 255), SQUARE),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), GREY),
        (GREY / 255, GREY),
        (GREY.astype(np.float16), GREY),
        (GREY.astype(np.int64), GREY),
        (GREY > 99, (GREY > 99) * 255),
    ],
)
def test_training_and_prediction_see_the_same_pixels(tmp_path, stored, pixels):
    path = npz(tmp_path, x=stored, y=Y)
    np.save(tmp_path / "x.npy", stored)
    assert_holds(load(path).train, pixels, Y)
    for file in (path, tmp_path / "x.npy"):
        items = open_unlabelled(file, *ANY, skip_bad=False).items
        assert_holds(items, pixels)
        assert (items[3].name, items[3].labels) == (f"{file.name}#3", ())


@pytest.mark.parametrize("pixels", [RGB[:1], GREY[:1]])
def test_an_array_may_be_one_image_in_prediction(tmp_path, pixels):
    np.save(tmp_path / "x.npy", pixels[0])
    assert_holds(open_unlabelled(tmp_path / "x.npy", *ANY, skip_bad=False).items, pixels)


def test_an_idx_file_needs_no_labels_in_prediction(tmp_path):
    items = open_unlabelled(idx(tmp_path / "mine.gz", GREY), *ANY, skip_bad=False).items
    assert_holds(items, GREY)
    assert items[-1].name == "mine.gz#3"


@pytest.mark.parametrize(
    ("labels", "classes", "indices"),
    [
        (Y[:, None], "0 1 2", [[2], [0], [1], [2]]),
        (Y * 5.0, "0 5 10", [[2], [0], [1], [2]]),
        (np.eye(3)[Y], "0 1 2", [[2], [0], [1], [2]]),
        (np.eye(2, dtype=bool)[[1, 0, 0, 1]], "0 1", [[1], [0], [0], [1]]),
        (["b10", "B2", "a", "b10"], "a B2 b10", [[2], [1], [0], [2]]),
        (np.char.encode(["é", "a", "a", "é"], "utf-8"), "a é", [[1], [0], [0], [1]]),
        ([[0, 1], [2, 0], [1, 0], [1, 2]], "0 1 2", [[0, 1], [2, 0], [1, 0], [1, 2]]),
        (1 - np.eye(3)[Y], "0 1 2", [[0, 1], [1, 2], [0, 2], [0, 1]]),
    ],
)
def test_labels_in_any_encoding(tmp_path, labels, classes, indices):
    data = load(npz(tmp_path, x=GREY, y=labels))
    assert data.classes == tuple(classes.split())
    assert [list(item.labels) for item in data.train] == indices


@given(*[st.lists(st.integers(0, 12), min_size=4, max_size=4)] * 2, st.permutations(range(13)))
def test_every_item_keeps_the_name_of_its_class(tmp_path_factory, train, test, order):
    test[0] = train[0]
    path = npz(tmp_path_factory.mktemp("set"), x=GREY, y=train, x_val=GREY, y_val=test)
    for classes in (tuple(map(str, order)), None)[: len({*train, *test})]:
        data = load(path, classes=classes)
        assert data.classes == (classes or tuple(map(str, sorted({*train, *test}))))
        for split, labels in ((data.train, train), (data.validation, test)):
            assert [data.classes[item.labels[0]] for item in split] == list(map(str, labels))
        assert ("cannot be learnt" in data.notes[-1]) == (
            classes is None and not {*test} <= {*train}
        )


def test_channels_and_size_are_converted(tmp_path):
    assert_holds(load(npz(tmp_path, x=RGB, y=Y), channels=1).train, RGB @ [0.299, 0.587, 0.114])
    assert_holds(load(npz(tmp_path, x=GREY, y=Y), channels=3).train, RGB[..., [0, 0, 0]])
    data = load(npz(tmp_path, x=np.full((4, 5, 6), 0.2), y=Y), size=(9, 2), channels=3)
    assert_holds(data.train, np.full((4, 9, 2, 3), 51))
    stripes = load(npz(tmp_path, x=(GREY > 127) * 1.0, y=Y), size=(20, 20)).train[0].values
    assert (stripes.min(), stripes.max()) == (0, 1)


@pytest.mark.parametrize(
    ("arrays", "wanted", "cause"),
    [
        ({"x": GREY / 127.5 - 1}, {}, r"x in .*values from -.*value_range"),
        ({"x": GREY / 2}, {}, "value_range"),
        ({"x": np.where(GREY > 9, 0, np.nan)}, {}, "NaN or infinite"),
        ({"x": GREY.reshape(4, 30)}, {}, r"shape \(4, 30\).*Reshape"),
        ({"x": GREY.astype(object)}, {}, "x in .*never unpickled"),
        ({"y": Y.astype(object)}, {}, "y in .*never unpickled"),
        ({"y": Y / 3}, {}, "y in .*does not hold class labels"),
        ({"y": np.ones((4, 5))}, {}, "does not hold class labels"),
        ({"y": Y[:3]}, {}, "4 images, but .* 3 labels"),
        ({"y": Y * 0}, {}, "only the class 0"),
        ({"x_test": RGB, "y_test": Y}, {}, r"\(5, 6, 1\).*x_test .*\(5, 6, 3\)"),
        ({"x_val": GREY, "y_val": Y + 3}, {}, "share no class: training has 0, 1, 2, and val"),
        ({}, {"classes": ("0", "1")}, "does not know: 2. The classes are 0, 1"),
        ({"x": RGB[..., :2]}, {"channels": 3}, "has 2 channels"),
    ],
)
def test_unclear_arrays_are_refused(tmp_path, arrays, wanted, cause):
    with pytest.raises(InputError, match=cause):
        load(npz(tmp_path, **{"x": GREY, "y": Y} | arrays), **wanted)


def test_keys_name_the_archive_of_each_split(tmp_path):
    for name, count in (("first", 4), ("second", 3), ("test", 1)):
        np.savez(tmp_path / f"{name}.npz", x=GREY[:count], y=Y[:count])
    data = load(tmp_path, train_files="first.npz", validation_files="second.npz")
    assert (len(data.train), len(data.validation), len(data.test)) == (4, 3, 1)


def test_unknown_names_are_listed(tmp_path):
    with pytest.raises(InputError, match=r"first, second. Name the arrays x_train"):
        load(npz(tmp_path, first=GREY, second=Y))


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_damaged_npz_is_refused_or_unharmed(tmp_path_factory, position, flip):
    path = npz(tmp_path_factory.mktemp("set"), x=GREY, y=Y)
    data = bytearray(path.read_bytes())
    data[position % len(data)] ^= flip
    for content in (data, data[: position % len(data)]):
        path.write_bytes(content)
        try:
            split = load(path).train
        except InputError:
            continue
        assert_holds(split, GREY, Y)


@pytest.mark.parametrize("order", ["C", "F"])
def test_images_are_never_held_whole(tmp_path, order):
    images = np.zeros((12_000, 28, 28), np.float32, order)
    images[-1, 2, 3] = 1
    np.savez(tmp_path / "set.npz", x=images, y=np.arange(len(images)) % 10)
    tracemalloc.start()
    data = load(tmp_path / "set.npz", validation_examples=0)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < images.nbytes / 2
    np.testing.assert_array_equal(data.train[-1].values[..., 0], images[-1])


@pytest.mark.skipif(not MNIST.exists(), reason="needs the shared data")
def test_mnist():
    data = load(MNIST, validation_examples=0)
    assert (len(data.train), data.shape) == (60_000, (28, 28, 1))
    counts = np.bincount(data.test.labels[:, 0]).tolist()
    assert counts == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert data.train[0].labels == (5,)
    assert data.train[0].values.sum() == pytest.approx(27525 / 255)
