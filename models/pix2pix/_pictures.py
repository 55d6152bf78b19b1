"""Between pixels on disk and the network's arrays, which lie in [-1, 1]."""

from typing import TypeVar

import numpy as np

from models.pix2pix._colour import Picture, lab_to_rgb, rgb_to_lab
from models.pix2pix._keys import Pix2PixKeys
from train.data import ImagePair

Size = tuple[int, int]
"""A height and a width."""
Example = dict[str, Picture]
T = TypeVar("T")


def in_order(config: Pix2PixKeys, sides: tuple[T, T]) -> tuple[T, T]:
    """From A and B to the input and the target, or back."""
    return sides[::-1] if config.direction == "BtoA" and not config.colorize else sides


def trained_size(config: Pix2PixKeys, size: Size) -> Size:
    """What a picture of `size` is resized to, so that it has the scale of the training crops."""
    side, (height, width) = config.image_size, size
    if config.preprocess == "scale_width_and_crop":
        return max(config.enlarged_side * height // width, side), config.enlarged_side
    return size if config.preprocess == "crop" else (side, side)


def working_bytes(config: Pix2PixKeys, size: Size) -> int:
    """The host memory that preparing or scoring one pair of `size` takes."""
    copies = 10 if config.colorize else 5  # Of a float32 picture.
    return copies * 4 * max(3, *config.channels) * size[0] * size[1]


def prepare(config: Pix2PixKeys, pair: ImagePair, size: Size) -> Example:
    """A pair's input and target at `size`. Each half is resized on its own."""
    source, target = config.formats
    if config.colorize:
        lab = rgb_to_lab(source.to_unit(pair.b, size))
        return {"input": lab[..., :1], "target": lab[..., 1:]}
    first, second = in_order(config, (pair.a, pair.b))
    return {"input": as_input(config, first, size), "target": target.to_unit(second, size) * 2 - 1}


def crop(config: Pix2PixKeys, pair: ImagePair, size: Size, corner: Size) -> Example:
    """The square of `image_size` at a top left `corner` of the pair, once that has `size`."""
    square = config.image_size, config.image_size
    if size == pair.a.shape[:2] == pair.b.shape[:2]:  # A large pair is then never held as floats.
        a, b = (window(side, corner, square) for side in (pair.a, pair.b))
        return prepare(config, ImagePair(pair.name, a, b), square)
    return {name: window(x, corner, square) for name, x in prepare(config, pair, size).items()}


def jitter(config: Pix2PixKeys, pair: ImagePair, rng: np.random.Generator) -> Example:
    """Gives both halves the same random crop and flip."""
    if config.preprocess == "resize_and_crop":
        size = config.enlarged_side, config.enlarged_side
    else:
        size = trained_size(config, pair.a.shape[:2])
    top, left = (int(rng.integers(max(side - config.image_size, 0) + 1)) for side in size)
    order = -1 if config.flip and rng.random() < 0.5 else 1
    return {name: x[:, ::order].copy() for name, x in crop(config, pair, size, (top, left)).items()}


def window(picture: np.ndarray, corner: Size, size: Size) -> np.ndarray:
    """A copy of a part of the picture, which goes on by reflection below it and to its right."""
    rows, columns = (
        np.pad(np.arange(whole), (0, max(start + length - whole, 0)), "reflect")[start:][:length]
        for whole, start, length in zip(picture.shape[:2], corner, size, strict=True)
    )
    return picture[np.ix_(rows, columns)]


def as_input(config: Pix2PixKeys, pixels: np.ndarray, size: Size | None = None) -> Picture:
    picture = config.formats[0].to_unit(pixels, size)
    return rgb_to_lab(picture)[..., :1].copy() if config.colorize else picture * 2 - 1


def as_unit(config: Pix2PixKeys, source: Picture, result: Picture | None = None) -> Picture:
    """The picture, from 0 to 1, of an output or target that belongs to `source`, or of `source`."""
    if not config.colorize:
        return ((source if result is None else result) + 1) / 2
    colour = np.zeros((*source.shape[:2], 2), np.float32) if result is None else result
    return lab_to_rgb(np.concatenate([source, colour], axis=-1))
