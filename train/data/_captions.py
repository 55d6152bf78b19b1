"""Images with their captions, from any source. docs/data.md states the rules."""

import functools
import hashlib
import heapq
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from train._errors import InputError
from train.data._account import FIRST_EXAMPLES, Account
from train.data._arrays import HDF5_SUFFIXES
from train.data._caption_files import Reader, is_sure, read_coco, reader_of
from train.data._catalog import Catalog
from train.data._cocotalk import read_cocotalk
from train.data._fingerprint import Fingerprint
from train.data._folders import composed, existing, file_names, locate
from train.data._images import (
    Embedded,
    Pixels,
    examine_image,
    image_reader_bytes,
    is_image,
    load_image,
)
from train.data._keys import CaptionKeys, refuse_unused
from train.data._problems import BadFileError, RecordError, listing
from train.data._sources import LEVELS, Group, by_folder, grouped_files, table_files, unwrap
from train.data._splits import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    Splits,
    choose_splits,
    held_out_count,
    roles,
    split_folders,
    split_in,
)
from train.data._tables import TABLE_SUFFIXES
from train.data._text import numbered_lines, other_format, suffix_of, text_of
from train.data._tfds import open_tfds

_MOST_HELD_OUT = 1000
_SIDECARS = (".txt", ".caption")
_SUFFIXES = (*TABLE_SUFFIXES, ".token", *HDF5_SUFFIXES)
_NOT_CAPTIONS = re.compile(r"^(instances|person_keypoints|stuff|panoptic|image_info)_|\.lemma\.")
"""What the archives of COCO and Flickr8k hold beside their captions."""
_SOURCES = (
    "Give a JSON, HDF5, token, CSV or Parquet file of captions, its folder, a folder with a text "
    "file beside each image, or tfds:NAME."
)


@dataclass(frozen=True, eq=False)
class CaptionedImages:
    """The images of one split, in the order of their names. Threads may share it."""

    _catalog: Catalog
    _rows: Sequence[int]
    _digests: np.ndarray
    _reader_bytes: int

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        """The file name, without folders."""
        return self._catalog.name(self._rows[index])

    def image_id(self, index: int) -> int | str:
        """The source's own id, or else the file name."""
        given = self._catalog.ids[self._rows[index]]
        return self.name(index) if given is None else given

    def image(self, index: int) -> Pixels:
        return load_image(self._catalog.media[self._rows[index]] or "", self._reader_bytes)

    def captions(self, index: int) -> list[list[str]]:
        """At least one, tokenised and uncut, in the order of the file."""
        return list(self._catalog.captions(self._rows[index]))

    def digest(self, index: int) -> str:
        return str(Fingerprint(self.image_digest(index), *map(" ".join, self.captions(index))))

    def image_digest(self, index: int) -> str:
        """Of the image's bytes, as they were when the data was opened."""
        return str(self._digests[self._rows[index]].decode())


@dataclass(frozen=True, kw_only=True)
class Captions(Splits[CaptionedImages]):
    word_counts: Mapping[str, int]
    """Of the training split: the commonest first, and ties by spelling."""
    lengths: Mapping[int, int]
    """How many training captions have each number of words."""
    words: tuple[str, ...] | None
    """The source's own vocabulary in the order of its ids, if it has one."""


