"""What arrays of images and of labels hold: their axes, their range and their encoding."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from train.common._errors import InputError
from train.data._account import Account
from train.data._arrays import Array
from train.data._fingerprint import Fingerprint
from train.data._images import image_reader_bytes
from train.data._items import Found, Shape, Wanted
from train.data._keys import LabelKeys
from train.data._problems import BadRecord, Problems, listing
from train.data._request import over_limit
from train.data._rows import RowFile
from train.data._splits import SPLITS, TRAIN

_BYTES_PER_LABEL = 64

Range = tuple[float, float]


def read_labelled(
    parts: Sequence[tuple[str, Array, Array]], keys: LabelKeys, account: Account
) -> Found:
    """Each part is a split, its images and their labels. Training comes first."""
    splits, images, labels = zip(*parts, strict=True)
    for _, x, y in parts:
        _check_headers(x, y, images[0])
    targets = _decode(labels)
    if len({target.shape[1] for target in targets}) > 1:
        raise InputError(f"{listing(labels)} have one label an image and two. Make them agree.")
    account.description.columns = {"image": str(images[0]), "label": str(labels[0])}
    return _found(images, targets, splits, keys, account)


def read_unlabelled(array: Array, keys: LabelKeys, wanted: Wanted, account: Account) -> Found:
    """The array may also be one image."""
    images, shape = array, array.shape
    if (len(shape) == 2 and (shape == wanted.size or not _square_side(shape[1]))) or (
        len(shape) == 3 and shape[2] in (1, 3)
    ):

        def as_one_row(_: Array) -> RowFile:
            single = RowFile.temporary(shape, array.dtype)
            single.append(array.rows().read(0, shape[0]))
            return single

        images = dataclasses.replace(array, shape=(1, *shape), _load=as_one_row)
    return read_stack(images, keys, account)


def read_stack(images: Array, keys: LabelKeys, account: Account) -> Found:
    """Images without labels, along the first axis."""
    _layout(images)
    targets = [np.zeros((images.shape[0], 1), np.uint8)]
    return _found([images], targets, [TRAIN], keys, account, name=images.path.name)


def _check_headers(images: Array, labels: Array, first: Array) -> None:
    shape, first_shape = (_shape(array) for array in (images, first))
    if not labels.dtype.hasobject and (
        len(labels.shape) not in (1, 2)
        or labels.dtype.kind not in "biufSU"
        or 0 in labels.shape[1:]
    ):
        raise _not_labels(labels)
    if (count := (*labels.shape, 1)[0]) != images.shape[0]:
        raise InputError(
            f"{images} has {images.shape[0]:,} images, but {labels} has {count:,} labels. Give "
            "each image one label."
        )
    if cause := over_limit(count * (_BYTES_PER_LABEL + labels.dtype.itemsize)):
        raise InputError(f"{labels}: {cause}.")
    if shape != first_shape:
        raise InputError(
            f"{first} has images of shape {first_shape}, but {images} has {shape}. Make them agree."
        )


def _found(
    arrays: Sequence[Array],
    targets: Sequence[np.ndarray],
    splits: Sequence[str],
    keys: LabelKeys,
    account: Account,
    name: str | None = None,
) -> Found:
    fingerprint, numbers = Fingerprint(), dict[str, int]()
    files, readers, labels, decided = [], [], [], dict[np.dtype, Range]()
    for array, target, split in zip(arrays, targets, splits, strict=True):
        files.append(rows := array.rows())
        ends = _range(array, rows, keys, decided.get(array.dtype), account)
        decided.setdefault(array.dtype, ends)
        readers.append(_reader(array, rows, ends))
        distinct, inverse = np.unique(target, return_inverse=True)
        table = [numbers.setdefault(str(label), len(numbers)) for label in distinct]
        labels.append(np.array(table, np.int32)[inverse].reshape(target.shape))
        if split == TRAIN:
            fingerprint.add(target)
            for block in rows.blocks():
                fingerprint.add(block)
            if ends not in ([_depth(array)] if _depth(array) else [(0, 1), (0, 255)]):
                fingerprint.add(np.array(ends, float))  # The same numbers make other pictures.
    starts = [0, *itertools.accumulate(map(len, files))]

    def place(index: int) -> tuple[int, int]:
        part = bisect.bisect(starts, index) - 1
        return part, index - starts[part]

    def read(index: int) -> tuple[str, np.ndarray]:
        part, row = place(index)
        return f"{name or arrays[part].member or arrays[part].path.name}#{row}", readers[part](row)

    def content(index: int) -> np.ndarray:
        part, row = place(index)
        return files[part][row]

    height, width, channels = _shape(arrays[0])
    return Found(
        read,
        content,
        np.concatenate(labels),
        list(numbers),
        np.repeat(np.array([SPLITS.index(split) for split in splits], np.uint8), np.diff(starts)),
        (height, width, channels),
        image_reader_bytes([(height, width)]),
        fingerprint,
    )


def _reader(array: Array, rows: RowFile, ends: Range) -> Callable[[int], np.ndarray]:
    (stored, axes), (low, high) = _layout(array), ends

    def read(row: int) -> np.ndarray:
        values = rows[row].reshape(stored).transpose(axes)
        return values if ends == _depth(array) else (values.astype(np.float32) - low) / (high - low)

    return read


def _shape(images: Array) -> Shape:
    stored, axes = _layout(images)
    height, width, channels = (stored[axis] for axis in axes)
    return height, width, channels


def _layout(images: Array) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A row's shape with three axes, and the order that puts its channels last."""
    shape = images.shape[1:]
    if len(shape) == 1 and (side := _square_side(shape[0])):
        shape = (side, side)
    if len(shape) == 2:
        shape = (*shape, 1)
    if len(shape) != 3 or 0 in shape or images.dtype.kind not in "biufO":
        raise InputError(
            f"{images} ({images.dtype}) has the shape {images.shape}, which is not that of "
            "images. Reshape it to numbers of (N, height, width) or (N, height, width, channels)."
        )
    if cause := over_limit(image_reader_bytes([(math.prod(shape) // 3, 1)])):
        raise InputError(f"{images}, each image: {cause}.")
    channels_first = shape[2] not in (1, 3) and shape[0] < shape[2] and shape[0] < shape[1]
    return shape, (1, 2, 0) if channels_first else (0, 1, 2)


def _square_side(length: int) -> int:
    return math.isqrt(length) if math.isqrt(length) ** 2 == length else 0


def _depth(array: Array) -> Range | None:
    size = array.dtype.itemsize
    return (0, 256**size - 1) if array.dtype.kind == "u" and size <= 2 else None


def _range(
    array: Array, rows: RowFile, keys: LabelKeys, training: Range | None, account: Account
) -> Range:
    """The values of black and of white. Those of the `training` split hold for the others."""
    low, high, whole = math.inf, -math.inf, True
    problems, start = Problems("bad image"), 0
    for block in rows.blocks():
        if block.dtype.kind == "f":
            for row in np.flatnonzero(~np.isfinite(block.reshape(len(block), -1)).all(axis=1)):
                cause = f"{array.member or ''}, image {start + row}: holds NaN or infinite values"
                problems.add(BadRecord(str(array.path), None, cause.removeprefix(", ")))
            whole = whole and bool((block == np.rint(block)).all())
        start += len(block)
        low, high = min(low, float(block.min())), max(high, float(block.max()))
    problems.refuse("Remove those images. They are numbered from 0.")
    choices: list[Range] = [training] if training and whole else []
    if not (depth := _depth(array)):
        choices += [(0, 1), (0, 255)] if whole else [(0, 1)]
    elif 0 < high < 2**14:  # 16 bits often hold 10, 12 or 14, and the numbers do not say which.
        choices += [(0, 1), (0, 255)]
        if keys.value_range == "depth":
            choices.append((0, high) if high + 1 in (2**10, 2**12, 2**14) else depth)
    else:
        choices.append(depth)
    given = keys.value_range if isinstance(keys.value_range, tuple) else None
    for ends in [given] if given else choices:
        if ends[0] <= low and high <= ends[1]:
            if ends != (depth or (0, 1)) and ends != training:
                account.notes.append(f"In {array}, {ends[0]:g} is black and {ends[1]:g} is white.")
            return ends
    raise InputError(
        f"{array} holds values from {low:.9g} to {high:.9g}, "
        + ("beyond value_range" if given else "which do not say what is black and what is white")
        + ". Give those two values as --config.value_range=LOW,HIGH, such as 0,4095 or -1,1."
    )


def _decode(arrays: Sequence[Array]) -> list[np.ndarray]:
    """Each array's labels as integers or strings, of shape (items, targets)."""
    tables = [_table(array) for array in arrays]
    # Two columns are either two labels or two one-hot classes. All the splits decide together.
    pairs = [n for n, array in enumerate(arrays) if array.shape[1:] == (2,)]
    if all(_ones_per_row(tables[n]) == 1 for n in pairs if len(tables[n])):
        for n in pairs:
            tables[n] = np.nonzero(tables[n])[1][:, None]
    return tables


def _table(labels: Array) -> np.ndarray:
    """Wide one-hot rows are decoded a block at a time."""
    blocks = []
    for block in labels.rows().blocks():
        values = block.reshape(len(block), -1)
        if values.dtype.kind == "S":
            try:
                values = np.char.decode(values, "utf-8")
            except UnicodeDecodeError:
                raise _not_labels(labels) from None
        elif values.dtype.kind in "bf":
            if not (np.isfinite(values) & (values == np.rint(values))).all():
                raise _not_labels(labels)
            values = values.astype(np.int64)
        if values.shape[1] > 2:
            if (ones := _ones_per_row(values)) not in (1, 2):
                raise _not_labels(labels)
            values = np.nonzero(values)[1].reshape(-1, ones)
        blocks.append(values)
    if len({values.shape[1] for values in blocks}) > 1:
        raise _not_labels(labels)
    return np.concatenate(blocks) if blocks else np.empty((0, 1), np.int64)


def _ones_per_row(table: np.ndarray) -> int:
    """0 unless the table holds only 0 and 1, with as many ones in every row."""
    if table.dtype.kind == "U" or ((table != 0) & (table != 1)).any():
        return 0
    counts = np.unique(table.sum(axis=1))
    return int(counts[0]) if len(counts) == 1 else 0


def _not_labels(labels: Array) -> InputError:
    return InputError(
        f"{labels} ({labels.dtype}, shape {labels.shape}) does not hold class labels. Give each "
        "image a whole number, a string or a one-hot row."
    )
