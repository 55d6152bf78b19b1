"""The built-in sample: synthetic pictures of one coloured shape, with captions made by rule."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from train.data import Fingerprint

_COLOURS = ("red", "green", "blue", "yellow")
_GROUNDS = ("black", "white")
_CORNERS = {"triangle": 3, "square": 4, "circle": 48}
_SENTENCES = (
    "a {colour} {shape} on a {ground} ground",
    "a {colour} {shape} on {ground}",
    "one {colour} {shape} on a {ground} ground",
    "a {ground} picture of a {colour} {shape}",
    "the {shape} is {colour}",
)
WORDS = sorted(
    {*_COLOURS, *_GROUNDS, *_CORNERS, *(w for s in _SENTENCES for w in s.split() if "{" not in w)}
)


@dataclass(frozen=True)
class SyntheticShapes:
    seeds: range

    def __len__(self) -> int:
        return len(self.seeds)

    def name(self, index: int) -> str:
        return f"synthetic {self.seeds[index]}"

    def image_id(self, index: int) -> int:
        return self.seeds[index]

    def image(self, index: int) -> np.ndarray:
        facts, rng = self._facts(index), np.random.default_rng(self.seeds[index])
        picture = Image.new("RGB", (256, 256), facts["ground"])
        circle = (*rng.uniform(100, 156, 2), rng.uniform(60, 90))
        corners, turn = _CORNERS[facts["shape"]], rng.uniform(-15, 15)
        ImageDraw.Draw(picture).regular_polygon(circle, corners, turn, facts["colour"])
        return np.asarray(picture)

    def captions(self, index: int) -> list[list[str]]:
        return [sentence.format(**self._facts(index)).split() for sentence in _SENTENCES]

    def image_digest(self, index: int) -> str:
        return str(Fingerprint("synthetic shape", str(self.seeds[index])))

    def _facts(self, index: int) -> dict[str, str]:
        seed = self.seeds[index]
        shape = list(_CORNERS)[seed % 3]
        return {"colour": _COLOURS[seed % 4], "shape": shape, "ground": _GROUNDS[seed // 12 % 2]}
