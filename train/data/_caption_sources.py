"""From `--data` to a catalog of captions: caption files, text files beside images, or TFDS."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from train.common._errors import InputError
from train.data._arrays import HDF5_SUFFIXES
from train.data._caption_files import Reader, read_coco, reader_of
from train.data._caption_tables import CaptionTable
from train.data._catalog import Catalog
from train.data._cocotalk import read_cocotalk
from train.data._folders import composed, existing, file_names, locate
from train.data._images import (
    Embedded,
    is_image,
)
from train.data._keys import CaptionKeys, refuse_unused
from train.data._problems import RecordError, brief, listing
from train.data._sources import LEVELS, grouped_files, table_files
from train.data._split_folders import folder_splits
from train.data._splits import (
    TEST,
    TRAIN,
    VALIDATION,
    roles,
    split_in,
)
from train.data._tables import TABLE_SUFFIXES
from train.data._text import numbered_lines, other_format, suffix_of, text_of
from train.data._tfds import open_tfds

_SIDECARS = (".txt", ".caption")
_SUFFIXES = (*TABLE_SUFFIXES, ".token", *HDF5_SUFFIXES)
_NOT_CAPTIONS = re.compile(r"^(instances|person_keypoints|stuff|panoptic|image_info)_|\.lemma\.")
"""What the archives of COCO and Flickr8k hold beside their captions."""
_NOT_PROSE = re.compile(r"\s*(\d+(?=.*\.\d)(\s+[-\d.e]+){4,}\s*$|[\[{]+\s*[\"'])")
"""A line of YOLO's boxes or of JSON, which also lie in text files beside their images."""
_SOURCES = (
    "Give a JSON, HDF5, token, CSV or Parquet file of captions, its folder, a folder with a text "
    "file beside each image, or tfds:NAME."
)


def read_source(
    source: str, keys: CaptionKeys, catalog: Catalog
) -> tuple[Path | None, tuple[str, ...] | None]:
    """Fills the catalog. Gives the source's path and its vocabulary, where it has them."""
    if source.startswith("tfds:"):
        _read_tfds(source, keys, catalog)
        return None, None
    path, refusals = existing(source, _SOURCES), list[str]()
    names = file_names(path, LEVELS) if path.is_dir() else []
    pictured = {os.path.splitext(name)[0] for name in names if is_image(name)}
    sidecars = {
        n for n in names if suffix_of(n) in _SIDECARS and os.path.splitext(n)[0] in pictured
    }
    indexed = {name.removesuffix(".json") for name in names if name.endswith(".json")}
    reader = functools.cache(lambda file: reader_of(file, keys))

    def is_candidate(name: str) -> bool:
        suffix = suffix_of(name)
        if name in sidecars or (suffix in HDF5_SUFFIXES and os.path.splitext(name)[0] in indexed):
            return False
        return suffix in _SUFFIXES and not _NOT_CAPTIONS.search(posixpath.basename(name))

    def is_sure(file: Path) -> bool:
        sure = not isinstance(table := reader(file), CaptionTable) or table.is_sure
        # A file of tags that has lost its image, such as "1girl, red hair", is no table.
        if not sure and sidecars and suffix_of(file) in _SIDECARS:
            raise InputError(f"{file} has no image of its name.")
        return sure

    if files := table_files(path, keys, is_candidate, is_sure, refusals):
        listed = [(split, file) for split, own in files.items() for file in own]
        (_, first), *others = listed
        if not others and split_in(first.name) == VALIDATION and reader(first) is read_coco:
            listed = [(VALIDATION, first)]
        return path, _read_files(listed, reader, keys, catalog)
    _read_sidecars(path, keys, catalog)
    if not len(catalog):
        refusals += [f"{path / name}: {cause}." for name in names if (cause := other_format(name))]
        raise InputError("\n  ".join([f"{path} holds no caption file. {_SOURCES}", *refusals[:20]]))
    refuse_unused(keys, ("image_column", "caption_column", "image_folder"), "it has no table")
    return path, None


