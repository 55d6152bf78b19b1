"""Arrays of images and of labels: their names, their axes, their range and their encoding."""

import bisect
import dataclasses
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from train._errors import InputError
from train.data._account import Account
from train.data._arrays import ARCHIVE_SUFFIXES, ARRAY_SUFFIX, Array, arrays_in
from train.data._audio import is_sound
from train.data._fingerprint import Fingerprint
from train.data._folders import file_names
from train.data._images import image_reader_bytes, is_image
from train.data._items import Found, Shape, Wanted
from train.data._keys import Column, LabelKeys, refuse_unused
from train.data._problems import BadRecord, Problems, listing
from train.data._request import over_limit
from train.data._rows import RowFile
from train.data._sources import LEVELS
from train.data._splits import (
    SPLITS,
    TRAIN,
    choose_splits,
    named_parts,
    roles,
    split_in,
    template,
)
from train.data._tables import TABLE_SUFFIXES
from train.data._text import other_format, suffix_of

_IMAGES = ("x", "images", "image", "imgs", "data")
_LABELS = ("y", "labels", "label", "targets", "target")
_NAMES = (
    "Name the arrays x_train, y_train, x_test and y_test, or x and y, or give their names as "
    "--config.file_column and --config.label_column."
)
_BYTES_PER_LABEL = 64
_IDX_NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)
_EMNIST = re.compile(r"\bemnist.*ubyte", re.IGNORECASE)

Range = tuple[float, float]


class _Part(NamedTuple):
    images: Array
    labels: Array | None


def labelled_arrays(source: Path, keys: LabelKeys, account: Account) -> Found | None:
    """None if `source` holds no arrays of images."""
    parts = _parts(source, keys, account)
    if not parts:
        return None
    refuse_unused(keys, ("label_pattern", "image_folder"), f"{source} holds arrays")
    named = named_parts(keys, source, parts)
    chosen = choose_splits(source, parts, named, account)
    for split, names in list(chosen.items()):
        bare = next((parts[name].images for name in names if not parts[name].labels), None)
        if bare and (split == TRAIN or len(chosen) == 1):
            advice = _NAMES if bare.member else "Put their file beside it, under a matching name."
            raise InputError(f"{bare} has no labels. {advice}")
        if bare:
            del chosen[split]
        else:
            account.in_split(split, *(parts[name].images for name in names))
    for name, (images, labels) in parts.items():
        account.know(images.path, *([labels.path] if labels else ()))
        if not any(name in names for names in chosen.values()):
            cause = "name it in train_files to train on it" if labels else "it has no labels"
            account.leave_out(images.path, images.member, cause)
    read = [(role, parts[n]) for split, role in roles(chosen, keys).items() for n in chosen[split]]
    pairs = [(images, labels) for _, (images, labels) in read if labels]
    first = pairs[0][0]
    for images, labels in pairs:
        _check_headers(images, labels, first)
    targets = _decode([labels for _, labels in pairs])
    if len({target.shape[1] for target in targets}) > 1:
        raise InputError(f"Some examples of {source} have one label and some two. Make them agree.")
    account.description.columns = {"image": str(first), "label": str(pairs[0][1])}
    return _found([images for images, _ in pairs], targets, [r for r, _ in read], keys, account)


def unlabelled_array(path: Path, keys: LabelKeys, wanted: Wanted, account: Account) -> Found:
    """The only array, or else the images that evaluation would score. It may be one image."""
    if len(arrays := arrays_in(path)) == 1:
        (images,) = arrays
    else:
        parts = _parts(path, keys, Account())
        order = [*SPLITS[1:], TRAIN, None]
        images = parts[min(parts, key=lambda name: order.index(split_in(name)))].images
        account.notes.append(f"The inputs are {images}.")
    shape = images.shape
    if (len(shape) == 2 and (shape == wanted.size or not _square_side(shape[1]))) or (
        len(shape) == 3 and shape[2] in (1, 3)
    ):
        whole = images

        def as_one_row(_: Array) -> RowFile:
            single = RowFile.temporary(shape, whole.dtype)
            single.append(whole.rows().read(0, shape[0]))
            return single

        images = dataclasses.replace(images, shape=(1, *shape), _load=as_one_row)
    _layout(images)
    targets = [np.zeros((images.shape[0], 1), np.uint8)]
    return _found([images], targets, [TRAIN], keys, account, name=path.name)


