import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, noise, save_image
from tests.train.data.sets import checking
from train import InputError
from train.data import ImagePairKeys, open_image_pairs

A, B = noise(8, 8, seed=1), noise(8, 8, seed=2)
FACADES = ROOT.parent / "shared" / "data" / "facades"


def find(folder, *, paired=True, skip_bad=False, **keys):
    return open_image_pairs(str(folder), ImagePairKeys(**keys), paired=paired, skip_bad=skip_bad)


@pytest.mark.parametrize(
    ("train", "validation"),
    [
        (["."], []),
        (["train"], ["val"]),
        (["Train"], ["VALID"]),
        (["A", "B"], []),
        (["."], ["val"]),
        (["A", "B"], ["valA", "valB"]),
        (["set/train"], ["set/val"]),
        (["set/A", "set/B"], []),
        (["set/A/Train", "set/B/train"], ["set/val"]),
        (["day/train/A", "day/train/B"], ["night/val"]),
        (["input/train"], ["input/val"]),
        (["input", "Target"], []),
        (["train/A", "train/B"], ["val/a", "val/b"]),
        (["A/train", "B/train"], ["A/val", "B/val"]),
        (["trainA", "trainB"], ["devA", "devB"]),
        (["train_A", "train_B"], ["val_A", "val_B"]),
    ],
)
def test_every_layout_gives_the_same_pairs(tmp_path, train, validation):
    for folders, stem in ((train, "one"), (validation, "two")):
        images = [A, B] if len(folders) == 2 else [np.hstack([A, B])]
        for folder, image, suffix in zip(folders, images, (".png", ".BMP"), strict=False):
            save_image(tmp_path / folder / f"{stem}{suffix}", image)
    found = find(tmp_path)
    assert (len(found.train), len(found.validation)) == (1, len(validation) > 0)
    assert "Left out" not in found.notes[-1]
    for split, name in ((found.train, "one.png"), (found.validation, "two.png")):
        for pair in split:
            assert pair.name == name
            np.testing.assert_array_equal([pair.a, pair.b], [A, B])


def test_pairs_that_were_joined_from_their_sides_are_read_once(tmp_path):
    for name, image in (("A/train", A), ("B/train", B), ("train", np.hstack([A, B]))):
        save_image(tmp_path / name / "x.png", image)
    found = find(tmp_path)
    assert (len(found.train), found.train.aspects) == (1, (2, 2))
    assert "Left out 2 records" in found.notes[-1]


def test_a_test_split_without_pairs_does_not_stop_training(tmp_path):
    for name in ("trainA/x.png", "trainB/x.png", "testA/y.png", "testB/z.png"):
        save_image(tmp_path / name, A)
    assert "z.png: it has no partner" in find(tmp_path).notes[-1]


def test_names_of_sides_that_no_folder_has_are_refused(tmp_path):
    save_image(tmp_path / "x.png", np.hstack([A, B]))
    with pytest.raises(InputError, match="a_folder would have no effect"):
        find(tmp_path, a_folder="photos")


def test_colourisation_keeps_the_splits_of_each_folder_apart(tmp_path):
    for name in ("cats/train/1", "cats/test/2", "dogs/train/3", "dogs/val/4"):
        save_image(tmp_path / f"{name}.png", A)
    found = find(tmp_path, paired=False)
    assert [pair.name for pair in (*found.train, *found.validation)] == ["1.png", "3.png", "4.png"]
    assert len(found.train) == 2


def test_orphans_are_listed_and_left_out(tmp_path):
    for name in ("A/x.jpeg", "B/X.bmp", "A/only_a.png", "B/only_b.png"):
        save_image(tmp_path / name, A)
    found = find(tmp_path)
    assert len(found.train) == 1
    assert "only_a.png" in found.notes[-1]
    assert "only_b.png" in found.notes[-1]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no readable images"),
        (["train_img/x.png", "train_label/x.png"], "train_img, train_label.*a_folder"),
        (["A/x.png"], "A has no folder for the other side"),
        (["trainA/x.png"], "trainA has no images for the other side"),
        (["A/x.png", "B/y.png"], "None of the 1 images"),
        (["A/x.png", "A/x.jpg", "B/x.png"], "share a name"),
        (["photos/x.png", "labels/x.png"], r"only in folders \(labels, photos\)"),
    ],
)
def test_folders_without_clear_pairs_are_refused(tmp_path, names, cause):
    for name in names:
        save_image(tmp_path / name, A)
    with pytest.raises(InputError, match=cause):
        find(tmp_path)


