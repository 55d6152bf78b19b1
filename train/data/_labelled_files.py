"""Images and sounds whose class is a folder, a part of the name, a column or a TFDS feature."""

import functools
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from train._errors import InputError
from train.data._account import Account
from train.data._audio import is_sound, read_audio
from train.data._fingerprint import Fingerprint, file_digest
from train.data._folders import file_names, locate
from train.data._images import (
    Embedded,
    Media,
    examine_image,
    image_reader_bytes,
    is_image,
    load_image,
)
from train.data._items import Found, Wanted
from train.data._keys import Column, LabelKeys
from train.data._problems import BadFileError, RecordError, listing
from train.data._rows import Blobs, RowFile
from train.data._sources import (
    Group,
    by_folder,
    file_column,
    file_in,
    grouped_files,
    table_files,
    unwrap,
)
from train.data._splits import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    choose_splits,
    roles,
    split_folders,
    split_in,
    split_named,
)
from train.data._tables import FILE_HEADINGS, TABLE_SUFFIXES, Table, heading, open_table
from train.data._text import numbered_lines, other_format, suffix_of, text_of
from train.data._tfds import open_tfds

_LABEL_HEADINGS = ("label", "labels", "class", "classname", "category", "target")
_NOISE = "_background_noise_"
_LISTS = {TEST: "testing_list.txt", VALIDATION: "validation_list.txt"}
_FSDD_TEST_TAKES = 5
_SAY = "or say where the labels are with --config.label_pattern or --config.label_column"


class Entry(NamedTuple):
    """A file or record that has yet to be read."""

    name: str
    media: Media
    label: str | None
    split: str


def labelled_files(source: Path | str, keys: LabelKeys, wanted: Wanted, account: Account) -> Found:
    if isinstance(source, str):
        entries, audio = list(_records(source, keys, account)), False
    else:
        entries, audio = _find(source, keys, wanted.classes or (), account)
    read = roles(account.description.files, keys)
    account.know(*(entry.media for entry in entries if isinstance(entry.media, str)))
    entries = [e._replace(split=read[e.split]) for e in entries if e.split in read]
    emnist = isinstance(source, str) and "emnist" in source.lower()
    turned = emnist if keys.transpose is None else keys.transpose
    return read_entries(entries, wanted, account, audio=audio, turned=turned)


def media_names(root: Path, names: Sequence[str], account: Account) -> tuple[list[str], bool]:
    """The images or the sounds, whichever are more, and whether it is the sounds."""
    images, sounds = list(filter(is_image, names)), list(filter(is_sound, names))
    audio = len(sounds) > len(images)
    for name in images if audio else sounds:
        cause = "it is an image among sounds" if audio else "it is a sound among images"
        account.leave_out(root / name, None, cause)
    return sounds if audio else images, audio


def read_entries(
    entries: Sequence[Entry], wanted: Wanted, account: Account, *, audio: bool, turned: bool = False
) -> Found:
    """Decodes each once. Images are decoded again on demand, and sounds' pictures are kept."""
    good, digests, fingerprint, numbers = [], bytearray(), Fingerprint(), dict[str, int]()
    sizes, test_sizes = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    colour, reader_bytes, pictures = False, 0, None
    content: bytes | np.ndarray
    for entry in entries:
        try:
            if entry.label is None:
                raise BadFileError(entry.media, f"no label; name it LABEL_anything, {_SAY}")
            if audio:
                values, content, needed_bytes = _examine_sound(entry.media, wanted)
                pictures = pictures or RowFile.temporary(values.shape, np.float32)
                pictures.append(values)
            else:
                values, content = examine_image(entry.media)
                needed_bytes = image_reader_bytes([(len(values), values.shape[1])])
        except BadFileError as error:
            account.add(error, always_named=True)
            continue
        good.append(entry)
        digests += str(Fingerprint(content)).encode()
        reader_bytes = max(reader_bytes, needed_bytes)
        (test_sizes if entry.split == TEST else sizes)[len(values), values.shape[1]] += 1
        if not colour and (entry.split != TEST or not sizes or wanted.channels):
            colour = bool((values != values[..., :1]).any())
        if entry.split == TRAIN:
            fingerprint.add(content, entry.label)
    sizes = sizes or test_sizes
    height, width = max(sizes, key=sizes.__getitem__, default=(0, 0))
    if wanted.size is None and len(sizes) > 1:
        account.notes.append(
            f"The images have {len(sizes)} sizes. All are resized to the most common, {height} "
            f"high and {width} wide, which {sizes[height, width]} of {sizes.total()} have."
        )
    channels = 3 if colour else 1
    if turned := turned and not audio:
        account.notes.append("Each image is transposed, which turns those of EMNIST upright.")
        fingerprint.add("transposed")

    def read(index: int) -> tuple[str, np.ndarray]:
        if pictures:
            return good[index].name, pictures[index].copy()
        pixels = load_image(good[index].media, reader_bytes)[..., :channels]
        return good[index].name, pixels.swapaxes(0, 1) if turned else pixels

    labels = [numbers.setdefault(str(entry.label), len(numbers)) for entry in good]
    return Found(
        read,
        lambda index: bytes(digests[16 * index : 16 * (index + 1)]),
        np.array(labels, np.int32).reshape(-1, 1),
        list(numbers),
        np.array([SPLITS.index(entry.split) for entry in good], np.uint8),
        (width, height, channels) if turned else (height, width, channels),
        reader_bytes,
        fingerprint,
        audio,
    )


