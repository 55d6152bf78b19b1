"""Translating a user's images, each alone. A result has the size of its input."""

import math
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from models._inputs import input_images
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._objective import generate
from models.pix2pix._pictures import as_input, as_rgb, working_bytes
from models.pix2pix._side_by_side import are_pairs
from train import InputError, Prediction, Program, Run
from train.data import halves, resize_image, write_image

_SIZE_STEP = 64
"""Sides are padded to a multiple of at least this, so that similar images share a program."""


def generator_program(config: Pix2PixKeys, height: int, width: int, caller_bytes: int) -> Program:
    image = jax.ShapeDtypeStruct((1, height, width, config.channels[0]), np.float32)
    return Program(_name(height, width), generate, {"input": image}, caller_bytes)


def prediction(config: Pix2PixKeys, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
    folder, survey = input_images(source, output, skip_bad=skip_bad)
    names = _result_names(folder, survey.sizes)
    paired, notes = are_pairs(config, survey.sizes), list(survey.notes)
    half = int(config.direction == "BtoA")
    if paired:
        notes.append(
            f"Each file is read as a side-by-side pair, and its {('left', 'right')[half]} half is "
            "translated. --config.predict_input=single translates the whole."
        )

    def input_of(pixels: np.ndarray) -> np.ndarray:
        return halves(pixels)[half] if paired else pixels

    def padded(side: int) -> int:
        if config.predict_size == "trained" or side == config.image_size:
            return config.image_size
        step = max(config.size_multiple, _SIZE_STEP)
        return math.ceil(side / step) * step

    def translate(run: Run, path: Path) -> None:
        pixels = input_of(survey.read(path))
        height, width, _ = pixels.shape
        rows, columns = padded(height), padded(width)
        name = _name(rows, columns)
        picture = as_input(config, pixels, height, width)
        if config.predict_size == "trained":
            small = run(name, {"input": as_input(config, pixels, rows, columns)[None]})[0]
            result = resize_image(small, height, width)
        else:
            whole = np.pad(picture, [(0, rows - height), (0, columns - width), (0, 0)], "reflect")
            result = run(name, {"input": whole[None]})[0, :height, :width]
        shown = as_rgb(config, picture, result)
        write_image(output / names[path], shown, bits=16 if pixels.dtype == np.uint16 else 8)

    def write(run: Run) -> int:
        for path in survey.sizes:
            translate(run, path)
        return len(survey.sizes)

    # The inputs' sizes, from arrays that hold no pixels.
    sizes = (input_of(np.empty((*size, 0))).shape for size in set(survey.sizes.values()))
    shapes = sorted({(padded(height), padded(width)) for height, width, _ in sizes})
    resizing = working_bytes(config, config.image_size) if config.predict_size == "trained" else 0
    programs = [generator_program(config, *shape, resizing) for shape in shapes]
    # Beside decoding, the input and the result exist at full size in several float32 forms.
    copies = 5 if config.colorize else 3
    return Prediction(programs, write, copies * survey.reader_bytes, notes, list(names.values()))


def _result_names(folder: Path, paths: Iterable[Path]) -> dict[Path, str]:
    names = {path: path.relative_to(folder).with_suffix(".png").as_posix() for path in paths}
    owners: dict[str, Path] = {}
    for path, name in names.items():
        if (other := owners.setdefault(name.lower(), path)) != path:
            raise InputError(f"{other} and {path} share a name. Rename or remove one of them.")
    return names


def _name(height: int, width: int) -> str:
    return f"generate {width}x{height}"
