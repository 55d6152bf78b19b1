"""Between pixels on disk and the network's arrays, which lie in [-1, 1]."""

import numpy as np

from models.pix2pix._colour import Picture, lab_to_rgb, rgb_to_lab
from models.pix2pix._keys import Pix2PixKeys
from train.data import ImagePair, resize_image


def prepare(config: Pix2PixKeys, pair: ImagePair, side: int) -> dict[str, Picture]:
    """A pair's input and target at `side` pixels. Each half is resized on its own."""
    if config.colorize:
        lab = rgb_to_lab(resize_image(pair.b, side, side))
        return {"input": lab[..., :1], "target": lab[..., 1:]}
    source, target = (pair.a, pair.b) if config.direction == "AtoB" else (pair.b, pair.a)
    return {
        "input": as_input(config, source, side, side),
        "target": as_input(config, target, side, side),
    }


def working_bytes(config: Pix2PixKeys, side: int) -> int:
    """The host memory that preparing or scoring one pair at `side` pixels takes."""
    copies = 10 if config.colorize else 5  # Of a float32 RGB picture.
    return copies * 12 * side**2


def jitter(config: Pix2PixKeys, pair: ImagePair, rng: np.random.Generator) -> dict[str, Picture]:
    """Enlarges the pair, and gives both halves the same random crop and flip."""
    side, enlarged = config.image_size, config.enlarged_side
    top, left = rng.integers(enlarged - side + 1, size=2)
    order = -1 if config.flip and rng.random() < 0.5 else 1
    return {
        name: picture[top : top + side, left : left + side][:, ::order].copy()
        for name, picture in prepare(config, pair, enlarged).items()
    }


def as_input(config: Pix2PixKeys, pixels: np.ndarray, height: int, width: int) -> Picture:
    picture = resize_image(pixels, height, width)
    return rgb_to_lab(picture)[..., :1].copy() if config.colorize else picture * 2 - 1


def as_rgb(config: Pix2PixKeys, source: Picture, result: Picture | None = None) -> Picture:
    """What to show for an output or target that belongs to `source`, or for `source` itself."""
    if not config.colorize:
        return ((source if result is None else result) + 1) / 2
    colour = np.zeros((*source.shape[:2], 2), np.float32) if result is None else result
    return lab_to_rgb(np.concatenate([source, colour], axis=-1))
