"""The built-in sample: synthetic house fronts, each with its label map, drawn by code."""

import itertools
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from train.data import Fingerprint, ImagePair, PixelFormat

_SIDE = 256
_LABELS = {
    "sky": (0, 0, 170),
    "wall": (0, 60, 255),
    "window": (0, 200, 255),
    "sill": (255, 255, 0),
    "door": (255, 80, 0),
}


@dataclass(frozen=True)
class SyntheticFacades:
    """A is the label map, and B the house."""

    seeds: range
    formats: tuple[PixelFormat, PixelFormat] = (PixelFormat(), PixelFormat())
    """Of A and of B. Red, green and blue are repeated to make up any number of channels."""

    def __len__(self) -> int:
        return len(self.seeds)

    def digest(self, index: int) -> str:
        return str(Fingerprint("synthetic facade", str(self.seeds[index])))

    def __getitem__(self, index: int) -> ImagePair:
        rng = np.random.default_rng(self.seeds[index])
        labels = Image.new("RGB", (_SIDE, _SIDE), _LABELS["sky"])
        house = Image.new("RGB", (_SIDE, _SIDE), (150, 195, 235))

        def draw(part: str, box: tuple[float, ...], colour: tuple[int, ...], rim: int = 0) -> None:
            ImageDraw.Draw(labels).rectangle(box, _LABELS[part])
            ImageDraw.Draw(house).rectangle(box, colour, outline=(240, 235, 225), width=rim)

        roof, floors, bays = rng.uniform(10, 50), int(rng.integers(2, 5)), int(rng.integers(3, 6))
        wall = tuple(int(c) for c in rng.uniform((170, 130, 100), (225, 180, 140)))
        draw("wall", (0, roof, _SIDE, _SIDE), wall)
        width, height = _SIDE / bays, (_SIDE - roof) / floors
        margin, door = rng.uniform(0.2, 0.32) * width, (floors - 1, int(rng.integers(bays)))
        for floor, bay in itertools.product(range(floors), range(bays)):
            left, right = bay * width + margin, (bay + 1) * width - margin
            top, bottom = roof + (floor + 0.2) * height, roof + (floor + 0.75) * height
            if (floor, bay) == door:
                draw("door", (left, top, right, _SIDE), (95, 55, 35), rim=2)
            else:
                draw("window", (left, top, right, bottom), (35, 50, 70), rim=2)
                draw("sill", (left - 3, bottom, right + 3, bottom + 4), (120, 115, 110))
        grain = rng.normal(0, 4, (_SIDE, _SIDE, 1))
        photo = (np.asarray(house) + grain).clip(0, 255).astype(np.uint8)
        sides = zip((np.asarray(labels), photo), self.formats, strict=True)
        a, b = (rgb.take(range(pixels.channels or 3), 2, mode="wrap") for rgb, pixels in sides)
        return ImagePair(f"synthetic {self.seeds[index]}", a, b)
