"""TFDS's `coco_captions`, and other sets with its features."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from models.captioning._data._catalog import SPLIT_NAMES, Catalog, Listing
from models.captioning._data._corpus import file_stamp
from models.captioning._data._tokenize import tokenize
from train import InputError
from train.data import ImageSurvey, TfdsSet, open_tfds, read_image


@dataclass(frozen=True)
class TfdsPictures:
    source: str
    records: TfdsSet
    rows: Mapping[str, range]
    """The catalog's rows for each of the set's splits."""
    files_stamp: str

    def read(self, row: int) -> np.ndarray:
        split, index = self._place(row)
        encoded = self.records[split][index]["image"]
        return read_image(encoded, f"{self.source}, {split} record {index}")

    def stamp(self, row: int) -> str:
        return f"{self.files_stamp} {self._place(row)}"

    def survey(self, rows: np.ndarray, problems: Listing) -> tuple[np.ndarray, int]:
        readable, largest = np.ones(len(rows), bool), (0, 0)
        for position, row in enumerate(rows):
            try:
                height, width, _ = self.read(int(row)).shape
                largest = max(largest, (height, width), key=lambda size: size[0] * size[1])
            except InputError as error:
                readable[position] = False
                problems.add(error)
        return rows[readable], ImageSurvey({Path(): largest}, ()).reader_bytes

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
    # Preparing the set again writes this file again.
    stamp = file_stamp(Path(records.info.data_dir).resolve() / "dataset_info.json")
    return TfdsPictures(source, records, rows, stamp)


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
