"""pix2pix as the engine sees it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from models._sample_keys import ignored_keys
from models.pix2pix._evaluation import GALLERY_ROWS, evaluate, evaluation_program
from models.pix2pix._import import loaders
from models.pix2pix._keys import Pix2PixKeys
from models.pix2pix._network import Pix2Pix
from models.pix2pix._objective import generator_terms, training_stage
from models.pix2pix._pictures import in_order, jitter, trained_size, working_bytes
from models.pix2pix._prediction import prediction, predictor
from models.pix2pix._sample import SyntheticFacades
from models.pix2pix._sizes import check_networks
from train import Context, Data, Evaluation, Prediction, Predictor, Program, Run, Stage, Task, Term
from train.data import PixelFormat, open_image_pairs


@dataclass(frozen=True)
class Pix2PixTask(Task):
    config: Pix2PixKeys

    def model(self, rngs: nnx.Rngs) -> nnx.Module:
        if self.config.overrides("network"):
            check_networks(self.config)
        return self.config.network(rngs)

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
        return _sample(self.config) if source is None else _pairs(self.config, source, skip_bad)

    def given_data(self, splits: Mapping[str, Any]) -> Data:
        return _pairs(self.config, splits, skip_bad=False)

    def metric_names(self) -> list[str]:
        return ["val_l1", "train_l1"]

    def evaluation_programs(self) -> list[Program]:
        return [evaluation_program(self.config)]

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        return evaluate(self.config, data, run, folder)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        return prediction(self.config, source, output, skip_bad=skip_bad)

    def predictor(self, inputs: Sequence[Any]) -> Predictor:
        return predictor(self.config, inputs)


def _sample(config: Pix2PixKeys) -> Data:
    sides = in_order(config, config.formats)
    facades = SyntheticFacades(range(400), sides)
    ranges = [f"{pixels.side}_range" for pixels in config.formats if pixels.range != "depth"]
    formats = (dataclasses.replace(f, type=f.type or "uint8") for f in config.formats)
    return Data(
        train=facades,
        validation=SyntheticFacades(range(400, 400 + GALLERY_ROWS), sides),
        steps=min(config.sample_steps, _scheduled_steps(config, len(facades))),
        augment=functools.partial(jitter, config),
        reader_bytes=working_bytes(config, (config.enlarged_side, config.enlarged_side)),
        notes=["No --data was given: this is a brief run on a built-in synthetic sample."],
        config_values={"pair_aspects": (), **_format_keys(*formats)},
        fingerprint="synthetic",
        unfit_to_train=ignored_keys(config, ("a_folder", "b_folder", "validation_pairs", *ranges)),
    )


def _pairs(config: Pix2PixKeys, source: str | Mapping[str, Any], skip_bad: bool) -> Data:
    found = open_image_pairs(
        source,
        config,
        paired=not config.colorize,
        formats=in_order(config, config.stated_formats),
        same_size=config.preprocess == "crop",
        skip_bad=skip_bad,
    )
    config = dataclasses.replace(config, **(values := _format_keys(*found.train.formats)))
    sizes = [(config.enlarged_side, config.enlarged_side)]
    if config.preprocess == "scale_width_and_crop":
        splits = found.train, found.validation, found.test
        sizes += [trained_size(config, size) for split in splits for size in split.sizes]
    return Data(
        train=found.train,
        validation=found.validation,
        test=found.test,
        unsplit=found.unsplit,
        steps=_scheduled_steps(config, len(found.train)),
        augment=functools.partial(jitter, config),
        reader_bytes=found.reader_bytes + max(working_bytes(config, size) for size in sizes),
        notes=found.notes,
        config_values={"pair_aspects": (found.unsplit or found.train).aspects, **values},
        fingerprint=found.fingerprint,
    )


def _format_keys(*formats: PixelFormat) -> dict[str, Any]:
    names = ("channels", "type", "range")
    return {f"{pixels.side}_{name}": getattr(pixels, name) for pixels in formats for name in names}


def _scheduled_steps(config: Pix2PixKeys, pairs: int) -> int:
    """After so many steps the learning rate is 0."""
    return math.ceil((config.constant_epochs + config.decay_epochs) * pairs / config.batch_size)


@dataclass(frozen=True, kw_only=True)
class Pix2PixConfig(Pix2PixKeys):
    """The keys of pix2pix. Subclass it and override `network` or `loss_terms` to change it."""

    def task(self) -> Pix2PixTask:
        return Pix2PixTask(self)

    def network(self, rngs: nnx.Rngs) -> Pix2Pix:
        """Builds the model.

        Args:
            rngs: For the first weights.

        Returns:
            A module whose `generator(images)` gives images of the same size, both from -1 to 1 and
            with the channels of `self.channels`. A generator with a parameter `keys` is given one
            random key for each image. `discriminator(inputs, outputs)` gives logits of any shape.
        """
        return Pix2Pix(self, rngs)

    def loss_terms(self, model: Any, batch: Mapping[str, Any], context: Context) -> dict[str, Term]:
        """The generator's loss.

        Args:
            model: What `network` built.
            batch: The images `input` and `target`, from -1 to 1.
            context: Its `shared` is the generator's output for the batch.

        Returns:
            The terms by the names that they are logged under.
        """
        return generator_terms(self, model, batch, context)
