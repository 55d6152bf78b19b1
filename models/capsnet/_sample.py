"""The built-in samples, both synthetic: distorted digits, and spectrograms of gliding tones."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from models.capsnet._keys import CapsNetKeys
from train.data import Fingerprint, Items, Labelled

_TRAIN, _VALIDATION = 6000, 256


def synthetic(config: CapsNetKeys, shape: tuple[int, int, int]) -> Labelled:
    classes = config.num_classes
    draw = _digits if config.sample == "digits" else functools.partial(_tone, classes)

    def split(first: int, count: int) -> Items:
        def read(index: int) -> tuple[str, np.ndarray]:
            picture = draw(index % classes, np.random.default_rng(first + index))
            return f"synthetic {first + index}", picture[..., None].repeat(shape[2], axis=2)

        def digest(index: int) -> str:
            return str(Fingerprint(f"synthetic {config.sample} {first + index} {index % classes}"))

        return Items(read, (np.arange(count) % classes)[:, None], shape, digest)

    return Labelled(
        train=split(0, _TRAIN),
        validation=split(_TRAIN, _VALIDATION),
        test=split(0, 0),
        unsplit=None,
        fingerprint="synthetic",
        reader_bytes=0,
        notes=["No --data was given: this is a brief run on a built-in synthetic sample."],
        classes=tuple(map(str, range(classes))),
        shape=shape,
        audio=config.sample == "tones",
    )


def _digits(label: int, rng: np.random.Generator) -> np.ndarray:
    canvas, text = Image.new("L", (56, 56)), str(label)
    font = ImageFont.load_default(max(8, int(rng.uniform(40, 52) / len(text) ** 0.7)))
    ImageDraw.Draw(canvas).text((28, 28), text, 255, font, "mm", stroke_width=int(rng.integers(3)))
    turned = canvas.rotate(rng.uniform(-20, 20), Image.Resampling.BILINEAR)
    return np.asarray(turned.reduce(2))


def _tone(classes: int, label: int, rng: np.random.Generator) -> np.ndarray:
    """The class decides the pitch at which the tone starts, and the one at which it ends."""
    pitches = int(np.ceil(np.sqrt(classes)))
    start, end = 3 + 30 * np.array(divmod(label, pitches)) / (pitches - 1) + rng.normal(0, 0.5, 2)
    distance = np.arange(36)[:, None] - np.linspace(start, end, 60)
    return (0.8 * np.exp(-(distance**2) / 4) + 0.2 * rng.random((36, 60))).astype(np.float32)
