"""Pixels that lie in image files."""

import os
from pathlib import Path

import numpy as np

from models.captioning._data._catalog import Catalog, Listing, counted
from models.captioning._data._corpus import file_stamp
from models.captioning._data._image_search import Spelling, search_images
from train import InputError
from train.data import read_image, survey_images

_SURVEY_ROWS = 1024
"""A survey keeps a `Path` for each file, which for all of COCO would outweigh the captions."""


class ImageFiles:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._places: list[tuple[Path, Spelling]] = []
        self._place_of = np.zeros(len(catalog), np.int32)

    def locate(self, rows: np.ndarray, caption_file: Path, images: Path | None) -> None:
        """Finds the images of one caption file. Those that are missing are left to `survey`."""
        match = search_images([self._catalog.paths[row] for row in rows], caption_file, images)
        self._place_of[rows] = len(self._places)
        for folder, held in match.folders.items():
            self._place_of[rows[held]] = len(self._places)
            self._places.append((folder.resolve(), match.spelling))
        found = rows[np.concatenate(list(match.folders.values()))]
        homes = sorted({os.path.dirname(self._path(row)) for row in found})
        shown = " and ".join(homes) if len(homes) < 3 else f"{len(homes)} folders, from {homes[0]}"
        self._catalog.notes.append(
            f"Found {counted(len(found), 'image')} of {caption_file.name} in {shown}."
        )

    def read(self, row: int) -> np.ndarray:
        return read_image(Path(self._path(row)))

    def stamp(self, row: int) -> str:
        return file_stamp(Path(self._path(row)))

    def survey(self, rows: np.ndarray, problems: Listing) -> tuple[np.ndarray, int]:
        readable, reader_bytes = np.ones(len(rows), bool), 0
        for start in range(0, len(rows), _SURVEY_ROWS):
            paths = [Path(self._path(row)) for row in rows[start : start + _SURVEY_ROWS]]
            survey = survey_images(paths, skip_bad=True)
            reader_bytes = max(reader_bytes, survey.reader_bytes)
            for position, path in enumerate(paths, start):
                if path not in survey.sizes:
                    readable[position] = False
                    problems.add(_fault(path))
        return rows[readable], reader_bytes

    def _path(self, row: int) -> str:
        folder, spelling = self._places[self._place_of[row]]
        return os.path.normpath(os.path.join(folder, spelling(self._catalog.paths[row])))


def _fault(path: Path) -> str:
    if not os.path.exists(path):
        return f"{path}: no such image"
    try:
        read_image(path)
    except InputError as error:
        return str(error)
    return f"{path}: changed while it was read"
