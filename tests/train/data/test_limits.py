"""Headers are checked before anything is decoded, and input that expands is refused."""

import gzip
import io
import json
import zipfile

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import soundfile
from PIL import Image

from tests.train.data.sets import checking, labelled, pictures, words, write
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
    open_text,
    read_audio,
    read_image,
)


def test_an_image_over_the_limit_is_named_from_its_header(tmp_path):
    pictures(tmp_path, "a/1.png b/1.png")
    write(tmp_path / "a/scan.ppm", b"P6 9000 9000 255 ")
    with (
        checking(2**26),
        pytest.raises(InputError, match=r"scan\.ppm: 9000x9000 .* the limit of 64"),
    ):
        open_labelled(str(tmp_path), LabelKeys(), Wanted(), skip_bad=False)


def test_an_image_that_grows_during_a_run_is_refused(tmp_path):
    pictures(tmp_path, "a/1.png b/1.png")
    write(tmp_path / "x.csv", "image,caption\na/1.png,one")
    readers = [
        labelled(tmp_path).train.__getitem__,
        open_captions(str(tmp_path), CaptionKeys(), words, skip_bad=False).train.image,
        open_image_pairs(str(tmp_path / "a"), ImagePairKeys(), skip_bad=False).train.__getitem__,
    ]
    Image.new("RGB", (1000, 500)).save(tmp_path / "a/1.png")
    for read in readers:
        with pytest.raises(InputError, match=r"1\.png: it was replaced by a larger image"):
            read(0)


def test_array_headers_are_checked_against_each_other(tmp_path):
    np.save(images := io.BytesIO(), np.zeros((8, 2, 2), "u1"))
    header = {"descr": "<i8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(labels := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("x.npy", images.getvalue())
        archive.writestr("y.npy", labels.getvalue())
    with pytest.raises(InputError, match="y declares the shape"):
        labelled(tmp_path / "x.npz")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("images", (1, 3, 60000, 60000), "u1", chunks=(1, 1, 256, 256))
        file.update(labels=np.ones((1, 4), "u4"), label_start_ix=[1], label_end_ix=[1])
    write(tmp_path / "x.json", json.dumps({"ix_to_word": {"1": "a"}, "images": [{}]}))
    with pytest.raises(InputError, match=r"images in .*x\.h5, with the shape .* over the bound"):
        open_captions(str(tmp_path / "x.h5"), CaptionKeys(), words, skip_bad=False)


@pytest.mark.parametrize("line", [b"\n", b"a\tb\n", b" " * 5000 + b"a\n"], ids=len)
def test_a_gzip_that_expands_is_refused_before_a_line_is_parsed(tmp_path, line):
    path = write(tmp_path / "x.tsv.gz", gzip.compress(b"a\tb\n"))
    with open_text(path) as file:
        assert file.read() == "a\tb\n"
    write(path, gzip.compress(line * (2**23 // len(line))))
    with pytest.raises(InputError, match="expands more than 100 times"), open_text(path):
        pass


@pytest.mark.parametrize(("text", "rows"), [(None, 10**6), ("a b " * 10**4, 10**4)], ids=type)
def test_parquet_that_repeats_a_value_without_end_is_refused(tmp_path, text, rows):
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(rows, "i1"), [text or ""])
    table = pyarrow.table({"en": column, "fr": column})
    pyarrow.parquet.write_table(table, path := tmp_path / "x.parquet", store_schema=False)
    with pytest.raises(InputError, match="expands more than 100 times"):
        list(open_sentence_pairs(str(path), SentenceKeys(), skip_bad=True))


def test_a_small_tiff_cannot_declare_huge_tiles():
    import tifffile

    tifffile.imwrite(file := io.BytesIO(), np.zeros((16, 16), "u1"), tile=(16, 16))
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        for name in ("TileWidth", "TileLength"):
            tiff.pages.first.tags[name].overwrite(8192)
    with pytest.raises(InputError, match="tiles are far larger"):
        read_image(file.getvalue())


def test_a_sound_cannot_declare_any_rate():
    soundfile.write(file := io.BytesIO(), np.zeros(10), 2 * 10**9, format="AU")
    with pytest.raises(InputError, match="2,000,000,000 Hz is over the limit"):
        read_audio(file.getvalue(), 8000)


def test_links_that_multiply_a_folder_are_refused(tmp_path):
    for level in range(12):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(InputError, match="Over 1,000 links"):
        labelled(tmp_path / "0")