def _parts(source: Path, keys: LabelKeys, account: Account) -> dict[str, _Part]:
    """Each array of images with its labels, by the name of the images."""
    root = source if source.is_dir() else source.parent
    if source.is_dir():
        names = file_names(root, LEVELS)
        levels = [[n for n in names if n.count("/") == level] for level in range(LEVELS + 1)]
        archives = [name for name in levels[0] if name.lower().endswith(ARCHIVE_SUFFIXES)]
        if any(is_image(name) or is_sound(name) for name in names):
            # Beside pictures, NumPy's and HDF5 files more likely hold a model or a cache.
            archives, levels = [], [list(filter(_IDX_NAME.search, level)) for level in levels]
    else:
        archives = [source.name] * (source.suffix.lower() in ARCHIVE_SUFFIXES)
        levels = [file_names(root, 0)] * bool(ARRAY_SUFFIX.search(source.name))
    for level in levels:
        # Unpacked files come first, because they are read in place.
        files = sorted(filter(ARRAY_SUFFIX.search, level), key=lambda n: n.lower().endswith(".gz"))
        files = [n for n in files if suffix_of(n) not in TABLE_SUFFIXES and not other_format(n)]
        given = [source.name] * (source.is_file() and source.name in files)
        stems = {name: ARRAY_SUFFIX.sub("", name) for name in [*given, *files]}
        found = _paired(stems, keys)
        if source.is_file():  # Training images bring their other splits along.
            like = template(stems[given[0]]) if given and split_in(given[0]) == TRAIN else None
            found = {n: to for n, to in found.items() if n in given or template(stems[n]) == like}
        if found:
            return {
                name: _Part(
                    arrays_in(root / name)[0], arrays_in(root / other)[0] if other else None
                )
                for name, other in found.items()
            }
    parts = {}
    for archive in archives:
        arrays = {str(array.member): array for array in arrays_in(root / archive)}
        found = _paired({name: name for name in arrays}, keys)
        if not found:
            raise InputError(f"{root / archive} has no images among {listing(arrays)}. {_NAMES}")
        for name in sorted(arrays.keys() - found.keys() - set(found.values())):
            account.leave_out(root / archive, name, "it is neither the images nor their labels")
        for name, other in found.items():
            key = f"{archive}/{name}" if source.is_dir() else name
            parts[key] = _Part(arrays[name], arrays.get(other or ""))
    return parts


def _paired(stems: dict[str, str], keys: LabelKeys) -> dict[str, str | None]:
    """The names of images, each with that of its labels: the same but for a word such as x or y."""

    def by_rest(given: Column, words: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for word in words if given is None else [re.escape(str(given).lower())]:
            for name, stem in stems.items():
                plain = os.path.basename(stem).lower()
                for pattern in (rf"{word}([-_. ]*)(.*)", rf"(.*?)([-_. ]*){word}"):
                    match = re.fullmatch(pattern, plain)
                    rest = "".join(match.groups()) if match else "?"
                    if match and (not rest or split_in(rest) or not rest.isalnum()):
                        # Kaggle puts each file in a folder of its own name.
                        folder = os.path.dirname(stem) * (
                            plain not in os.path.dirname(stem).lower()
                        )
                        found.setdefault(f"{folder}/{rest.strip('-_. ')}", name)
        return found

    images, labels = by_rest(keys.file_column, _IMAGES), by_rest(keys.label_column, _LABELS)
    return {name: labels.get(rest) for rest, name in images.items() if name not in labels.values()}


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
    turned = bool(_EMNIST.search(arrays[0].path.name)) if keys.transpose is None else keys.transpose
    if turned:
        account.notes.append("Each image is transposed, which turns those of EMNIST upright.")
    for array, target, split in zip(arrays, targets, splits, strict=True):
        files.append(rows := array.rows())
        ends = _range(array, rows, keys.value_range, decided.get(array.dtype), account)
        decided.setdefault(array.dtype, ends)
        readers.append(_reader(array, rows, ends, turned))
        distinct, inverse = np.unique(target, return_inverse=True)
        table = [numbers.setdefault(str(label), len(numbers)) for label in distinct]
        labels.append(np.array(table, np.int32)[inverse].reshape(target.shape))
        if split == TRAIN:
            fingerprint.add(target)
            for block in rows.blocks():
                fingerprint.add(block)
            # The same numbers make other pictures if they are turned or have another range.
            unusual = ends not in ([_depth(array)] if _depth(array) else [(0, 1), (0, 255)])
            fingerprint.add(*["transposed"] * turned, *[np.array(ends, float)] * unusual)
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
        (width, height, channels) if turned else (height, width, channels),
        image_reader_bytes([(height, width)]),
        fingerprint,
    )


def _reader(array: Array, rows: RowFile, ends: Range, turned: bool) -> Callable[[int], np.ndarray]:
    (stored, axes), (low, high) = _layout(array), ends
    axes = (axes[1], axes[0], axes[2]) if turned else axes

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
    array: Array, rows: RowFile, given: Range | None, training: Range | None, account: Account
) -> Range:
    """The values of black and of white. Those of the `training` split hold for the others."""
    low, high, whole = math.inf, -math.inf, True
    problems, start = Problems("bad image"), 0
    for block in rows.blocks():
        if block.dtype.kind == "f":
            for row in np.flatnonzero(~np.isfinite(block.reshape(len(block), -1)).all(axis=1)):
                cause = f"{array.member or ''} image {start + row}: holds NaN or infinite values"
                problems.add(BadRecord(str(array.path), None, cause.lstrip()))
            whole = whole and bool((block == np.rint(block)).all())
        start += len(block)
        low, high = min(low, float(block.min())), max(high, float(block.max()))
    problems.refuse("Remove those images. They are numbered from 0.")
    choices: list[Range] = [training] if training and whole else []
    if not (depth := _depth(array)):
        choices += [(0, 1), (0, 255)] if whole else [(0, 1)]
    elif 0 < high < 2**14:  # 16 bits often hold 10, 12 or 14, and the numbers do not say which.
        choices += [(0, 1), (0, 255)]
    else:
        choices.append(depth)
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