def open_captions(
    source: str, keys: CaptionKeys, tokenize: Callable[[str], list[str]], *, skip_bad: bool
) -> Captions:
    """Reads every caption, and decodes once each image that will be used."""
    catalog = Catalog(tokenize, account := Account())
    words, path = None, None if source.startswith("tfds:") else existing(source, _SOURCES)
    if path:
        words = _read_files(path, keys, catalog)
    else:
        _read_tfds(source, keys, catalog)
    if keys.image_folder and all(isinstance(media, Embedded) for media in catalog.media):
        account.notes.append(f"{source} holds its own images, so image_folder is not used.")
    present = set(account.description.files)
    rows, digests, reader_bytes = _examine(catalog, roles(present, keys))
    if path and path.is_dir():
        account.know(*(media for media in catalog.media if isinstance(media, str)))
        account.leave_out_others(path, "no caption that is read belongs to it")
    account.settle(account.notes, skip_bad=skip_bad)
    if not any(rows.values()):
        problem = f"{source} has no readable image with a caption. Add some."
        raise InputError("\n".join([problem, *account.remarks()]))

    def images(chosen: Sequence[int]) -> CaptionedImages:
        return CaptionedImages(catalog, chosen, digests, reader_bytes)

    unsplit, total = None if rows[VALIDATION] else images(rows[TRAIN]), len(rows[TRAIN])
    if count := held_out_count(keys, "validation_images", _MOST_HELD_OUT, total, present, account):
        # By hash, so that the choice is spread out and mostly survives the adding of images.
        def lot(row: int) -> bytes:
            return hashlib.sha256(catalog.name(row).encode(errors="surrogatepass")).digest()

        held = set(heapq.nsmallest(count, rows[TRAIN], key=lot))
        rows[VALIDATION] = [row for row in rows[TRAIN] if row in held]
        rows[TRAIN] = [row for row in rows[TRAIN] if row not in held]
    fingerprint, counts, lengths = Fingerprint(), Counter[str](), Counter[int]()
    for row in rows[TRAIN]:
        fingerprint.add(bytes(digests[row]))
        for caption in catalog.captions(row):
            fingerprint.add(" ".join(caption))
            counts.update(caption)
            lengths[len(caption)] += 1
    account.description.examples = {split: len(own) for split, own in rows.items() if own}
    account.description.first_examples = [
        f"{catalog.name(row)} -> {' '.join(next(catalog.captions(row)))[:200]}"
        for row in next(filter(None, rows.values()))[:FIRST_EXAMPLES]
    ]
    return Captions(
        train=images(rows[TRAIN]),
        validation=images(rows[VALIDATION]),
        test=images(rows[TEST]),
        unsplit=unsplit,
        fingerprint=str(fingerprint),
        reader_bytes=reader_bytes,
        notes=account.report(),
        word_counts=dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))),
        lengths=dict(sorted(lengths.items())),
        words=words,
    )


def _examine(
    catalog: Catalog, read: Mapping[str, str]
) -> tuple[dict[str, list[int]], np.ndarray, int]:
    """The sound rows of each split, a digest of each row's image, and what reading one takes."""
    rows: dict[str, list[int]] = {split: [] for split in SPLITS}
    digests, reader_bytes = np.zeros(len(catalog), "S16"), 0
    trained = {m for m, split in zip(catalog.media, catalog.splits, strict=True) if split == TRAIN}
    for row, (media, split) in enumerate(zip(catalog.media, catalog.splits, strict=True)):
        if media and split in read and split != TRAIN and media in trained:
            catalog.account.leave_out(media, None, f"it trains, so the {split} split goes without")
        elif media and split in read and catalog.counts[row]:
            try:
                pixels, content = examine_image(media)
            except BadFileError as error:
                catalog.account.add(error, always_named=True)
                continue
            digests[row] = str(Fingerprint(content))
            reader_bytes = max(reader_bytes, image_reader_bytes([(len(pixels), pixels.shape[1])]))
            rows[read[split or ""]].append(row)
    for own in rows.values():  # An order that every format agrees on.
        own.sort(key=lambda row: (catalog.name(row), catalog.paths[row]))
    return rows, digests, reader_bytes