def _examine_sound(media: Media, wanted: Wanted) -> tuple[np.ndarray, bytes, int]:
    name, stored = (media, Path(media)) if isinstance(media, str) else (media.name, media.load())
    if (spectrogram := wanted.spectrogram) is None or isinstance(stored, np.ndarray):
        raise InputError(f"{name} is a sound, but this model takes images.")
    samples = read_audio(stored, spectrogram.sample_rate, name)
    content = file_digest(stored) if isinstance(stored, Path) else stored
    return spectrogram.draw(samples)[..., None], content, spectrogram.working_bytes(len(samples))


def _find(
    source: Path, keys: LabelKeys, classes: Container[str], account: Account
) -> tuple[list[Entry], bool]:
    """Folders and names give the classes, unless a table is named or they give fewer than two."""
    if source.is_file():
        if suffix_of(source) not in TABLE_SUFFIXES:
            cause = other_format(source) or "it is a single file without labels"
            raise InputError(f"{source}: {cause}. Give a folder per class, a table or arrays.")
        return _from_tables(table_files(source, keys, _is_table, bool, []), keys, account)
    names, audio = media_names(source, file_names(source), account)
    for name in (name for name in names if _NOISE in name.split("/")):
        account.leave_out(source / name, None, f"{_NOISE} is not a class")
    names = [name for name in names if _NOISE not in name.split("/")]
    groups, entries = {}, list[Entry]()
    if keys.label_column is None:
        guess = functools.partial(_layout, source, keys, classes, audio, account)
        groups = grouped_files(source, names, keys, is_sound if audio else is_image, guess)
        entries = list(_labels(source, groups, keys, audio))
    labels = {entry.label for entry in entries} - {None}
    if len(labels) < 2 and not keys.label_pattern and not any(x in classes for x in labels):
        refusals: list[str] = []
        files = table_files(source, keys, _is_table, lambda p: bool(_table(p, keys)), refusals)
        if files:
            return _from_tables(files, keys, account)
        if keys.label_column is not None:
            raise InputError("\n  ".join([f"{source} holds no table of labels.", *refusals[:5]]))
        if names and not labels and not audio:
            raise InputError(
                f"{source} has no classes. Put its images in a folder per class, {_SAY}."
            )
    account.description.columns = {"label": "the name of each file's folder"}
    if keys.label_pattern or (audio and entries and entries[0].label == _prefix(entries[0].name)):
        account.description.columns = {"label": "each file's name"}
    kept = {entry.name for entry in entries}
    for name in (name for name in names if name not in kept):
        account.leave_out(source / name, None, "it is in no class of a split that is read")
    if audio and groups.keys() == {TRAIN} and not keys.train_files:
        base = groups[TRAIN][0][0]
        if not split_in(base) and (listed := _by_lists(source / base, base, entries, account)):
            return listed, audio
        if not split_in(base) and (taken := _by_take(source, entries, account)):
            return taken, audio
    for split in {entry.split: None for entry in entries}:
        account.in_split(split, *(source / base for base, _ in groups[split]))
    return entries, audio


def _nested(names: Sequence[str], base: str) -> bool:
    return any("/" in name.removeprefix(base) for name in names)


