"""From captioned images to arrays: word ids, and crops or cached features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from models.captioning._keys import CaptioningKeys
from train.data import Captions, Fingerprint, RowFile, resize_image

UNKNOWN = "UNK"


class Split(Protocol):
    """What `CaptionedImages` and the built-in sample have in common."""

    def __len__(self) -> int: ...
    def name(self, index: int) -> str: ...
    def image_id(self, index: int) -> int | str: ...
    def image(self, index: int) -> np.ndarray: ...
    def captions(self, index: int) -> list[list[str]]: ...
    def image_digest(self, index: int) -> str: ...


class Words:
    """Ids count from 1."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._ids = {word: index for index, word in enumerate(words, start=1)}
        self.unknown = self._ids.get(UNKNOWN)

    @staticmethod
    def of(found: Captions, threshold: int) -> "Words":
        """The source's own, or those seen more than `threshold` times, and UNK for any others."""
        kept = [word for word, count in found.word_counts.items() if count > threshold]
        has_others = not kept or len(kept) < len(found.word_counts)
        return Words(found.words or [*kept, *[UNKNOWN] * has_others])

    def encode(self, captions: Sequence[Sequence[str]], shape: tuple[int, int]) -> np.ndarray:
        """Cut or padded to `shape`. Where there is no UNK, an unknown word is left out."""
        ids = np.zeros(shape, np.int32)
        for row, caption in zip(ids, captions, strict=False):
            known = [i for word in caption if (i := self._ids.get(word, self.unknown))][: shape[1]]
            row[: len(known)] = known
        return ids

    def decode(self, ids: Sequence[int]) -> list[str]:
        return [self.words[index - 1] for index in ids]


def crop(
    config: CaptioningKeys, pixels: np.ndarray, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Resized whatever its aspect ratio, and cropped at random or, without `rng`, centrally."""
    whole, side = config.load_size, config.image_size
    if pixels.shape[:2] != (whole, whole) or pixels.dtype != np.uint8:
        pixels = np.rint(255 * resize_image(pixels, whole, whole)).astype(np.uint8)
    row, column = rng.integers(whole - side + 1, size=2) if rng else [(whole - side) // 2] * 2
    # A copy, because the view would keep the whole image alive until its batch is full.
    return pixels[row : row + side, column : column + side].copy()


def crop_bytes(config: CaptioningKeys) -> int:
    """The host memory that `crop` takes: four float32 copies of the resized image."""
    return 4 * 12 * config.load_size**2


@dataclass(frozen=True)
class Examples:
    """Each is a function of a random generator, which chooses its captions and its crop."""

    config: CaptioningKeys
    split: Split
    words: Words
    features: RowFile | None = None

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Callable[[np.random.Generator], dict[str, np.ndarray]]:
        return lambda rng: self._example(index, rng)

    def digest(self, index: int) -> str:
        captions = map(" ".join, self.split.captions(index))
        return str(Fingerprint(self.split.image_digest(index), *captions))

    def _example(self, index: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        config, captions = self.config, self.split.captions(index)
        wanted = config.captions_per_image
        if len(captions) < wanted:
            places = rng.integers(len(captions), size=wanted)
        else:
            places = rng.integers(len(captions) - wanted + 1) + np.arange(wanted)
        ids = self.words.encode([captions[i] for i in places], (wanted, config.caption_words))
        if self.features is not None:
            return {"captions": ids, "features": self.features[index]}
        image = crop(config, self.split.image(index), rng if config.augment else None)
        return {"captions": ids, "image": image}
