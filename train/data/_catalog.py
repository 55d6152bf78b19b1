"""What every reader of captions fills: a row for each image, with its captions on disk."""

import posixpath
from array import array
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from train.data._account import Account, Place
from train.data._folders import composed
from train.data._images import Media
from train.data._problems import RecordError, brief
from train.data._rows import Blobs


class Catalog:
    """Readers add to it. Captions are only read back once they have all finished."""

    def __init__(self, tokenize: Callable[[str], list[str]], account: Account) -> None:
        self.tokenize, self.account, self.files = tokenize, account, Blobs()
        self.paths: list[str] = []
        """Each image as its caption file gives it, with forward slashes."""
        self.places: list[Place] = []
        """Where that file first names it."""
        self.media: list[Media | None] = []
        """None until the image is found."""
        self.ids: list[int | str | None] = []
        self.splits: list[str] = []
        self.counts = array("I")
        """How many captions each image has."""
        self._rows: dict[str, int] = {}
        self._texts, self._owners = Blobs(), array("I")

    def __len__(self) -> int:
        return len(self.paths)

    def add_image(
        self,
        path: str,
        place: Place,
        split: str,
        media: Media | None = None,
        image_id: int | str | None = None,
    ) -> int:
        """The image's row. A caption file may name an image many times, but embeds it anew."""
        row = len(self) if media else self._rows.setdefault(path, len(self))
        if row == len(self):
            self.paths.append(path)
            self.places.append(place)
            self.media.append(media)
            self.ids.append(image_id)
            self.splits.append(split)
            self.counts.append(0)
        if self.splits[row] != split:
            raise RecordError(f"{brief(path)} is already in another split")
        return row

    def end_file(self) -> None:
        """In the next caption file, the same path may mean another image."""
        self._rows = {}

    def add_caption(
        self, row: int, caption: str | list[str], file: Path | str, place: Place
    ) -> None:
        """`caption` is text, or its words."""
        words = self.tokenize(composed(caption)) if isinstance(caption, str) else caption
        if not words:
            self.account.leave_out(file, place, f"a caption of {self.name(row)} has no words")
            return
        self._texts.append("\0".join(words).encode(errors="surrogatepass"))
        self._owners.append(row)
        self.counts[row] += 1

    def name(self, row: int) -> str:
        return posixpath.basename(self.paths[row])

    def captions(self, row: int) -> Iterator[list[str]]:
        order, starts = self._by_image
        for number in map(int, order[starts[row] : starts[row + 1]]):
            yield self._texts[number].decode(errors="surrogatepass").split("\0")

    @cached_property
    def _by_image(self) -> tuple[np.ndarray, np.ndarray]:
        """The captions' numbers grouped by image, and where each image's group starts."""
        order = np.asarray(self._owners).argsort(kind="stable").astype(np.uint32)
        return order, np.concatenate([[0], np.cumsum(self.counts, dtype=np.int64)])
