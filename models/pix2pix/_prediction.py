"""Translating a user's images, each alone. A result has the size of its input."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from models._inputs import input_files, no_images
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._objective import generate
from models.pix2pix._pictures import Size, as_input, as_unit, trained_size, window, working_bytes
from models.pix2pix._side_by_side import input_half
from models.pix2pix._sizes import padded_sizes
from train import InputError, Prediction, Predictor, Program, Run
from train.data import find_rasters, resize_image, row_bands, survey_rasters, write_raster

_BAND_BYTES = 2**22
"""What converting one band of rows takes."""
_RESIZING_BYTES_PER_PIXEL = 20
"""The copies of one channel."""


def generator_program(config: Pix2PixKeys, size: Size, caller_bytes: int) -> Program:
    image = jax.ShapeDtypeStruct((1, *size, config.channels[0]), np.float32)
    return Program(_name(size), generate, {"input": image}, caller_bytes)


def prediction(config: Pix2PixKeys, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
    folder, paths, notes = input_files(source, output, find_rasters)
    job = _Translation(config, paths, skip_bad=skip_bad)
    if not job.order:
        raise no_images(source, notes)
    names, owners = list[str](), dict[str, Path]()
    for index, image in enumerate(job.images):
        path = Path(image.name)
        names.append(path.relative_to(folder).with_suffix(job.suffix(index)).as_posix())
        if (other := owners.setdefault(names[-1].lower(), path)) != path:
            raise InputError(f"{other} and {path} share a name. Rename or remove one of them.")

    def write(run: Run) -> int:
        for index in job.order:
            write_raster(output / names[index], job.translate(run, index))
        return len(names)

    return Prediction(job.programs(), write, 0, [*notes, *job.notes], names)


def predictor(config: Pix2PixKeys, inputs: Sequence[Any]) -> Predictor:
    job = _Translation(config, inputs, skip_bad=None)

    def results(run: Run) -> list[np.ndarray]:
        found = {index: job.translate(run, index) for index in job.order}
        return [x[..., 0] if x.shape[2] == 1 else x for _, x in sorted(found.items())]

    return Predictor(job.programs(), results, sum(map(job.result_bytes, job.order)), job.notes)


class _Translation:
    """A picture exists as floats only where the network takes or gives it."""

    def __init__(
        self, config: Pix2PixKeys, inputs: Sequence[Any], *, skip_bad: bool | None
    ) -> None:
        self._config = config
        source, self._target = config.formats
        self._survey = survey = survey_rasters(
            inputs, source, lambda sizes: input_half(config, sizes), skip_bad=skip_bad
        )
        self.images, self.notes = survey.images, list(survey.notes)
        if survey.half is not None:
            self.notes.append(
                "Each file is read as a side-by-side pair, and its "
                f"{('left', 'right')[survey.half]} half is translated. "
                "--config.predict_input=single translates the whole."
            )
        self._sizes = [(image.used.height, image.used.width) for image in self.images]
        native = config.predict_size == "native"
        self._seen = [size if native else trained_size(config, size) for size in self._sizes]
        padded = padded_sizes(config, set(self._seen))
        self._padded = [padded[size] for size in self._seen]
        # Each program is used in one stretch, so that none has to be kept for later.
        self.order = sorted(
            range(len(self.images)), key=lambda n: (-math.prod(self._padded[n]), self._padded[n])
        )

    def programs(self) -> list[Program]:
        most: dict[Size, int] = {}
        for index in self.order:
            size = self._padded[index]
            most[size] = max(most.get(size, 0), self._host_bytes(index))
        return [generator_program(self._config, size, held) for size, held in most.items()]

    def suffix(self, index: int) -> str:
        """PNG wherever that holds the result, unless the input is itself an array or a stack."""
        own = Path(self.images[index].name).suffix.lower()
        if own == ".npy":
            return own
        in_png = (1, 3) if own in (".tif", ".tiff") else (1, 3, 4)
        fits = self._target.channels in in_png and self._type(index) in (np.uint8, np.uint16)
        return ".png" if fits else ".tif"

    def result_bytes(self, index: int) -> int:
        values = math.prod(self._sizes[index]) * (self._target.channels or 0)
        return values * self._type(index).itemsize

    def translate(self, run: Run, index: int) -> np.ndarray:
        config, size, seen = self._config, self._sizes[index], self._seen[index]
        pixels, dtype = self._survey.read(self.images[index]), self._type(index)
        output = run(_name(self._padded[index]), {"input": self._batch(pixels, index)})
        output = output[0, : seen[0], : seen[1]]
        if seen != size:
            output = resize_image(output, *size)
        result = np.empty((*size, self._target.channels or 0), dtype)
        for rows in row_bands(*result.shape):
            picture = as_unit(config, as_input(config, pixels[rows]), output[rows])
            result[rows] = self._target.from_unit(picture, dtype)
        return result

    def _batch(self, pixels: np.ndarray, index: int) -> np.ndarray:
        config, (height, width) = self._config, self._padded[index]
        if (seen := self._seen[index]) != self._sizes[index]:
            return window(as_input(config, pixels, seen), (0, 0), (height, width))[None]
        batch = np.empty((1, height, width, config.channels[0]), np.float32)
        for rows in row_bands(height, width, pixels.shape[2]):
            band = window(pixels, (rows.start, 0), (rows.stop - rows.start, width))
            batch[0, rows] = as_input(config, band)
        return batch

    def _type(self, index: int) -> np.dtype:
        return self._target.stored_type(self.images[index].used.dtype)

    def _host_bytes(self, index: int) -> int:
        """What is held beside the batch and the program's own memory."""
        config, whole, seen = self._config, self.images[index].whole, self._seen[index]
        copies = 1 if whole.channels == config.formats[0].channels else 2
        held = copies * whole.size_bytes + self.result_bytes(index) + _BAND_BYTES
        if seen != self._sizes[index]:
            per_pixel = _RESIZING_BYTES_PER_PIXEL + 4 * config.channels[1]
            held += per_pixel * math.prod(self._sizes[index]) + working_bytes(config, seen)
        # Decoding and encoding come before and after the program, and can use the room of its
        # argument and its result. An encoder holds up to three more copies.
        idle = 4 * sum(config.channels) * math.prod(self._padded[index])
        return max(held, whole.reader_bytes - idle, 4 * self.result_bytes(index) - idle)


def _name(size: Size) -> str:
    return f"generate {size[1]}x{size[0]}"