def _read_files(source: Path, keys: CaptionKeys, catalog: Catalog) -> tuple[str, ...] | None:
    """Fills the catalog, and gives the source's vocabulary if it has one."""
    account, refusals = catalog.account, list[str]()
    names = file_names(source, LEVELS) if source.is_dir() else []
    # An image and its caption share a name, and so do neuraltalk2's two files.
    partners = {
        os.path.splitext(n)[0]: is_image(n) for n in names if is_image(n) or n.endswith(".json")
    }

    def is_candidate(name: str) -> bool:
        stem, suffix = os.path.splitext(name)
        if stem in partners and suffix.lower() in (_SIDECARS if partners[stem] else HDF5_SUFFIXES):
            return False
        return suffix_of(name) in _SUFFIXES and not _NOT_CAPTIONS.search(posixpath.basename(name))

    @functools.cache
    def reader(path: Path) -> Reader | None:
        return None if path.suffix.lower() in HDF5_SUFFIXES else reader_of(path, keys)

    if not (
        files := table_files(
            source, keys, is_candidate, lambda path: is_sure(path, reader(path)), refusals
        )
    ):
        _read_sidecars(source, keys, catalog)
        if not len(catalog):
            refusals += [f"{source / n}: {cause}." for n in names if (cause := other_format(n))]
            raise InputError(
                "\n  ".join([f"{source} holds no caption file. {_SOURCES}", *refusals[:20]])
            )
        refuse_unused(keys, ("image_column", "caption_column", "image_folder"), "it has no table")
        return None
    listed = [(split, path) for split, paths in files.items() for path in paths]
    if (
        len(listed) == 1
        and split_in(listed[0][1].name) == VALIDATION
        and reader(listed[0][1]) is read_coco
    ):
        listed = [(VALIDATION, listed[0][1])]
    words, found = None, list[tuple[Path, range]]()
    for split, path in listed:
        if split == TEST and TEST not in roles({*account.description.files, TEST}, keys):
            account.in_split(TEST, path)
            continue
        start = len(catalog)
        if not isinstance(reader(path), functools.partial):
            refuse_unused(keys, ("image_column", "caption_column"), f"{path} is no table")
        if read := reader(path):
            read(path, catalog, split)
        elif len(listed) > 1:
            raise InputError(f"{path} is a whole data set. Give it, and not its folder.")
        else:
            words = read_cocotalk(path, catalog)
        catalog.end_file()
        found.append((path, own := range(start, len(catalog))))
        account.know(path)
        for name in SPLITS:
            if any(catalog.splits[row] == name and catalog.counts[row] for row in own):
                account.in_split(name, path)
    for path, own in found:
        _find_images(path, own, keys, catalog)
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
        catalog.media[row] = file
        if file:  # With the suffix, so that order and held-out share do not depend on the form.
            parent = posixpath.dirname(catalog.paths[row])
            catalog.paths[row] = posixpath.join(parent, composed(os.path.basename(file)))
        elif catalog.splits[row] in read:
            account.bad(path, catalog.paths[row], f"no such image in {folder}")
    homes = sorted({os.path.dirname(file) for file in files if file})
    account.notes.append(f"The images of {path.name} are in {listing(homes, 2)}.")


def _read_sidecars(root: Path, keys: CaptionKeys, catalog: Catalog) -> None:
    """NAME.txt beside NAME.jpg, with a caption on each line."""
    account, names = catalog.account, file_names(root)

    def layout(images: list[str]) -> dict[str, list[Group]]:
        groups = by_folder(images, base := unwrap(images, lambda *_: False))
        chosen = choose_splits(root / base, split_folders([f for f in groups if f]), {}, account)
        splits = {split: [(f"{base}{f}/", groups[f]) for f in own] for split, own in chosen.items()}
        return splits or {TRAIN: [(base, images)]}

    images = list(filter(is_image, names))
    for split, groups in grouped_files(root, images, keys, is_image, layout).items():
        for base, name in ((base, name) for base, own in groups for name in own):
            stem = os.path.splitext(image := str(root / name))[0]
            beside = (stem + end for suffix in _SIDECARS for end in (suffix, suffix.upper()))
            if text := next(filter(os.path.isfile, beside), None):
                row = catalog.add_image(composed(name), image, split)
                account.in_split(split, root / base)
                account.know(text)
                for number, line in numbered_lines(Path(text), account):
                    if line and line.strip():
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
            row = catalog.add_image(name, Embedded(f"{source}, {place}", load), split, image_id)
            for text in texts or [""]:
                catalog.add_caption(row, text, source, place)
