"""Translating a user's images, each alone and at its own size."""

import math
from pathlib import Path

import jax
import numpy as np

from models.pix2pix._config import Pix2PixConfig
from models.pix2pix._objective import generate
from models.pix2pix._pairs import by_stem
from models.pix2pix._pictures import as_input, as_rgb
from train import InputError, Prediction, Program, Run
from train.data import find_images, read_image, resize_image, survey_images, write_image

_SIZE_STEP = 64
"""Sides are padded to a multiple of at least this, so that similar images share a program."""


def generator_program(config: Pix2PixConfig, height: int, width: int) -> Program:
    image = jax.ShapeDtypeStruct((1, height, width, config.channels[0]), np.float32)
    return Program(f"generate {width}x{height}", generate, {"input": image})


def prediction(config: Pix2PixConfig, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
    destinations = _destinations(source, output)
    survey = survey_images(destinations, skip_bad=skip_bad)
    if not survey.sizes:
        raise InputError(f"{source} holds no readable images. Check --input.")

    def padded(side: int) -> int:
        if config.predict_size == "trained" or side == config.image_size:
            return config.image_size
        step = max(config.size_multiple, _SIZE_STEP)
        return math.ceil(side / step) * step

    def translate(run: Run, path: Path) -> None:
        pixels = read_image(path)
        height, width, _ = pixels.shape
        rows, columns = padded(height), padded(width)
        name = generator_program(config, rows, columns).name
        picture = as_input(config, pixels, height, width)
        if config.predict_size == "trained":
            small = run(name, {"input": as_input(config, pixels, rows, columns)[None]})[0]
            result = resize_image(small, height, width)
        else:
            whole = np.pad(picture, [(0, rows - height), (0, columns - width), (0, 0)], "reflect")
            result = run(name, {"input": whole[None]})[0, :height, :width]
        shown = as_rgb(config, picture, result)
        write_image(destinations[path], shown, bits=16 if pixels.dtype == np.uint16 else 8)

    def write(run: Run) -> int:
        for path in survey.sizes:
            translate(run, path)
        return len(survey.sizes)

    shapes = sorted({(padded(height), padded(width)) for height, width in survey.sizes.values()})
    programs = [generator_program(config, *shape) for shape in shapes]
    # Beside decoding, the input and the result exist at full size in several float32 forms.
    copies = 5 if config.colorize else 3
    return Prediction(programs, write, copies * survey.reader_bytes, survey.notes)


def _destinations(source: Path, output: Path) -> dict[Path, Path]:
    """Each input file, and the `STEM.png` that it becomes. Folders are mirrored."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Check --input.")
    folder, paths = (source, find_images(source)) if source.is_dir() else (source.parent, [source])
    if folder.resolve() in output.resolve().parents and source.is_dir():
        paths = [path for path in paths if output.resolve() not in path.resolve().parents]
    destinations = {
        path: output / path.relative_to(folder).with_suffix(".png")
        for path in by_stem(folder, paths).values()
    }
    inputs = {path.resolve() for path in paths}
    for destination in destinations.values():
        if destination.resolve() in inputs:
            raise InputError(f"The result would replace {destination}. Choose another --output.")
    return destinations
