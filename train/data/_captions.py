"""Images with their captions, from any source. docs/data.md states the rules."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from train.common._errors import InputError
from train.data._account import FIRST_EXAMPLES, Account
from train.data._caption_sources import read_source
from train.data._catalog import Catalog
from train.data._fingerprint import Fingerprint
from train.data._images import (
    Embedded,
    Pixels,
    examine_image,
    image_reader_bytes,
    load_image,
)
from train.data._keys import CaptionKeys
from train.data._problems import BadFileError
from train.data._splits import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    Splits,
    held_out_count,
    roles,
)

_MOST_HELD_OUT = 1000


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
    """What `open_captions` gives: the splits, and counts of the training captions' words."""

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
    path, words = read_source(source, keys, catalog)
    if keys.image_folder and set(map(type, catalog.media)) == {Embedded}:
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
            rows[read[split]].append(row)
    for own in rows.values():  # An order that every format agrees on.
        own.sort(key=lambda row: (catalog.name(row), catalog.paths[row]))
    return rows, digests, reader_bytes
