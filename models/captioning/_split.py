"""A split of captioned images, from a file, from the built-in sample or from Python."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from models._batching import spread
from models._given import GivenPairs, given_image, given_text
from models.captioning._tokenize import tokenize
from train import InputError
from train.data import Fingerprint, image_reader_bytes

_SAMPLE_IMAGES, _SAMPLE_CAPTIONS = 500, 5


class Split(Protocol):
    """A caption is the list of what its spaces separate."""

    def __len__(self) -> int: ...
    def name(self, index: int) -> str: ...
    def image_id(self, index: int) -> int | str: ...
    def image(self, index: int) -> np.ndarray: ...
    def captions(self, index: int) -> list[list[str]]: ...
    def image_digest(self, index: int) -> str: ...


def all_captions(split: Split) -> Iterator[list[str]]:
    return (caption for index in range(len(split)) for caption in split.captions(index))


def sample_captions(split: Split) -> list[str]:
    """Enough of them to tell their script by."""
    indices = spread(len(split), _SAMPLE_IMAGES)
    return [" ".join(own) for index in indices for own in split.captions(index)[:_SAMPLE_CAPTIONS]]


class GivenSplit:
    """Pairs of an image and its caption or captions. Each is checked here, and read again later."""

    def __init__(self, given: Any, split: str) -> None:
        self._pairs = GivenPairs(given, split, "(image, captions)")
        self._captions: list[list[str]] = []
        self._digests: list[str] = []
        self.reader_bytes = 0
        for index in range(len(self._pairs)):
            (image, texts), name = self._pairs[index], self.name(index)
            texts = texts if isinstance(texts, list | tuple | np.ndarray) else [texts]
            captions = [" ".join(tokenize(given_text(text, name))) for text in texts]
            if not captions or not all(captions):
                raise InputError(f"{name} has a caption without words. Write one, or leave it out.")
            pixels = given_image(image, name)
            self._captions.append(captions)
            self._digests.append(str(Fingerprint(pixels)))
            self.reader_bytes = max(self.reader_bytes, image_reader_bytes([pixels.shape[:2]]))

    def __len__(self) -> int:
        return len(self._captions)

    def name(self, index: int) -> str:
        return self._pairs.name(index)

    def image_id(self, index: int) -> int:
        return index

    def image(self, index: int) -> np.ndarray:
        return given_image(self._pairs[index][0], self.name(index))

    def captions(self, index: int) -> list[list[str]]:
        return [caption.split() for caption in self._captions[index]]

    def image_digest(self, index: int) -> str:
        return self._digests[index]
