"""Images and sounds with their classes, from any source. docs/data.md states the rules."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from train.common._errors import InputError
from train.common._outputs import is_result
from train.data._account import FIRST_EXAMPLES, Account
from train.data._arrays import ARCHIVE_SUFFIXES, ARRAY_SUFFIX
from train.data._audio import is_sound
from train.data._entries import Entry, media_names, read_entries
from train.data._fingerprint import Fingerprint
from train.data._folders import composed, existing, file_names
from train.data._items import Found, Items, Labelled, Shape, Unlabelled, Wanted
from train.data._keys import LabelKeys
from train.data._labelled_arrays import labelled_arrays, unlabelled_array
from train.data._labelled_files import labelled_files
from train.data._labelled_given import given_input, given_splits
from train.data._problems import listing
from train.data._rows import RowFile
from train.data._splits import SPLITS, TEST, TRAIN, VALIDATION, held_out_count

_MOST_HELD_OUT = 5000
_EMNIST = re.compile(r"\bemnist.*ubyte|^tfds:.*\bemnist\b", re.IGNORECASE)
_SOURCES = (
    "Give IDX files, an .npz or HDF5 file, a folder per class of images or sounds, a table of "
    "files and labels, a folder of sounds named LABEL_anything.wav, or tfds:NAME."
)
_INPUTS = "Give an image, a sound, a folder of either, or an IDX, .npz or .npy file of images."


def open_labelled(
    source: str | Mapping[str, Any], keys: LabelKeys, wanted: Wanted, *, skip_bad: bool
) -> Labelled:
    """Opens and checks images or sounds with their classes. Any split may be empty, but not all.

    Args:
        source: A path, `tfds:NAME`, or by split a pair of arrays, `(images, labels)`.
        keys: Where the labels and the splits are, and how arrays are read.
        wanted: The size, channels and classes that the items are converted to.
        skip_bad: Goes on without unreadable files, and counts them.

    Returns:
        The splits, whose items are read when they are asked for.

    Raises:
        InputError: The data is not understood, or has bad records.
    """
    account, path = Account(), None
    if isinstance(source, str):
        path = None if source.startswith("tfds:") else existing(source, _SOURCES)
        found = labelled_arrays(path, keys, account) if path else None
        found = found or labelled_files(path or source, keys, wanted, account)
    else:
        found, source = given_splits(source, keys, account), "The data"
    if path and path.is_dir():
        account.leave_out_others(path, "it is not one of the examples")
    account.settle(account.notes, skip_bad=skip_bad)
    if not len(found.labels):
        problem = f"{source} holds no labelled examples. {_SOURCES}"
        raise InputError("\n".join([problem, *account.remarks()]))
    if found.splits_as_classes:
        # A resume is refused for the other fingerprint, and then shows the note.
        found.fingerprint.add("splits as classes")
        account.notes.append(
            f"The folders {listing(found.names)} are splits and not classes, but this model has "
            "learnt them as its classes, so they are read as such. Train a new model."
        )
    files = [name for names in account.description.files.values() for name in names]
    found = _upright(found, Path(files[0]).name if path else source, keys, account)
    shape = _shape(source, found, wanted)
    rows = {split: np.flatnonzero(found.splits == SPLITS.index(split)) for split in SPLITS}
    classes, labels = _number_classes(source, found, rows, wanted, account)

    def items(indices: np.ndarray) -> Items:
        def digest(index: int) -> str:
            names = sorted(classes[label] for label in labels[indices[index]])
            return str(Fingerprint(found.content(int(indices[index])), *names))

        return Items(lambda index: found.read(int(indices[index])), labels[indices], shape, digest)

    unsplit, present = items(rows[TRAIN]), account.description.files
    own_validation = len(rows[VALIDATION]) > 0
    key = "validation_examples"
    if count := held_out_count(keys, key, _MOST_HELD_OUT, len(unsplit), present, account):
        held = _held_out(unsplit, count)
        found.fingerprint.add(held)
        rows[TRAIN], rows[VALIDATION] = np.delete(rows[TRAIN], held), rows[TRAIN][held]
    splits = {split: items(indices) for split, indices in rows.items()}
    _describe(account, splits, classes)
    return Labelled(
        train=splits[TRAIN],
        validation=splits[VALIDATION],
        test=splits[TEST],
        unsplit=None if own_validation else unsplit,
        fingerprint=str(found.fingerprint),
        reader_bytes=found.reader_bytes,
        notes=account.report(),
        classes=classes,
        shape=shape,
        audio=found.audio,
        splits_as_classes=found.splits_as_classes,
    )


def open_unlabelled(
    source: Path | Sequence[Any], keys: LabelKeys, wanted: Wanted, *, skip_bad: bool
) -> Unlabelled:
    """Opens and checks the inputs of a prediction, with the values that training would have seen.

    Args:
        source: A file or a folder, or a list of files, arrays, Pillow images or sounds.
        keys: How arrays are read.
        wanted: The size and channels that the items are converted to.
        skip_bad: Goes on without a folder's unreadable files. A list is always read whole.

    Returns:
        The items in order, and whether they are sounds.

    Raises:
        InputError: An input cannot be read.
    """
    if not isinstance(source, Path):
        return _given_inputs(source, keys, wanted)
    account, path = Account(), existing(source, _INPUTS)
    is_array = path.suffix.lower() in ("", *ARCHIVE_SUFFIXES) or ARRAY_SUFFIX.search(path.name)
    if path.is_file() and is_array:
        found = _upright(unlabelled_array(path, keys, wanted, account), path.name, keys, account)
    else:
        folder, names, audio = path.parent, [path.name], is_sound(path.name)
        if path.is_dir():
            folder, (names, audio) = path, media_names(path, file_names(path), account)
            account.know(*(path / name for name in names))
            others = (name for name in file_names(path) if not is_result(path / name))
            account.leave_out_others(path, "it is no image or sound", others)
        entries = [Entry(name, str(folder / name), "", TRAIN) for name in names]
        found = read_entries(entries, wanted, account, audio=audio)
    account.settle(account.notes, skip_bad=skip_bad)
    if not len(found.labels):
        problem = f"{path} holds no readable inputs. {_INPUTS}"
        raise InputError("\n".join([problem, *account.remarks()]))
    items = _without_labels(found, _shape(path, found, wanted))
    return Unlabelled(items, found.audio, found.reader_bytes, account.remarks())


def _given_inputs(inputs: Sequence[Any], keys: LabelKeys, wanted: Wanted) -> Unlabelled:
    """Each is read alone, so that none depends on the others, and then waits in a file."""
    account, names, kinds, pictures, reader_bytes = Account(), [], {}, None, 0
    notes: dict[str, str] = {}
    for index, value in enumerate(inputs):
        name = f"inputs[{index}]"
        found, is_array = given_input(name, value, keys, wanted, account)
        if not len(found.labels):
            continue
        found = _upright(found, name, keys, account) if is_array else found
        (item,) = _without_labels(found, shape := _shape(name, found, wanted))
        wanted = dataclasses.replace(wanted, size=shape[:2], channels=shape[2])
        pictures = pictures or RowFile.temporary(shape, np.float32)
        pictures.append(item.values)
        names.append(name if is_array else item.name)
        kinds[found.audio], reader_bytes = names[-1], max(reader_bytes, found.reader_bytes)
        while account.notes:  # What holds for many inputs is said of the first.
            notes.setdefault((note := account.notes.pop(0)).replace(name, ""), note)
    account.refuse("Mend them, or take them out of the list.")
    if pictures is None:
        raise InputError("The list of inputs is empty.")
    if len(kinds) > 1:
        raise InputError(f"{kinds[True]} is a sound, and {kinds[False]} an image. Give one kind.")
    labels = np.empty((len(names), 0), np.int32)
    items = Items(
        lambda n: (names[n], pictures[n]), labels, shape, lambda n: str(Fingerprint(pictures[n]))
    )
    return Unlabelled(items, True in kinds, reader_bytes, list(notes.values()))


def _without_labels(found: Found, shape: Shape) -> Items:
    labels = np.empty((len(found.labels), 0), np.int32)
    return Items(found.read, labels, shape, lambda index: str(Fingerprint(found.content(index))))


def _upright(found: Found, name: str, keys: LabelKeys, account: Account) -> Found:
    if found.audio or not (_EMNIST.search(name) if keys.transpose is None else keys.transpose):
        return found
    account.notes.append("Each image is transposed, which turns those of EMNIST upright.")
    found.fingerprint.add("transposed")

    def read(index: int) -> tuple[str, np.ndarray]:
        name, values = found.read(index)
        return name, values.swapaxes(0, 1)

    height, width, channels = found.shape
    return found._replace(read=read, shape=(width, height, channels))


def _shape(source: object, found: Found, wanted: Wanted) -> Shape:
    height, width = wanted.size or found.shape[:2]
    channels = wanted.channels or found.shape[2]
    if channels != found.shape[2] and {channels, found.shape[2]} != {1, 3}:
        raise InputError(
            f"{source} has {found.shape[2]} channels, and the model takes {channels}. Only grey "
            f"and RGB are converted; save the data with {channels}."
        )
    return height, width, channels


def _number_classes(
    source: str,
    found: Found,
    rows: dict[str, np.ndarray],
    wanted: Wanted,
    account: Account,
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, and each example's indices into them. Classes are always matched by name."""
    names = [composed(name) for name in found.names]
    train, validation, test = ({names[n] for n in np.unique(found.labels[rows[s]])} for s in SPLITS)
    known = wanted.classes
    if not known and train | validation | test <= set(map(composed, wanted.preferred_classes)):
        known = wanted.preferred_classes
    classes = known or tuple(sorted(train | validation or test, key=_natural))
    positions = {composed(name): index for index, name in enumerate(classes)}
    if unknown := sorted((train | validation | test) - positions.keys(), key=_natural):
        lack = "the model does not know" if known else "only its test split has"
        raise InputError(
            f"{source} has classes that {lack}: {listing(unknown)}. The classes are "
            f"{listing(classes)}. Rename or remove the others, or train a new model on them."
        )
    if not known and len(classes) < 2:
        raise InputError(
            f"{source} has only the class {classes[0]}. Give it at least two, or say where the "
            "labels are with --config.label_folder, label_pattern or label_column."
        )
    if not known and train and (unseen := sorted(validation - train, key=_natural)):
        if validation.isdisjoint(train):
            raise InputError(
                f"The splits of {source} share no class: training has "
                f"{listing(sorted(train, key=_natural))}, and validation has {listing(unseen)}. "
                "Give them the same names, or choose others with --config.validation_files."
            )
        account.notes.append(
            f"Only the validation split has these classes, so they cannot be learnt: "
            f"{listing(unseen)}."
        )
    return classes, np.array([positions.get(name, -1) for name in names], np.int32)[found.labels]


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _held_out(items: Items, count: int) -> np.ndarray:
    """The same share of each class, by the hashes of the examples. Every class keeps one."""
    lots = np.fromiter((int(items.digest(n), 16) for n in range(len(items))), np.uint64)
    labels = items.labels[:, 0]
    order, sizes = np.lexsort((lots, labels)), np.bincount(labels)
    shares = np.empty(len(items))
    ranks = np.arange(len(items)) - (sizes.cumsum() - sizes)[labels[order]]
    shares[order] = (ranks + 1) / sizes[labels[order]]
    held = np.lexsort((lots, shares))[:count]
    return np.sort(held[shares[held] < 1]).astype(np.int64)


def _describe(account: Account, splits: dict[str, Items], classes: tuple[str, ...]) -> None:
    shown = next(items for items in splits.values() if len(items))
    sizes = np.bincount(shown.labels.ravel(), minlength=len(classes)).tolist()
    # Files come class by class, so the examples are taken from across the split.
    places = np.unique(np.linspace(0, len(shown) - 1, FIRST_EXAMPLES).astype(int)).tolist()
    account.description = dataclasses.replace(
        account.description,
        examples={split: len(items) for split, items in splits.items() if len(items)},
        classes=dict(zip(classes, sizes, strict=True)),
        first_examples=[
            f"{item.name} ({'x'.join(map(str, shown.shape))}, {item.values.min():.2f} to "
            f"{item.values.max():.2f}) -> {' and '.join(classes[n] for n in item.labels)}"
            for item in map(shown.__getitem__, places)
        ],
    )
