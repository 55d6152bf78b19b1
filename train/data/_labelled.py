"""Images and sounds with their classes, from any source. docs/data.md states the rules."""

import dataclasses
import re
from pathlib import Path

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
from train.data._problems import listing
from train.data._splits import SPLITS, TEST, TRAIN, VALIDATION, held_out_count

_MOST_HELD_OUT = 5000
_EMNIST = re.compile(r"\bemnist.*ubyte|^tfds:.*\bemnist\b", re.IGNORECASE)
_SOURCES = (
    "Give IDX files, an .npz or HDF5 file, a folder per class of images or sounds, a table of "
    "files and labels, a folder of sounds named LABEL_anything.wav, or tfds:NAME."
)
_INPUTS = "Give an image, a sound, a folder of either, or an IDX, .npz or .npy file of images."


def open_labelled(source: str, keys: LabelKeys, wanted: Wanted, *, skip_bad: bool) -> Labelled:
    """Checks everything in `source`. Any split may be empty, but not all."""
    account = Account()
    path = None if source.startswith("tfds:") else existing(source, _SOURCES)
    found = path and labelled_arrays(path, keys, account)
    found = found or labelled_files(path or source, keys, wanted, account)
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
    classes, labels = _number_classes(source, found, rows, wanted.classes, account)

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


def open_unlabelled(path: Path, keys: LabelKeys, wanted: Wanted, *, skip_bad: bool) -> Unlabelled:
    """The inputs of a prediction. Their values are those that training would have seen."""
    account, path = Account(), existing(path, _INPUTS)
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
    if not (count := len(found.labels)):
        problem = f"{path} holds no readable inputs. {_INPUTS}"
        raise InputError("\n".join([problem, *account.remarks()]))
    labels, shape = np.empty((count, 0), np.int32), _shape(path, found, wanted)
    items = Items(found.read, labels, shape, lambda index: str(Fingerprint(found.content(index))))
    return Unlabelled(items, found.audio, found.reader_bytes, account.remarks())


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
    known: tuple[str, ...] | None,
    account: Account,
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, and each example's indices into them. Classes are always matched by name."""
    names = [composed(name) for name in found.names]
    train, validation, test = ({names[n] for n in np.unique(found.labels[rows[s]])} for s in SPLITS)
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
