"""From what the user names to a checked corpus."""

import hashlib
import heapq
import os
from pathlib import Path

import numpy as np

from models.captioning._data._catalog import Catalog, Split
from models.captioning._data._cocotalk import read_cocotalk
from models.captioning._data._corpus import Captioned, Corpus, Pictures
from models.captioning._data._flickr import read_tokens
from models.captioning._data._image_files import ImageFiles, MissingImageError
from models.captioning._data._json_formats import read_coco, read_karpathy, read_lines, read_list
from models.captioning._data._sources import CaptionFile, Format, caption_files
from models.captioning._data._table import read_table
from models.captioning._data._tfds import read_tfds
from train import InputError
from train.data import Fingerprint, counted, image_reader_bytes

_READERS = {
    Format.COCO: read_coco,
    Format.KARPATHY: read_karpathy,
    Format.RAW: read_list,
    Format.LIST: read_list,
    Format.LINES: read_lines,
    Format.TOKENS: read_tokens,
    Format.TABLE: read_table,
}


def open_captions(
    source: str, *, images: str | None, validation_images: int, skip_bad: bool
) -> Corpus:
    """Reads every caption, and decodes once each image that will be used.

    `source` is a caption file, a folder that holds one data set, or `tfds:NAME`. `images` is the
    config key `image_folder`. `validation_images` are held out if the set has no such split.
    """
    catalog = Catalog()
    pictures, words = _read(source, images, catalog)
    used = _used_rows(catalog)
    _note_gaps(catalog)
    used, digests, reader_bytes = _survey(catalog, pictures, used)
    catalog.problems.settle(catalog.notes, skip_bad=skip_bad)
    if not len(used):
        raise InputError(
            "\n".join([f"{source} has no readable image with a caption. Add some.", *catalog.notes])
        )
    train, validation = _divide(catalog, _by_name(catalog, used), validation_images, source)
    fingerprint = Fingerprint()
    for row in map(int, train):
        fingerprint.add(bytes(digests[row]))
        for caption in catalog.captions(row):
            fingerprint.add(" ".join(caption))
    return Corpus(
        Captioned(catalog, pictures, train, digests),
        Captioned(catalog, pictures, validation, digests),
        catalog.word_counts(),
        words,
        reader_bytes,
        catalog.notes,
        str(fingerprint),
    )


def _survey(
    catalog: Catalog, pictures: Pictures, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows that can be read, a digest for each of the catalog's, and what reading takes."""
    digests, reader_bytes = np.zeros(len(catalog), "S16"), 0
    for row in map(int, rows):
        try:
            pixels, digest = pictures.examine(row)
        except InputError as error:
            # A wrong folder makes thousands go missing, all for one reason.
            catalog.problems.add(error, always_named=not isinstance(error, MissingImageError))
            continue
        digests[row] = str(digest)
        reader_bytes = max(reader_bytes, image_reader_bytes([(len(pixels), pixels.shape[1])]))
    return rows[digests[rows] != b""], digests, reader_bytes


def _read(
    source: str, images: str | None, catalog: Catalog
) -> tuple[Pictures, tuple[str, ...] | None]:
    """Fills the catalog. Gives the pixels behind it, and the source's vocabulary if it has one."""
    files = [] if source.startswith("tfds:") else caption_files(Path(os.path.expanduser(source)))
    if files and files[0].format != Format.COCOTALK:
        return _read_files(files, _image_folder(images), catalog), None
    if images:
        catalog.notes.append(f"{source} holds its own images, so image_folder is not used.")
    return read_cocotalk(files[0].path, catalog) if files else (read_tfds(source, catalog), None)


def _image_folder(images: str | None) -> Path | None:
    if images and not os.path.isdir(os.path.expanduser(images)):
        raise InputError(f"image_folder is {images}, which is not a folder. Give the images' own.")
    return Path(os.path.expanduser(images)) if images else None


def _read_files(files: list[CaptionFile], images: Path | None, catalog: Catalog) -> ImageFiles:
    ends = []
    for file in files:
        _READERS[file.format](file.path, catalog, file.split)
        catalog.end_file()
        ends.append(len(catalog))
    pictures, used = ImageFiles(catalog), _used_rows(catalog)
    for file, rows in zip(files, np.split(used, used.searchsorted(ends[:-1])), strict=True):
        if len(rows):
            pictures.locate(rows, file.path, images)
    return pictures


def _used_rows(catalog: Catalog) -> np.ndarray:
    """The images with a caption, for training and in the val split, or else the test split."""
    splits, captioned = np.array(catalog.splits), catalog.caption_counts() > 0
    validation = Split.VAL if (splits[captioned] == Split.VAL).any() else Split.TEST
    return np.flatnonzero(captioned & np.isin(splits, [Split.TRAIN, validation]))


def _note_gaps(catalog: Catalog) -> None:
    if catalog.empty_captions:
        catalog.notes.append(f"Skipped {counted(catalog.empty_captions, 'empty caption')}.")
    if len(bare := np.flatnonzero(catalog.caption_counts() == 0)):
        catalog.notes.append(
            f"Left out {counted(len(bare), 'image')} with no caption, such as "
            f"{catalog.name(bare[0])}."
        )


def _by_name(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    """An order that every format agrees on. Folders decide only between equal names."""
    by_path = sorted(rows.tolist(), key=catalog.paths.__getitem__)
    return np.array(sorted(by_path, key=catalog.name))


def _divide(
    catalog: Catalog, rows: np.ndarray, validation_images: int, source: str
) -> tuple[np.ndarray, np.ndarray]:
    held_out = np.array(catalog.splits)[rows] != Split.TRAIN
    if held_out.any():
        if validation_images:
            catalog.notes.append(f"{source} has its own split, so validation_images is not used.")
    elif 0 <= validation_images < len(rows):
        # By hash, so that the choice is spread out and mostly survives the adding of images.
        def lot(position: int) -> bytes:
            return hashlib.sha256(catalog.name(rows[position]).encode()).digest()

        held_out[heapq.nsmallest(validation_images, range(len(rows)), key=lot)] = True
    else:
        raise InputError(
            f"validation_images is {validation_images}, but {source} has "
            f"{counted(len(rows), 'image')}. Give a number from 0 to {len(rows) - 1}."
        )
    return rows[~held_out], rows[held_out]
