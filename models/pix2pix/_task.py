"""pix2pix as the engine sees it."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from models._sample_keys import ignored_keys
from models.pix2pix._import import loaders
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._network import Pix2Pix
from models.pix2pix._objective import training_stage
from models.pix2pix._pictures import as_rgb, jitter, prepare, working_bytes
from models.pix2pix._prediction import generator_program, prediction
from models.pix2pix._sample import SyntheticFacades
from train import Data, Evaluation, Prediction, Program, Run, Stage, Task
from train.data import ImagePair, open_image_pairs, resize_image, write_image

_GALLERY_ROWS = 8


@dataclass(frozen=True)
class Pix2PixTask(Task):
    config: Pix2PixKeys

    def model(self, rngs: nnx.Rngs) -> Pix2Pix:
        return Pix2Pix(self.config, rngs)

    def batch_shapes(self) -> list[dict[str, Any]]:
        size = (self.config.batch_size, self.config.image_size, self.config.image_size)
        source, target = (
            jax.ShapeDtypeStruct((*size, n), np.float32) for n in self.config.channels
        )
        return [{"input": source, "target": target}]

    def stages(self) -> list[Stage]:
        return [training_stage(self.config)]

    def imported_variables(
        self, shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], np.ndarray]
    ) -> dict[str, Callable[[], np.ndarray]]:
        return loaders(self.config, shapes, read)

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        config = self.config
        augment = functools.partial(jitter, config)
        jitter_bytes = working_bytes(config, config.enlarged_side)
        if source is None:
            facades = SyntheticFacades(range(400))
            return Data(
                train=facades,
                validation=SyntheticFacades(range(400, 400 + _GALLERY_ROWS)),
                steps=min(config.sample_steps, _scheduled_steps(config, len(facades))),
                augment=augment,
                reader_bytes=jitter_bytes,
                notes=["No --data was given: this is a brief run on a built-in synthetic sample."],
                config_values={"pair_aspects": ()},
                fingerprint="synthetic",
                unfit_to_train=ignored_keys(config, ("a_folder", "b_folder", "validation_pairs")),
            )
        found = open_image_pairs(source, config, paired=not config.colorize, skip_bad=skip_bad)
        return Data(
            train=found.train,
            validation=found.validation,
            test=found.test,
            unsplit=found.unsplit,
            steps=_scheduled_steps(config, len(found.train)),
            augment=augment,
            reader_bytes=found.reader_bytes + jitter_bytes,
            notes=found.notes,
            config_values={"pair_aspects": (found.unsplit or found.train).aspects},
            fingerprint=found.fingerprint,
        )

    def evaluation_programs(self) -> list[Program]:
        config, side = self.config, self.config.image_size
        scoring = working_bytes(config, side) + working_bytes(config, config.scored_side)
        return [generator_program(config, side, side, scoring)]

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        """Mean absolute error on the [-1, 1] scale. Without a split, of a few training pairs."""
        config, (program,) = self.config, self.evaluation_programs()
        held_out = len(data.validation) > 0
        pairs = data.validation if held_out else data.train
        count = len(pairs) if held_out else min(len(pairs), _GALLERY_ROWS)
        total, rows = 0.0, []
        for index in range(count):
            pair = pairs[index]
            example = prepare(config, pair, config.image_size)
            output = run(program.name, {"input": example["input"][None]})[0]
            total += _error(config, pair, output)
            if index < _GALLERY_ROWS:
                row: dict[str, str | Path] = {"name": pair.name}
                columns = {"input": None, "output": output, "target": example["target"]}
                for title, picture in columns.items():
                    row[title] = path = folder / f"{index}_{title}.png"
                    write_image(path, as_rgb(config, example["input"], picture))
                rows.append(row)
        return Evaluation({"val_l1" if held_out else "train_l1": total / count}, rows)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        return prediction(self.config, source, output, skip_bad=skip_bad)


def _scheduled_steps(config: Pix2PixKeys, pairs: int) -> int:
    """After so many steps the learning rate is 0."""
    return math.ceil((config.constant_epochs + config.decay_epochs) * pairs / config.batch_size)


def _error(config: Pix2PixKeys, pair: ImagePair, output: np.ndarray) -> float:
    side = config.scored_side
    target = prepare(config, pair, side)["target"]
    return float(np.abs(resize_image(output, side, side) - target).mean())


@dataclass(frozen=True, kw_only=True)
class Pix2PixConfig(Pix2PixKeys):
    def task(self) -> Pix2PixTask:
        return Pix2PixTask(self)