def _layout(
    root: Path,
    keys: LabelKeys,
    classes: Container[str],
    audio: bool,
    account: Account,
    names: list[str],
) -> dict[str, list[Group]]:
    def is_class(base: str, folder: str) -> bool:
        named = audio and any(map(_prefix, names))
        return folder in classes or not (_nested(names, f"{base}{folder}/") or named)

    base = unwrap(names, is_class)
    groups = by_folder(names, base)
    folders = [folder for folder in groups if folder]
    splits = split_folders(folders)
    # Among other folders, one named "train" that holds its files directly is a class.
    nested = any(_nested(groups[folder], f"{base}{folder}/") for folder in splits)
    if splits and (nested or splits == folders or keys.label_pattern):
        chosen = choose_splits(root / base, splits, {}, account)
        return {
            split: [(f"{base}{f}/", groups[f]) for f in found] for split, found in chosen.items()
        }
    inner = {folder: by_folder(groups[folder], f"{base}{folder}/") for folder in folders}
    below = sorted({name for parts in inner.values() for name in parts})
    if below and split_folders(below) == below:  # As in cat/train and cat/test.
        chosen = choose_splits(root / base, below, {}, account)
        return {
            split: [
                (base, [n for parts in inner.values() for f in found for n in parts.get(f, ())])
            ]
            for split, found in chosen.items()
        }
    alike = len(below) > 1 and "" not in below and all(len(p) == len(below) for p in inner.values())
    if (
        alike
        and len(folders) > 1
        and not (keys.label_folder or keys.label_pattern or keys.train_files)
    ):
        raise InputError(
            f"The classes of {root} are either {listing(folders)} (--config.label_folder=1) or "
            f"{listing(below)} (--config.label_folder=2). If the first are splits, name them with "
            "--config.train_files and --config.validation_files."
        )
    return {TRAIN: [(base, names)]} if names else {}


def _labels(
    root: Path, groups: dict[str, list[Group]], keys: LabelKeys, audio: bool
) -> Iterator[Entry]:
    """A file that is in no class is passed over. One whose name lacks the label has None."""
    known: set[str | None] = set()
    for split, parts in groups.items():
        for base, names in parts:
            paths = [name.removeprefix(base).split("/") for name in names]
            depth, loose = keys.label_folder or 1, sum(len(path) == 1 for path in paths)
            labels: dict[str, str | None]
            if pattern := keys.label_pattern:
                texts = names if "/" in pattern.replace("^/", "") else [p[-1] for p in paths]
                matches = (re.search(pattern, text) for text in texts)
                labels = {
                    n: (m[1] or None) if m else None for n, m in zip(names, matches, strict=True)
                }
            elif audio and 2 * loose > len(names):
                labels = {n: _prefix(n) for n, p in zip(names, paths, strict=True) if len(p) == 1}
                if split != TRAIN and known and not known & set(labels.values()):
                    continue
            elif loose == len(names) and len(parts) > 1:  # The keys name each class's folder.
                labels = dict.fromkeys(names, (root / base).name)
            else:
                labels = {n: p[depth - 1] for n, p in zip(names, paths, strict=True) if p[depth:]}
            known |= set(labels.values()) - {None}
            yield from (Entry(name, str(root / name), x, split) for name, x in labels.items())


def _prefix(name: str) -> str | None:
    label, underscore, _ = name.rpartition("/")[2].partition("_")
    return label if label and underscore else None


def _by_lists(folder: Path, base: str, entries: list[Entry], account: Account) -> list[Entry]:
    """The splits of Speech Commands."""
    listed: dict[str, str] = {}
    names = {entry.name for entry in entries}
    for split, path in ((split, folder / name) for split, name in _LISTS.items()):
        if path.is_file():
            account.in_split(TRAIN, folder)
            account.in_split(split, path)
            for number, line in numbered_lines(path):
                if line is None:
                    raise InputError(f"{path}, line {number}: not UTF-8 text. Save it as UTF-8.")
                if (name := base + line.strip().replace("\\", "/")) in names:
                    listed[name] = split
                elif line.strip():
                    account.leave_out(path, number, "there is no such sound")
    found = [entry._replace(split=listed.get(entry.name, TRAIN)) for entry in entries]
    return found if account.description.files else []


def _by_take(root: Path, entries: list[Entry], account: Account) -> list[Entry]:
    """The splits of the Free Spoken Digit Dataset, for names such as 7_jackson_32.wav."""
    found = []
    for entry in entries:
        match = re.fullmatch(r"([^_]+)_[^_]+_(\d+)", Path(entry.name).stem)
        if entry.label is not None and not (match and match[1] == entry.label):
            return []
        found.append(
            entry._replace(split=TEST) if match and int(match[2]) < _FSDD_TEST_TAKES else entry
        )
    if len({entry.split for entry in found if entry.label is not None}) < 2:
        return []
    account.in_split(TRAIN, root)
    account.in_split(TEST, f"the names LABEL_SPEAKER_0 to _{_FSDD_TEST_TAKES - 1}, as in FSDD")
    return found


