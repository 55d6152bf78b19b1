"""From labelled items to what the network learns from: shifted, or laid over one another."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.capsnet._keys import CapsNetKeys
from train.data import Items

Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """Each is a function of a random generator, because an overlay draws its partner."""

    config: CapsNetKeys
    items: Items
    learnt: bool = False
    """Whether they count as training examples even when `eval` is given them as other data."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Callable[[np.random.Generator], Example]:
        return functools.partial(self.example, index)

    def digest(self, index: int) -> str:
        return self.items.digest(index)

    def example(self, index: int, rng: np.random.Generator | None = None) -> Example:
        """Without `rng`, as in evaluation: not shifted, and always with the same partner."""
        config, item = self.config, self.items[index]
        classes = np.arange(config.num_classes)
        if len(item.labels) < config.num_targets:
            rng = rng or np.random.default_rng(index)
            pair = (item, self.items[self._partner(index, rng)])
            reach = config.overlay_shift
            parts = np.stack([_shift(_pad(one.values, reach), reach, rng) for one in pair])
            image = parts.sum(0).clip(0, 1)
            masks = np.stack([classes == one.labels[0] for one in pair])
        else:
            image = _shift(item.values, config.shift, rng) if rng else item.values
            # Where targets came already overlaid, all their capsules together draw the whole.
            parts = np.stack([image] * config.num_targets)
            masks = np.stack([np.isin(classes, item.labels)] * config.num_targets)
        example = {"image": image, "present": masks.any(0).astype(np.float32)}
        if config.use_decoder:
            example |= {"masks": masks.astype(np.float32), "parts": parts}
        return example

    def _partner(self, index: int, rng: np.random.Generator) -> int:
        """An item of another class."""
        labels = self.items.labels[:, 0]
        return int(rng.choice(np.flatnonzero(labels != labels[index])))


def example_bytes(config: CapsNetKeys) -> int:
    """The host memory that making one example takes, beyond reading its items."""
    copies = 6 * config.num_targets  # Of the image: converted, padded, shifted and summed.
    return copies * 4 * math.prod(config.shape) + 32 * config.num_classes


def _pad(image: np.ndarray, pixels: int) -> np.ndarray:
    height, width, channels = image.shape
    padded = np.zeros((height + 2 * pixels, width + 2 * pixels, channels), image.dtype)
    padded[pixels : pixels + height, pixels : pixels + width] = image
    return padded


def _shift(image: np.ndarray, reach: int, rng: np.random.Generator) -> np.ndarray:
    """Moves by up to `reach` pixels each way, and fills with zeros."""
    height, width, _ = image.shape
    up, left = (rng.integers(2 * reach + 1, size=2) - reach).tolist()
    moved = np.zeros_like(image)
    moved[_kept(height, -up), _kept(width, -left)] = image[_kept(height, up), _kept(width, left)]
    return moved


def _kept(length: int, offset: int) -> slice:
    """The part of an axis that stays in view when the view starts at `offset`."""
    return slice(max(0, offset), max(0, length + offset))
