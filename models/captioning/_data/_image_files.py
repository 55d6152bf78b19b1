"""Pixels that lie in image files."""

import os
from pathlib import Path

import numpy as np

from models.captioning._data._catalog import Catalog
from models.captioning._data._image_search import Spelling, search_images
from train import InputError
from train.data import Fingerprint, counted, read_image


class MissingImageError(InputError):
    """A caption file names an image that is not there."""


class ImageFiles:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._places: list[tuple[Path, Spelling]] = []
        self._place_of = np.zeros(len(catalog), np.int32)

    def locate(self, rows: np.ndarray, caption_file: Path, images: Path | None) -> None:
        """Finds the images of one caption file. Those that are missing are left to `examine`."""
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

    def examine(self, row: int) -> tuple[np.ndarray, Fingerprint]:
        if not os.path.exists(path := Path(self._path(row))):
            raise MissingImageError(f"{path}: no such image")
        return read_image(path), Fingerprint(path)

    def _path(self, row: int) -> str:
        folder, spelling = self._places[self._place_of[row]]
        return os.path.normpath(os.path.join(folder, spelling(self._catalog.paths[row])))