def test_a_bad_side_takes_its_pair_with_it(tmp_path):
    for name in ("A/x.png", "B/x.png", "A/y.png", "B/y.png"):
        save_image(tmp_path / name, A)
    (tmp_path / "B/y.png").write_bytes(b"")
    assert [pair.name for pair in find(tmp_path, skip_bad=True).train] == ["x.png"]


def test_a_phone_photo_is_turned_upright_before_it_is_split(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pair = np.hstack([np.full((16, 16, 3), level, np.uint8) for level in (40, 200)])
    save_image(tmp_path / "x.JPG", np.rot90(pair), exif=exif)
    (found,) = find(tmp_path).train
    np.testing.assert_allclose(np.hstack([found.a, found.b]), pair, atol=1)


def test_a_tenfold_folder_adds_only_its_names_to_memory(tmp_path):
    def peak_bytes(count):
        for number in range(count):
            save_image(tmp_path / f"{number}.bmp", image)
        tracemalloc.start()
        assert sum(1 for _ in find(tmp_path, validation_pairs=0).train) == count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    image = noise(64, 128)
    assert -peak_bytes(20) + peak_bytes(200) < 180 * 1000  # Each image takes 24,576.


@pytest.mark.parametrize("size", [(8, 8), (9, 16), (16, 24)])
def test_single_pictures_are_not_cut_in_half_unless_a_key_says_so(tmp_path, size):
    save_image(tmp_path / "photo.png", noise(*size))
    with pytest.raises(InputError, match=r"photo\.png: .*one picture.*min_pair_aspect"):
        find(tmp_path)
    assert find(tmp_path, min_pair_aspect=1).train[0].a.shape == (size[0], size[1] // 2, 3)


def test_a_test_folder_of_inputs_neither_stops_training_nor_is_scored(tmp_path):
    for name in ("train/1.png", "train/2.png"):
        save_image(tmp_path / name, noise(8, 32))
    save_image(tmp_path / "test/lone.png", noise(8, 16))
    found = find(tmp_path)
    assert (len(found.train), len(found.validation), len(found.test)) == (2, 0, 0)
    with checking(), pytest.raises(InputError, match=r"lone\.png: .*one picture"):
        find(tmp_path)


def test_sides_may_differ_in_scale_but_not_in_shape(tmp_path):
    for name, a, b in (("big", (30, 45), (15, 22)), ("turned", (48, 64), (64, 48))):
        save_image(tmp_path / f"photos/{name}.png", noise(*a))
        save_image(tmp_path / f"maps/{name}.png", noise(*b))
    with pytest.raises(InputError, match=r"(?s)1 bad record.*turned.png: it is 64x48, but"):
        find(tmp_path, a_folder="photos", b_folder="maps")


@pytest.mark.parametrize("pattern", ["*/y", "*/y/2.png"])
def test_keys_name_the_files_of_a_split_on_both_sides(tmp_path, pattern):
    for name in ("x/1.png", "y/2.png"):
        save_image(tmp_path / "A" / name, A)
        save_image(tmp_path / "B" / name, B)
    found = find(tmp_path, validation_files=pattern)
    for (pair,), name in ((found.train, "1.png"), (found.validation, "2.png")):
        assert pair.name == name
        np.testing.assert_array_equal([pair.a, pair.b], [A, B])


def test_colourisation_reads_whole_images_from_any_depth(tmp_path):
    save_image(tmp_path / "a/cat.png", A)
    save_image(tmp_path / "b/cat.png", B)
    np.testing.assert_array_equal([pair.b for pair in find(tmp_path, paired=False).train], [A, B])


@pytest.mark.skipif(not FACADES.exists(), reason="the facades data set is absent")
def test_facades_loads_as_published():
    found = find(FACADES)
    assert (len(found.train), len(found.validation)) == (400, 100)
    assert found.train[0].a.shape == found.train[0].b.shape == (256, 256, 3)
