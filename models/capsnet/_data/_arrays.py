"""Arrays of images and of labels: their axes, their scale and their encoding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.capsnet._data._found import Found, Part
from models.capsnet._data._items import Reader, Shape, Wanted
from train import InputError
from train.data import Fingerprint, Problems, RowFile, image_reader_bytes


class Images(NamedTuple):
    where: str
    """How errors name the array."""
    name: str
    """How its items are named."""
    rows: RowFile


class Labels(NamedTuple):
    where: str
    values: np.ndarray


def labelled_arrays(
    train: tuple[Images, Labels] | None, validation: tuple[Images, Labels] | None, notes: list[str]
) -> Found:
    """At least one of the splits is given."""
    splits = [split for split in (train, validation) if split]
    for images, labels in splits:
        if (count := len(np.atleast_1d(labels.values))) != len(images.rows):
            raise InputError(
                f"{images.where} has {len(images.rows):,} images, but {labels.where} has "
                f"{count:,} labels. Give each image one label."
            )
    readers, shapes = zip(*(_reader(images, notes) for images, _ in splits), strict=True)
    targets = _decode([labels for _, labels in splits])
    (first, _), (last, _) = splits[0], splits[-1]
    if shapes[0] != shapes[-1] or targets[0].shape[1] != targets[-1].shape[1]:
        raise InputError(
            f"{first.where} has images of shape {shapes[0]} with {targets[0].shape[1]} labels "
            f"each, but {last.where} has {shapes[-1]} with {targets[-1].shape[1]}. Make them agree."
        )
    fingerprint = Fingerprint()
    if train:
        fingerprint.add(targets[0])
        for block in first.rows.blocks():
            fingerprint.add(block)
    return Found(
        Part(readers[0], targets[0] if train else targets[0][:0]),
        Part(readers[-1], targets[-1] if validation else targets[-1][:0]),
        shapes[0],
        image_reader_bytes([shapes[0][:2]]),
        str(fingerprint),
    )


def unlabelled_array(images: Images, wanted: Wanted, notes: list[str]) -> Found:
    """Here the array may also be one image, without an axis that counts."""
    shape = (len(images.rows), *images.rows.shape)
    if (len(shape) == 2 and (shape == wanted.size or not _square_side(shape[1]))) or (
        len(shape) == 3 and shape[2] in (1, 3)
    ):
        single = RowFile.temporary(shape, images.rows.dtype)
        single.append(images.rows.read(0, shape[0]))
        images = images._replace(rows=single)
    read, item_shape = _reader(images, notes)
    part, nothing = (Part(read, np.empty((count, 0))) for count in (len(images.rows), 0))
    return Found(part, nothing, item_shape, image_reader_bytes([item_shape[:2]]), "")


def _reader(images: Images, notes: list[str]) -> tuple[Reader, Shape]:
    rows = images.rows
    stored, axes = _layout(images)
    by_depth = rows.dtype.kind == "u" and rows.dtype.itemsize <= 2
    scale = 1 if by_depth else _scale(images, notes)

    def read(index: int) -> tuple[str, np.ndarray]:
        values = rows[index].reshape(stored).transpose(axes)
        return f"{images.name}#{index}", values if by_depth else values.astype(np.float32) / scale

    height, width, channels = (stored[axis] for axis in axes)
    return read, (height, width, channels)


def _layout(images: Images) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A row's shape with three axes, and the order that puts its channels last."""
    shape = images.rows.shape
    if len(shape) == 1 and (side := _square_side(shape[0])):
        shape = (side, side)
    if len(shape) == 2:
        shape = (*shape, 1)
    if len(shape) != 3 or 0 in shape:
        raise InputError(
            f"{images.where} has the shape {(len(images.rows), *images.rows.shape)}, which is not "
            "that of images. Reshape it to (N, height, width) or (N, height, width, channels)."
        )
    channels_first = shape[2] not in (1, 3) and shape[0] < shape[2] and shape[0] < shape[1]
    return shape, (1, 2, 0) if channels_first else (0, 1, 2)


def _square_side(length: int) -> int:
    return math.isqrt(length) if math.isqrt(length) ** 2 == length else 0


def _scale(images: Images, notes: list[str]) -> int:
    """Only two fixed scales are known, so a prediction needs no statistics from training."""
    low, high, whole = math.inf, -math.inf, True
    problems, start = Problems("bad image"), 0
    for block in images.rows.blocks():
        for row in np.flatnonzero(~np.isfinite(block.reshape(len(block), -1)).all(axis=1)):
            problems.add(f"{images.where}, image {start + row}: holds NaN or infinite values")
        start += len(block)
        low, high = min(low, float(block.min())), max(high, float(block.max()))
        whole = whole and (block.dtype.kind != "f" or bool((block == np.rint(block)).all()))
    problems.refuse("Remove those images. They are numbered from 0.")
    if low >= 0 and high <= 1:
        return 1
    if low >= 0 and high <= 255 and whole:
        notes.append(f"{images.where} holds whole numbers up to {high:g}; they are divided by 255.")
        return 255
    raise InputError(
        f"{images.where} holds values from {low:.9g} to {high:.9g}. Scale them to [0, 1] with "
        "(x - low) / (high - low), using the same low and high for every split and for prediction."
    )


def _decode(splits: Sequence[Labels]) -> list[np.ndarray]:
    """Each split's labels as integers or strings, of shape (items, targets)."""
    tables = [_table(labels) for labels in splits]
    # Two columns are either two labels or two one-hot classes. All the splits decide together.
    one_hot = all(
        _ones_per_row(table) == 1 for table in tables if table.shape[1] == 2 and table.size
    )
    decoded = []
    for labels, table in zip(splits, tables, strict=True):
        if table.shape[1] > 2 or (table.shape[1] == 2 and one_hot):
            if (ones := _ones_per_row(table) if len(table) else 1) not in (1, 2):
                raise _not_labels(labels)
            table = np.nonzero(table)[1].reshape(-1, ones)
        decoded.append(table)
    return decoded


def _table(labels: Labels) -> np.ndarray:
    values = labels.values
    if values.ndim not in (1, 2) or values.dtype.kind not in "biufSU" or 0 in values.shape[1:]:
        raise _not_labels(labels)
    if values.dtype.kind == "S":
        try:
            values = np.char.decode(values, "utf-8")
        except UnicodeDecodeError:
            raise _not_labels(labels) from None
    elif values.dtype.kind in "bf":
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            raise _not_labels(labels)
        values = values.astype(np.int64)
    return values if values.ndim == 2 else values[:, None]


def _ones_per_row(table: np.ndarray) -> int:
    """0 unless the table holds only 0 and 1, with as many ones in every row."""
    if table.dtype.kind == "U" or ((table != 0) & (table != 1)).any():
        return 0
    counts = np.unique(table.sum(axis=1))
    return int(counts[0]) if len(counts) == 1 else 0


def _not_labels(labels: Labels) -> InputError:
    return InputError(
        f"{labels.where} ({labels.values.dtype}, shape {labels.values.shape}) does not hold class "
        "labels. Give each image a whole number, a string or a one-hot row."
    )
