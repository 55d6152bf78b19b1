"""The mean absolute error of the generator, and the gallery of its outputs."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from models.pix2pix._colour import Picture
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._pictures import as_unit, crop, in_order, prepare, trained_size, working_bytes
from models.pix2pix._prediction import generator_program
from train import Data, Evaluation, Program, Run
from train.data import ImagePair, resize_image, write_image

GALLERY_ROWS = 8
_SHOWN_CHANNELS = 16

Generate = Callable[[Picture], Picture]


def evaluation_program(config: Pix2PixKeys) -> Program:
    square, scored = (config.image_size,) * 2, (config.scored_side,) * 2
    return generator_program(
        config, square, working_bytes(config, square) + working_bytes(config, scored)
    )


def evaluate(config: Pix2PixKeys, data: Data, run: Run, folder: Path) -> Evaluation:
    """Mean absolute error on the [-1, 1] scale. Without a split, of a few training pairs."""
    name, held_out = evaluation_program(config).name, len(data.validation) > 0
    split: Any = data.validation if held_out else data.train
    # The keys of an imported generator were never bound to data, so the reader has made its own.
    pairs = dataclasses.replace(split, formats=in_order(config, config.formats))
    count = len(pairs) if held_out else min(len(pairs), GALLERY_ROWS)
    score = _resized_error if config.preprocess == "resize_and_crop" else _tiled_error

    def generate(picture: Picture) -> Picture:
        return run(name, {"input": picture[None]})[0]

    def scored(index: int) -> float:
        pair = pairs[index]
        if index < GALLERY_ROWS:
            pictures = _gallery_pictures(config, pair, generate, folder / str(index))
            rows.append({"name": pair.name, **dict(pictures)})
        return score(config, pair, generate)

    rows: list[dict[str, str | Path]] = []
    error = sum(map(scored, range(count))) / count
    return Evaluation({"val_l1" if held_out else "train_l1": error}, rows)


def _resized_error(config: Pix2PixKeys, pair: ImagePair, generate: Generate) -> float:
    size = config.scored_side, config.scored_side
    output = generate(prepare(config, pair, (config.image_size, config.image_size))["input"])
    return float(np.abs(resize_image(output, *size) - prepare(config, pair, size)["target"]).mean())


def _tiled_error(config: Pix2PixKeys, pair: ImagePair, generate: Generate) -> float:
    """Crops cover the picture. Where the last ones overlap the others, a pixel counts once."""
    side, size = config.image_size, trained_size(config, pair.a.shape[:2])

    def tiles(length: int) -> Iterator[tuple[int, slice]]:
        for start in range(0, length, side):
            edge = min(start, max(length - side, 0))
            yield edge, slice(start - edge, length - edge)

    total = 0.0
    for (top, rows), (left, columns) in itertools.product(*map(tiles, size)):
        example = crop(config, pair, size, (top, left))
        total += float(np.abs(generate(example["input"]) - example["target"])[rows, columns].sum())
    return total / (math.prod(size) * config.channels[1])


def _gallery_pictures(
    config: Pix2PixKeys, pair: ImagePair, generate: Generate, stem: Path
) -> Iterator[tuple[str, Path]]:
    """Writes the crop at the pair's centre, and gives each file with its column's title."""
    size = trained_size(config, pair.a.shape[:2])
    top, left = (max(length - config.image_size, 0) // 2 for length in size)
    example = crop(config, pair, size, (top, left))
    columns = {"input": None, "output": generate(example["input"]), "target": example["target"]}
    for title, result in columns.items():
        picture, heading = as_unit(config, example["input"], result), title
        if (channels := picture.shape[2]) not in (1, 3):
            shown = min(channels, _SHOWN_CHANNELS)
            heading = f"{title}, channels 1 to {shown}" + f" of {channels}" * (shown < channels)
            picture = _contact_sheet(picture[..., :shown])
        write_image(path := stem.with_name(f"{stem.name}_{title}.png"), picture)
        yield heading, path


def _contact_sheet(stack: Picture) -> Picture:
    """The channels in grey, row by row, with white between them."""
    side, _, channels = stack.shape
    across, gap = math.ceil(math.sqrt(channels)), max(1, side // 32)
    down, step = math.ceil(channels / across), side + gap
    sheet = np.ones((down * step + gap, across * step - gap, 1), np.float32)
    for channel in range(channels):
        top, left = (step * n for n in divmod(channel, across))
        sheet[top : top + side, left : left + side, 0] = stack[..., channel]
    return sheet
