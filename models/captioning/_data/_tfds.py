"""TFDS's `coco_captions`, and other sets with its features."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from models.captioning._data._catalog import SPLIT_NAMES, Catalog
from models.captioning._data._tokenize import tokenize
from train import InputError
from train.data import Fingerprint, TfdsSet, open_tfds, read_image


@dataclass(frozen=True)
class TfdsPictures:
    source: str
    records: TfdsSet
    rows: Mapping[str, range]
    """The catalog's rows for each of the set's splits."""

    def read(self, row: int) -> np.ndarray:
        return read_image(*self._encoded(row))

    def examine(self, row: int) -> tuple[np.ndarray, Fingerprint]:
        encoded, name = self._encoded(row)
        return read_image(encoded, name), Fingerprint(encoded)

    def _encoded(self, row: int) -> tuple[bytes, str]:
        split, index = self._place(row)
        return self.records[split][index]["image"], f"{self.source}, {split} record {index}"

    def _place(self, row: int) -> tuple[str, int]:
        return next((split, row - rows.start) for split, rows in self.rows.items() if row in rows)


def read_tfds(source: str, catalog: Catalog) -> TfdsPictures:
    records = open_tfds(source)
    features = records.info.features
    has_text = "captions" in features and "text" in getattr(features["captions"], "keys", tuple)()
    if "image" not in records.images or not has_text:
        raise InputError(
            f'{source} has no "image" with "captions" of "text"; its features are '
            f"{', '.join(features.keys())}. Give a set such as tfds:coco_captions."
        )
    rows = {}
    for name in sorted(records):
        if name not in SPLIT_NAMES:
            catalog.notes.append(f"Left out the split {name} of {source}.")
            continue
        rows[name] = range(len(catalog), len(catalog) + len(records[name]))
        for index in range(len(records[name])):
            record = records[name][index]
            image_id = record.get("image/id")
            row = catalog.add_image(
                _text(record.get("image/filename", f"{name}-{index:09}")),
                SPLIT_NAMES[name],
                int(image_id) if isinstance(image_id, int | np.integer) else None,
            )
            for caption in record["captions"]["text"]:
                catalog.add_caption(row, tokenize(_text(caption)))
    return TfdsPictures(source, records, rows)


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