def _read_files(
    listed: Sequence[tuple[str, Path]],
    reader: Callable[[Path], Reader | None],
    keys: CaptionKeys,
    catalog: Catalog,
) -> tuple[str, ...] | None:
    account, words, found = catalog.account, None, list[tuple[Path, range]]()
    for split, path in listed:
        if split == TEST and TEST not in roles({*account.description.files, TEST}, keys):
            account.in_split(TEST, path)
            continue
        start, read = len(catalog), reader(path)
        if not isinstance(read, CaptionTable):
            refuse_unused(keys, ("image_column", "caption_column"), f"{path} is no table")
        if read:
            read(path, catalog, split)
        elif len(listed) > 1:
            raise InputError(f"{path} is a whole data set. Give it, and not its folder.")
        else:
            words = read_cocotalk(path, catalog)
        catalog.end_file()
        found.append((path, rows := range(start, len(catalog))))
        if split != TRAIN and getattr(keys, f"{split}_files"):  # Whatever its records say.
            catalog.splits[start:] = [split] * len(rows)
        account.know(path)
        for own in {catalog.splits[row] for row in rows if catalog.counts[row]}:
            account.in_split(own, path)
    for path, rows in found:
        _find_images(path, rows, keys, catalog)
    return words


def _find_images(path: Path, rows: range, keys: CaptionKeys, catalog: Catalog) -> None:
    account = catalog.account
    read = roles(account.description.files, keys)
    for row in (row for row in rows if not catalog.counts[row]):
        account.leave_out(path, catalog.paths[row], "the image has no caption")
    # Those of a test split that is not read are looked for too, so that they are accounted for.
    named = [row for row in rows if catalog.counts[row] and not catalog.media[row]]
    if not any(catalog.splits[row] in read for row in named):
        return
    files, folder = locate([catalog.paths[row] for row in named], path, keys.image_folder, is_image)
    for row, file in zip(named, files, strict=True):
        catalog.media[row], given = file, catalog.paths[row]
        if file:  # With the suffix, so that order and held-out share do not depend on the form.
            name = composed(os.path.basename(file))
            catalog.paths[row] = posixpath.join(posixpath.dirname(given), name)
        elif catalog.splits[row] in read:
            account.bad(path, catalog.places[row], f"{given}: no such image in {folder}")
    homes = sorted({os.path.dirname(file) for file in files if file})
    account.notes.append(f"The images of {path.name} are in {listing(homes, 2)}.")


def _read_sidecars(root: Path, keys: CaptionKeys, catalog: Catalog) -> None:
    """NAME.txt beside NAME.jpg, with a caption on each line."""
    account, images = catalog.account, list(filter(is_image, file_names(root)))
    guess = functools.partial(folder_splits, root, account=account)
    for split, groups in grouped_files(root, images, keys, is_image, guess).items():
        for base, name in ((base, name) for base, own in groups for name in own):
            stem = os.path.splitext(image := str(root / name))[0]
            beside = (stem + end for suffix in _SIDECARS for end in (suffix, suffix.upper()))
            if not (text := next(filter(os.path.isfile, beside), None)):
                continue
            row = catalog.add_image(composed(name), None, split, image)
            account.in_split(split, root / base)
            account.know(text)
            if split == TEST and TEST not in roles(account.description.files, keys):
                continue
            for number, line in numbered_lines(Path(text), account):
                if line and _NOT_PROSE.match(line):
                    account.bad(text, number, f"{brief(line.strip())} is data, not a caption")
                elif line and line.strip():
                    catalog.add_caption(row, line, text, number)
            if not catalog.counts[row]:
                account.leave_out(image, None, f"{text} holds no caption")
    account.description.columns = {"caption": "each line of the text file beside the image"}


def _read_tfds(source: str, keys: CaptionKeys, catalog: Catalog) -> None:
    records, account = open_tfds(source), catalog.account
    image, caption = str(keys.image_column or "image"), str(keys.caption_column or "captions")
    if image not in records.images or caption not in records.info.features:
        raise InputError(
            f'{source} has no "{image}" with "{caption}"; its features are '
            f"{listing(records.info.features)}. Give a set such as tfds:coco_captions, or name "
            "the features with --config.image_column and --config.caption_column."
        )
    account.description.columns = {"image": f"feature {image}", "caption": f"feature {caption}"}
    chosen = records.choose(source, keys, account)
    for split, part in [(name, part) for name in roles(chosen, keys) for part in chosen[name]]:
        for index in range(len(records[part])):
            record, place = records[part][index], f"{part} record {index}"
            texts, number = record[caption], record.get("image/id")
            texts = texts.get("text", texts) if isinstance(texts, dict) else texts
            load = functools.partial(records.encoded, part, index, image)
            try:
                texts = [
                    text_of(t) for t in (texts if isinstance(texts, list | np.ndarray) else [texts])
                ]
                name = text_of(record.get("image/filename", f"{part}-{index:09}"))
            except RecordError as error:
                account.bad(source, place, str(error))
                continue
            image_id = int(number) if isinstance(number, int | np.integer) else None
            row = catalog.add_image(
                name, place, split, Embedded(f"{source}, {place}", load), image_id
            )
            for text in texts or [""]:
                catalog.add_caption(row, text, source, place)
