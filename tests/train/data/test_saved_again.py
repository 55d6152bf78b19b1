"""Each family's sample, saved as people, Windows and spreadsheets do, gives the same examples."""

import csv
import gzip
import io
import unicodedata

import numpy as np
import pytest
import soundfile
from PIL import Image

from models._translation.sample import synthetic_pairs
from models.capsnet._sample import synthetic
from models.captioning._sample import SyntheticShapes
from models.pix2pix._sample import SyntheticFacades
from tests.support import save_image
from tests.train.data.sets import class_names, labelled, words, write
from train import InputError
from train.data import (
    CaptionKeys,
    ImagePairKeys,
    SentenceKeys,
    open_captions,
    open_image_pairs,
    open_sentence_pairs,
)
from train.task._config_files import load_config

PAIRS = [*synthetic_pairs(0, 6), ('Well, "two" zebras; no more.', "Voilà, « deux » zèbres ; fini.")]
SHAPES, FACADES = SyntheticShapes(range(3)), SyntheticFacades(range(2))
DIGITS = synthetic(load_config("capsnet_small"), (28, 28, 1)).train

TEXTS = {
    "clean": str.encode,
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "ANSI": lambda text: text.encode("cp1252"),
    "macOS": lambda text: unicodedata.normalize("NFD", text).encode(),
    "no last ending": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


def table(rows, **options):
    csv.writer(file := io.StringIO(), lineterminator="\n", **options).writerows(rows)
    return file.getvalue()


TABLES = {
    "semicolons": lambda rows: table(rows, delimiter=";"),
    "tabs": lambda rows: table(rows, delimiter="\t"),
    "sep line": lambda rows: "sep=;\n" + table(rows, delimiter=";"),
    "all quoted": lambda rows: table(rows, quoting=csv.QUOTE_ALL),
    "title": lambda rows: table([["Our data, 2024", ""], ["", ""], *rows]),
    "empty rows": lambda rows: table([line for row in rows for line in (row, ["", ""])]),
    "empty columns": lambda rows: table([["", *row, "", ""] for row in rows]),
    "row numbers": lambda rows: table([[n or "", *row] for n, row in enumerate(rows)]),
    "typed headings": lambda rows: table([[f" {name.title()} " for name in rows[0]], *rows[1:]]),
    "other order": lambda rows: table([row[::-1] for row in rows]),
    "repeated header": lambda rows: table([*rows[:2], rows[0], *rows[2:]]),
    "spaces after commas": lambda rows: table(rows, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "old Mac endings": lambda rows: table(rows).replace("\n", "\r"),
}


def saved_table(path, rows, form):
    return write(path, TEXTS[form](table(rows)) if form in TEXTS else TABLES[form](rows))


def turned(path, pixels):
    """As a phone stores a picture that was taken upright."""
    (exif := Image.Exif())[274] = 6
    return save_image(path, np.rot90(pixels), exif=exif)


def with_clutter(path, pixels):
    for name in ("Thumbs.db", "desktop.ini", ".DS_Store", f"._{path.name}", "__MACOSX/x.png"):
        write(path.parent / name, "?")
    return save_image(path, pixels)


IMAGES = {
    "Paint": lambda path, pixels: save_image(path.with_suffix(".BMP"), pixels),
    "scanner": lambda path, p: save_image(path.with_suffix(".tif"), p, compression="tiff_lzw"),
    "browser": lambda path, pixels: save_image(path.with_suffix(".webp"), pixels, lossless=True),
    "wrong suffix": lambda path, pixels: save_image(path.with_suffix(".jpg"), pixels, format="PNG"),
    "screenshot": lambda path, p: save_image(path, Image.fromarray(p).convert("RGBA")),
    "phone": turned,
    "clutter": with_clutter,
}


def assert_same(read, expected, form):
    if form == "ANSI":
        with pytest.raises(InputError, match="not UTF-8 text"):
            read()
    else:
        assert read() == expected


def sentences(source):
    return [pair[:2] for pair in open_sentence_pairs(str(source), SentenceKeys(), skip_bad=False)]


@pytest.mark.parametrize("form", TEXTS | TABLES)
def test_a_table_of_sentences(tmp_path, form):
    saved_table(tmp_path / "pairs.csv", [("english", "french"), *PAIRS], form)
    assert_same(lambda: sentences(tmp_path), PAIRS, form)


@pytest.mark.parametrize("form", TEXTS)
def test_aligned_sentences(tmp_path, form):
    for name, lines in zip(("Train.EN.txt", "Train.FR.txt"), zip(*PAIRS, strict=True), strict=True):
        write(tmp_path / name, TEXTS[form]("".join(f"{line}\n" for line in lines)))
    assert_same(lambda: sentences(tmp_path), PAIRS, form)


def shapes():
    """The name, the pixels and the captions of each image."""
    return [
        (f"{n}é", SHAPES.image(n)[::16, ::8], [*map(" ".join, SHAPES.captions(n)), "Voilà, a form"])
        for n in range(len(SHAPES))
    ]


def assert_shapes(folder, form):
    def read():
        split = open_captions(str(folder), CaptionKeys(), words, skip_bad=False).train
        return [(split.image(n).tolist(), split.captions(n)) for n in range(len(split))]

    expected = [(pixels.tolist(), list(map(words, texts))) for _, pixels, texts in shapes()]
    assert_same(read, expected, form)


@pytest.mark.parametrize("form", TEXTS | TABLES)
def test_a_table_of_captions(tmp_path, form):
    rows = [("image", "caption")]
    for name, pixels, texts in shapes():
        save_image(tmp_path / f"Images/{name}.png", pixels)
        rows += [(f"Images\\{name}.png", text) for text in texts]
    saved_table(tmp_path / "captions.csv", rows, form)
    assert_shapes(tmp_path, form)


@pytest.mark.parametrize("form", TEXTS | IMAGES)
def test_a_caption_file_beside_each_image(tmp_path, form):
    for name, pixels, texts in shapes():
        IMAGES.get(form, save_image)(tmp_path / f"{name}.png", pixels)
        write(tmp_path / f"{name}.txt", TEXTS.get(form, str)("\n".join([*texts, ""])))
    assert_shapes(tmp_path, form)


def digits():
    return [(name, DIGITS.read(n)[1][..., 0]) for n, name in enumerate(["one", "zéro"])]


def assert_digits(folder, form):
    def read():
        data = labelled(folder)
        return class_names(data)[0], [np.rint(255 * i.values).tolist() for i in data.train]

    assert_same(read, ("one zéro", [pixels[..., None].tolist() for _, pixels in digits()]), form)


@pytest.mark.parametrize("form", TEXTS | TABLES)
def test_a_table_of_labels(tmp_path, form):
    for number, (_, pixels) in enumerate(digits()):
        save_image(tmp_path / f"images/{number}.png", pixels)
    rows = [("file", "label"), *((f"{n}.png", name) for n, (name, _) in enumerate(digits()))]
    saved_table(tmp_path / "labels.csv", rows, form)
    assert_digits(tmp_path, form)


@pytest.mark.parametrize("form", IMAGES)
def test_class_folders(tmp_path, form):
    for name, pixels in digits():
        folder = tmp_path / "Digits (1)/Train" / unicodedata.normalize("NFD", name)
        IMAGES[form](folder / "scan 1.png", pixels)
    assert_digits(tmp_path, form)


@pytest.mark.parametrize(
    ("suffix", "subtype", "channels"),
    [("WAV", "PCM_24", 2), ("wav", "FLOAT", 1), ("aiff", "PCM_16", 2), ("flac", "PCM_16", 1)],
)
def test_sounds(tmp_path, suffix, subtype, channels):
    for name, level in (("loud", 0.5), ("soft", 0.25)):
        samples = level * np.sin(np.arange(4000) * np.pi / 8)[:, None].repeat(channels, 1)
        soundfile.write(tmp_path / f"{name}_take 1.{suffix}", samples, 8000, subtype)
    data = labelled(tmp_path)
    assert class_names(data)[0] == "loud soft"
    assert [item.values.max() for item in data.train] == pytest.approx([0.5, 0.25], abs=1e-4)


@pytest.mark.parametrize("side_by_side", [True, False])
@pytest.mark.parametrize("form", IMAGES)
def test_image_pairs(tmp_path, form, side_by_side):
    expected = [[side[::16, ::16] for side in FACADES[n][1:]] for n in range(len(FACADES))]
    for number, (a, b) in enumerate(expected):
        if side_by_side:
            IMAGES[form](tmp_path / f"Fronts/Train/{number}.png", np.hstack([a, b]))
        else:
            save_image(tmp_path / f"Fronts/a/front {number}.png", a)
            IMAGES[form](tmp_path / f"Fronts/B/Front {number}.png", b)
    pairs = open_image_pairs(str(tmp_path), ImagePairKeys(), skip_bad=False).train
    np.testing.assert_array_equal([pairs[n][1:] for n in range(len(pairs))], expected)
