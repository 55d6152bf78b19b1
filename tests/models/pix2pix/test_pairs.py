import tracemalloc

import numpy as np
import pytest
from PIL import Image

from models.pix2pix._pairs import find_pairs
from tests.support import ROOT, noise, save_image
from train import InputError

A, B = noise(8, 8, seed=1), noise(8, 8, seed=2)
FACADES = ROOT.parent / "shared" / "data" / "facades"


def find(folder, **options):
    return find_pairs(folder, **{"paired": True, "skip_bad": False} | options)


@pytest.mark.parametrize(
    ("train", "validation"),
    [
        (["."], []),
        (["train"], ["val"]),
        (["Train"], ["TEST"]),
        (["A", "B"], []),
        (["input", "Target"], []),
        (["train/A", "train/B"], ["val/a", "val/b"]),
        (["A/train", "B/train"], ["A/val", "B/val"]),
        (["trainA", "trainB"], ["testA", "testB"]),
        (["train_A", "train_B"], ["val_A", "val_B"]),
    ],
)
def test_every_layout_gives_the_same_pairs(tmp_path, train, validation):
    for folders, stem in ((train, "one"), (validation, "two")):
        images = [A, B] if len(folders) == 2 else [np.hstack([A, B])]
        for folder, image, suffix in zip(folders, images, (".png", ".BMP"), strict=False):
            save_image(tmp_path / folder / f"{stem}{suffix}", image)
    found = find(tmp_path)
    assert (len(found.train), len(found.validation), found.notes) == (1, len(validation) > 0, [])
    for split, name in ((found.train, "one.png"), (found.validation, "two.png")):
        for pair in split:
            assert pair.name == name
            np.testing.assert_array_equal([pair.a, pair.b], [A, B])


def test_orphans_are_listed_and_left_out(tmp_path):
    for name in ("A/x.jpeg", "B/X.bmp", "A/only_a.png", "B/only_b.png"):
        save_image(tmp_path / name, A)
    found = find(tmp_path)
    assert len(found.train) == 1
    assert "only_a.png" in found.notes[0]
    assert "only_b.png" in found.notes[0]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no readable images"),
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
        assert sum(1 for _ in find(tmp_path).train) == count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    image = noise(64, 128)
    assert -peak_bytes(20) + peak_bytes(200) < 180 * 1000  # Each image takes 24,576.


def test_single_photos_taken_for_pairs_are_pointed_out(tmp_path):
    save_image(tmp_path / "photo.png", A)
    assert "Are these pairs?" in find(tmp_path).notes[0]


def test_colourisation_reads_whole_images_from_any_depth(tmp_path):
    save_image(tmp_path / "a/cat.png", A)
    save_image(tmp_path / "b/cat.png", B)
    np.testing.assert_array_equal([pair.b for pair in find(tmp_path, paired=False).train], [A, B])


@pytest.mark.skipif(not FACADES.exists(), reason="the facades data set is absent")
def test_facades_loads_as_published():
    found = find(FACADES)
    assert (len(found.train), len(found.validation), found.notes) == (400, 100, [])
    assert found.train[0].a.shape == found.train[0].b.shape == (256, 256, 3)
