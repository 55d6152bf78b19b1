"""A TFDS set with an image and a class label in each record."""

from collections.abc import Iterator, Sequence
from typing import Any

from models.capsnet._data._found import TRAIN, VALIDATION, Entry, Found, first_of, listing
from models.capsnet._data._items import Wanted
from models.capsnet._data._pictures import open_pictures
from train import InputError
from train.data import TfdsSet, open_tfds


def open_records(source: str, wanted: Wanted, notes: list[str], *, skip_bad: bool) -> Found:
    records = open_tfds(source)
    supervised = records.info.supervised_keys or ()
    image = _key(source, records, records.images, [*supervised, "image"], "image")
    label = _key(source, records, records.class_labels, [*supervised, "label"], "class label")
    names = records.info.features[label].names
    train, validation = first_of(TRAIN, records), first_of(VALIDATION, records)
    if not (train or validation):
        if len(records) != 1:
            raise InputError(
                f"{source} has no split named train, validation or test, but {listing(records)}. "
                "Choose another set or config."
            )
        (train,) = records

    def entries() -> Iterator[Entry]:
        for split in filter(None, (train, validation)):
            hidden = 0
            for index in range(len(records[split])):
                if (number := records[split][index][label]) < 0:
                    hidden += 1
                else:
                    yield Entry(f"{split}#{index}", names[number], split == validation)
            if hidden:
                notes.append(f"Left out {hidden} records of the split {split} that have no label.")

    def locate(entry: Entry) -> tuple[bytes, str]:
        split, _, index = entry.name.rpartition("#")
        return records[split][int(index)][image], f"{source} {entry.name}"

    return open_pictures(entries(), locate, wanted, notes, skip_bad=skip_bad)


def _key(
    source: str, records: TfdsSet, keys: Sequence[str], preferred: Sequence[Any], noun: str
) -> str:
    if key := first_of(preferred, keys):
        return key
    if len(keys) != 1:
        raise InputError(
            f"{source} has no single {noun} among its features ({listing(records.info.features)}). "
            "Choose a set for image classification, such as tfds:mnist."
        )
    return keys[0]
