"""From labelled items to what the network learns from: shifted, or laid over one another."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.capsnet._config import CapsNetConfig
from models.capsnet._data import Split

Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """Each is a function of a random generator, because an overlay draws its partner."""

    config: CapsNetConfig
    items: Split

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Callable[[np.random.Generator], Example]:
        return functools.partial(self.example, index)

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


def _pad(image: np.ndarray, pixels: int) -> np.ndarray:
    height, width, channels = image.shape
    padded = np.zeros((height + 2 * pixels, width + 2 * pixels, channels), image.dtype)
    padded[pixels : pixels + height, pixels : pixels + width] = image
    return padded


def _shift(image: np.ndarray, reach: int, rng: np.random.Generator) -> np.ndarray:
    """Moves by up to `reach` pixels each way, and fills with zeros."""
    row, column = rng.integers(2 * reach + 1, size=2)
    return _pad(image, reach)[row : row + image.shape[0], column : column + image.shape[1]]
