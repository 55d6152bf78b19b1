"""From captioned images to arrays: token ids, and crops or cached features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.captioning._keys import CaptioningKeys
from models.captioning._split import Split
from models.captioning._words import Words
from train.data import Fingerprint, RowFile, resize_image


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
