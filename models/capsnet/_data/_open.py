"""Tells the kind of a source, and gives its items the wanted shape and classes."""

from pathlib import Path

import numpy as np

from models.capsnet._data._classes import number_classes
from models.capsnet._data._folders import label_files
from models.capsnet._data._found import Entry, Found
from models.capsnet._data._idx import find_idx, idx_images, open_idx
from models.capsnet._data._items import Labelled, Shape, Split, Unlabelled, Wanted
from models.capsnet._data._npz import npy_images, npz_images, open_npz
from models.capsnet._data._pictures import open_pictures
from models.capsnet._data._sounds import open_sounds
from models.capsnet._data._tfds import open_records
from train import InputError
from train.data import find_audio, find_images

_SOURCES = (
    "Give IDX files, an .npz file, a folder per class of images or sounds, a folder of sounds "
    "named LABEL_anything.wav, or tfds:NAME."
)
_INPUTS = "Give an image, a sound, a folder of either, or an IDX, .npz or .npy file of images."


def open_labelled(source: str, wanted: Wanted, *, skip_bad: bool) -> Labelled:
    """Checks everything in `source`. Either split may be empty, but not both."""
    notes: list[str] = []
    found = _find_labelled(source, wanted, notes, skip_bad)
    if not len(found.train.labels) + len(found.validation.labels):
        raise InputError("\n".join([f"{source} holds no labelled examples. {_SOURCES}", *notes]))
    shape = _shape(source, found, wanted)
    classes, train, validation = number_classes(source, found, wanted.classes, notes)
    return Labelled(
        Split(found.train.read, train, shape, found.train.digest),
        Split(found.validation.read, validation, shape, found.validation.digest),
        classes,
        shape,
        found.audio,
        found.reader_bytes,
        notes,
        found.fingerprint,
    )


def open_unlabelled(path: Path, wanted: Wanted, *, skip_bad: bool) -> Unlabelled:
    """The inputs of a prediction. Their values are those that training would have seen."""
    notes: list[str] = []
    found = _find_unlabelled(path, wanted, notes, skip_bad)
    if not (count := len(found.train.labels)):
        raise InputError("\n".join([f"{path} holds no readable inputs. {_INPUTS}", *notes]))
    shape = _shape(str(path), found, wanted)
    items = Split(found.train.read, np.empty((count, 0), np.int32), shape, found.train.digest)
    return Unlabelled(items, shape, found.audio, found.reader_bytes, notes)


def _find_labelled(source: str, wanted: Wanted, notes: list[str], skip_bad: bool) -> Found:
    if source.startswith("tfds:"):
        return open_records(source, wanted, notes, skip_bad=skip_bad)
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. {_SOURCES}")
    if path.is_file() and path.suffix.lower() == ".npz":
        return open_npz(path, notes)
    if files := find_idx(path):
        return open_idx(files, notes)
    if not path.is_dir():
        raise InputError(f"{path} is a single file without labels. {_SOURCES}")
    names, audio = _media(path, notes)
    entries = label_files(path, names, wanted.classes or (), notes, audio=audio)
    return _open_files(path, entries, wanted, notes, audio, skip_bad)


def _find_unlabelled(path: Path, wanted: Wanted, notes: list[str], skip_bad: bool) -> Found:
    if not path.exists():
        raise InputError(f"{path} does not exist. {_INPUTS}")
    suffix = path.suffix.lower()
    if path.is_dir():
        folder, (names, audio) = path, _media(path, notes)
    elif suffix in (".npz", ".npy"):
        return (npz_images if suffix == ".npz" else npy_images)(path, wanted, notes)
    elif suffix in ("", ".gz") or "idx" in suffix or "ubyte" in suffix:
        return idx_images(path, wanted, notes)
    else:
        folder, names, audio = path.parent, [path.name], bool(find_audio(path))
    return _open_files(folder, [Entry(name, "") for name in names], wanted, notes, audio, skip_bad)


def _media(folder: Path, notes: list[str]) -> tuple[list[str], bool]:
    """The images or the sounds below `folder`, whichever are more, and whether it is sounds."""
    images, sounds = (
        [path.relative_to(folder).as_posix() for path in find(folder)]
        for find in (find_images, find_audio)
    )
    audio = len(sounds) > len(images)
    kept, others = (sounds, images) if audio else (images, sounds)
    if others:
        kinds = "images among the sounds" if audio else "sounds among the images"
        notes.append(f"Left out {len(others)} {kinds}, such as {folder / others[0]}.")
    return kept, audio


def _open_files(
    folder: Path,
    entries: list[Entry],
    wanted: Wanted,
    notes: list[str],
    audio: bool,
    skip_bad: bool,
) -> Found:
    if audio:
        return open_sounds(folder, entries, wanted, notes, skip_bad=skip_bad)
    return open_pictures(
        entries, lambda entry: (folder / entry.name, None), wanted, notes, skip_bad=skip_bad
    )


def _shape(source: str, found: Found, wanted: Wanted) -> Shape:
    height, width = wanted.size or found.shape[:2]
    channels = wanted.channels or found.shape[2]
    if channels != found.shape[2] and {channels, found.shape[2]} != {1, 3}:
        raise InputError(
            f"{source} has {found.shape[2]} channels, and the model takes {channels}. Only grey "
            f"and RGB are converted; save the data with {channels}."
        )
    return height, width, channels