def _is_table(name: str) -> bool:
    return suffix_of(name) in TABLE_SUFFIXES and suffix_of(name) != ".txt"


def _table(path: Path, keys: LabelKeys) -> tuple[Table, int, int]:
    """With its columns of files and of labels."""

    def has(cells: Sequence[str], given: Column, usual: Sequence[str]) -> bool:
        names = usual if given is None or str(given).isdigit() else [heading(str(given))]
        return any(heading(cell) in names for cell in cells)

    def is_header(cells: Sequence[str]) -> bool:
        files = has(cells, keys.file_column, FILE_HEADINGS)
        return files and has(cells, keys.label_column, _LABEL_HEADINGS)

    table = open_table(path, is_header, loose=False)
    files = file_column(table, "file_column", keys.file_column)
    labels = table.find("label_column", keys.label_column, _LABEL_HEADINGS)
    if files is None or labels is None:
        raise InputError(
            f"{path} has no columns of files and of labels. Head them file and label, or name "
            "them with --config.file_column and --config.label_column."
        )
    return table, files, labels


def _from_tables(
    files: dict[str, list[Path]], keys: LabelKeys, account: Account
) -> tuple[list[Entry], bool]:
    entries, blobs, sounds = list[Entry](), Blobs(), 0
    for default, path in ((split, path) for split, paths in files.items() for path in paths):
        try:
            table, file_at, label_at = _table(path, keys)
        except InputError:
            if default != TEST:
                raise
            account.leave_out(path, None, "it has no labels")
            continue
        split_at, names = table.find("split", None, ["split"]), table.class_names(label_at)
        account.description.columns = {"file": table.name(file_at), "label": table.name(label_at)}
        rows = []
        for place, cells in table.rows(account):
            try:
                name, held = file_in(table.cell(cells, file_at), path, place, blobs)
                label = table.cell(cells, label_at)
                if names and type(label) is int:
                    label = names[label] if 0 <= label < len(names) else None
                split = (
                    default
                    if split_at is None
                    else split_named(text_of(table.cell(cells, split_at)))
                )
                if label := text_of(label).strip():
                    rows.append((place, Entry(name, held or name, label, split)))
                else:
                    account.leave_out(path, place, f"{name} has no label")
            except RecordError as error:
                account.bad(path, place, str(error))
        wanted = [entry.name for _, entry in rows if isinstance(entry.media, str)]
        is_media = lambda name: is_image(name) or is_sound(name)  # noqa: E731
        found = iter(locate(wanted, path, keys.image_folder, is_media)[0] if wanted else ())
        for place, entry in rows:
            if (media := next(found) if isinstance(entry.media, str) else entry.media) is None:
                account.bad(path, place, f"{entry.name}: no such file")
                continue
            entries.append(entry._replace(media=media))
            sounds += is_sound(media if isinstance(media, str) else entry.name)
        for split in {entry.split: None for _, entry in rows} or [default]:
            account.in_split(split, path)
        sounds += len(rows) * (heading(table.columns[file_at]) == "audio")
    # In the order that the same files have in a folder per class.
    entries.sort(key=lambda entry: (SPLITS.index(entry.split), entry.label, entry.name.split("/")))
    return entries, 2 * sounds > len(entries)


def _records(source: str, keys: LabelKeys, account: Account) -> Iterator[Entry]:
    records = open_tfds(source)

    def feature(key: str, given: Column, among: Sequence[str], usual: str) -> str:
        preferred = [
            *(records.info.supervised_keys or ()),
            usual,
            *(among if len(among) == 1 else ()),
        ]
        for name in preferred if given is None else [given]:
            if name in among:
                return str(name)
        raise InputError(
            f"{source} has no single {usual} among its features ({listing(records.info.features)}"
            f"). Name one with --config.{key}, or choose a set such as tfds:mnist."
        )

    image = feature("file_column", keys.file_column, records.images, "image")
    label = feature("label_column", keys.label_column, records.class_labels, "label")
    account.description.columns = {"image": f"feature {image}", "label": f"feature {label}"}
    names, chosen = records.info.features[label].names, records.choose(source, keys, account)
    for split in roles(chosen, keys):
        for part in chosen[split]:
            for index in range(len(records[part])):
                if (number := records[part][index][label]) < 0:
                    account.leave_out(source, f"{part}#{index}", "it has no label")
                    continue
                load = functools.partial(records.encoded, part, index, image)
                name = f"{part}#{index}"
                yield Entry(name, Embedded(f"{source} {name}", load), names[number], split)
