"""Finds arrays of images, their labels and their splits by their names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from train.common._errors import InputError
from train.data._account import Account
from train.data._array_values import read_labelled, read_unlabelled
from train.data._arrays import ARCHIVE_SUFFIXES, ARRAY_SUFFIX, Array, arrays_in
from train.data._audio import is_sound
from train.data._folders import file_names
from train.data._images import is_image
from train.data._items import Found, Wanted
from train.data._keys import Column, LabelKeys, refuse_unused
from train.data._problems import listing
from train.data._sources import LEVELS
from train.data._splits import SPLITS, TRAIN, choose_splits, named_parts, roles, split_in, template
from train.data._tables import TABLE_SUFFIXES
from train.data._text import other_format, suffix_of

_IMAGES = ("x", "images", "image", "imgs", "data")
_LABELS = ("y", "labels", "label", "targets", "target")
_NAMES = (
    "Name the arrays x_train, y_train, x_test and y_test, or x and y, or give their names as "
    "--config.file_column and --config.label_column."
)
_IDX_NAME = re.compile(r"idx\d|ubyte", re.IGNORECASE)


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
    return read_labelled([(r, images, y) for r, (images, y) in read if y], keys, account)


def unlabelled_array(path: Path, keys: LabelKeys, wanted: Wanted, account: Account) -> Found:
    """The only array, or else the images that evaluation would score."""
    if len(arrays := arrays_in(path)) == 1:
        (images,) = arrays
    else:
        parts = _parts(path, keys, Account())
        order = [*SPLITS[1:], TRAIN, None]
        images = parts[min(parts, key=lambda name: order.index(split_in(name)))].images
        account.notes.append(f"The inputs are {images}.")
    return read_unlabelled(images, keys, wanted, account)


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
            key = name if source.is_file() else f"{archive}/{name}"
            if source.is_dir() and len(found) == 1 and not split_in(name):
                key = archive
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
