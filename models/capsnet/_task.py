"""CapsNet as the engine sees it."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from flax import nnx

from models.capsnet._confusion import BYTES_PER_LABEL
from models.capsnet._evaluation import (
    evaluate,
    evaluation_programs,
)
from models.capsnet._examples import Examples, example_bytes
from models.capsnet._keys import CapsNetKeys
from models.capsnet._network import CapsNet, labelled_axes
from models.capsnet._objective import batch_shapes, loss_terms, training_stage
from models.capsnet._prediction import Classifying
from models.capsnet._sample import synthetic
from models.capsnet._spectrogram import log_mel, working_bytes
from train import (
    Context,
    Data,
    Evaluation,
    InputError,
    Prediction,
    Predictor,
    Program,
    Run,
    Stage,
    Task,
    Term,
)
from train.data import Labelled, Spectrogram, Wanted, open_labelled, open_unlabelled

_BANDS_AND_FRAMES = (36, 60)

Source = str | Mapping[str, Any] | None


@dataclass(frozen=True)
class CapsNetTask(Task):
    config: "CapsNetConfig"
    classes: tuple[str, ...] | None = None
    audio: bool | None = None
    inherited: tuple[str, ...] = ()
    """The classes of the weights that a new run starts from."""

    def with_vocabulary(self, vocabulary: Any) -> Task:
        classes = tuple(vocabulary.get("classes", ())) or None
        return dataclasses.replace(self, classes=classes, audio=vocabulary.get("audio"))

    def starting_from(self, vocabulary: Any) -> Task:
        classes = tuple(vocabulary.get("classes", ()))
        return dataclasses.replace(self, inherited=classes, audio=vocabulary.get("audio"))

    def model(self, rngs: nnx.Rngs) -> CapsNet:
        return self.config.network(rngs)

    def labelled_axes(self) -> dict[str, dict[int, Sequence[Hashable]]]:
        if self.classes is None:
            return {}
        model = nnx.eval_shape(lambda: self.model(nnx.Rngs(0)))
        return labelled_axes(model, self.config, self.classes)

    def batch_shapes(self) -> list[Any]:
        return [batch_shapes(self.config)]

    def stages(self) -> list[Stage]:
        return [training_stage(self.config, self.config.loss_terms)]

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        return self._data(source, skip_bad)

    def given_data(self, splits: Mapping[str, Any]) -> Data:
        return self._data(splits, skip_bad=False)

    def _data(self, source: Source, skip_bad: bool) -> Data:
        found, border = self._open(source, skip_bad)
        self._check_kind(source if isinstance(source, str) else "The data", found.audio)
        height, width, channels = found.shape
        height, width = height + border, width + border
        values: dict[str, Any] = {
            "image_size": height if height == width else (height, width),
            "channels": channels,
            "num_classes": len(found.classes),
            "num_targets": max(self.config.num_targets, _targets(found)),
        }
        config = dataclasses.replace(self.config, **values)
        labels = config.num_targets * max(map(len, (found.train, found.validation, found.test)))
        examples = functools.partial(Examples, config, learnt=found.splits_as_classes)
        return Data(
            train=examples(found.train),
            validation=examples(found.validation),
            test=examples(found.test),
            unsplit=None if found.unsplit is None else examples(found.unsplit),
            steps=config.sample_steps if source is None else config.train_steps,
            augment=lambda example, rng: example(rng),
            reader_bytes=found.reader_bytes + example_bytes(config) + BYTES_PER_LABEL * labels,
            notes=found.notes,
            config_values=values,
            vocabulary={"classes": list(found.classes), "audio": found.audio},
            fingerprint=found.fingerprint,
            unfit_to_train=_unfit(config, found),
        )

    def metric_names(self) -> list[str]:
        return ["accuracy", "train_accuracy"]

    def evaluation_programs(self) -> list[Program]:
        return evaluation_programs(self.config)

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        examples = cast(Examples, data.validation if held_out else data.train)
        if examples.config.num_targets > self.config.num_targets:
            raise InputError("The data has two labels an example. Pass --config.num_targets=2.")
        return evaluate(examples, data.vocabulary["classes"], run, folder, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        return self._classifying(source, str(source), skip_bad).prediction(output)

    def predictor(self, inputs: Sequence[Any]) -> Predictor:
        return self._classifying(inputs, "The list of inputs", skip_bad=False).predictor()

    def _classifying(self, source: Path | Sequence[Any], name: str, skip_bad: bool) -> Classifying:
        if self.classes is None:
            raise InputError("The run has lost its vocabulary.json, which names the classes.")
        found = open_unlabelled(source, self.config, self._wanted(), skip_bad=skip_bad)
        self._check_kind(name, found.audio)
        return Classifying(self.config, self.classes, found.items, found.reader_bytes, found.notes)

    def _check_kind(self, source: str, audio: bool) -> None:
        if self.audio not in (None, audio):
            given, wanted = ("sounds", "images") if audio else ("images", "sounds")
            raise InputError(f"{source} holds {given}, but the model learnt from {wanted}.")

    def _wanted(self, border: int = 0) -> Wanted:
        config = self.config
        height, width, _ = config.shape
        size = (height - border, width - border) if config.image_size else None
        rate, (bands, frames) = config.sample_rate, size or _BANDS_AND_FRAMES
        sounds = Spectrogram(rate, lambda clip: log_mel(clip, rate, bands, frames), working_bytes)
        return Wanted(size, config.channels, self.classes, sounds, bool(self.audio), self.inherited)

    def _open(self, source: Source, skip_bad: bool) -> tuple[Labelled, int]:
        """The items, and how much larger than they the network's input is, for overlaying."""
        config = self.config
        border = 2 * config.overlay_shift * (config.num_targets - 1)
        height, width, channels = config.shape
        if border >= min(height, width):
            raise InputError("overlay_shift leaves no room for the image. Lower it.")
        if source is None:
            return synthetic(config, (height - border, width - border, channels)), border
        found = open_labelled(source, config, self._wanted(), skip_bad=skip_bad)
        if _targets(found) >= config.num_targets:
            return found, 0
        splits = {"training": found.train, "validation": found.validation, "test": found.test}
        for name, items in splits.items():
            if len(np.unique(items.labels)) == 1:
                held = name == "validation" and found.unsplit is not None
                raise InputError(
                    f"num_targets=2 overlays two classes, but the {name} split has "
                    f"one. {'Raise validation_examples' if held else 'Add another'}."
                )
        if config.image_size:
            found = open_labelled(source, config, self._wanted(border), skip_bad=skip_bad)
        return found, border


def _unfit(config: CapsNetKeys, found: Labelled) -> str | None:
    # The runs that made this mistake have label_folder=1, and may go on. New ones may not.
    if found.splits_as_classes and config.label_folder is None:
        return (
            f"These weights have learnt the folders {', '.join(found.classes)}, which are splits "
            "and not classes. Train a new model in another --workdir."
        )
    height, width, _ = config.shape
    if config.shift < min(height, width) or _targets(found) < config.num_targets:
        return None
    return (
        f"shift={config.shift} can move an image of {height}x{width} wholly out of view. "
        f"Set shift below {min(height, width)}."
    )


def _targets(found: Labelled) -> int:
    return int(found.train.labels.shape[1])


@dataclass(frozen=True, kw_only=True)
class CapsNetConfig(CapsNetKeys):
    """The keys of CapsNet. A subclass may change `network` and `loss_terms`."""

    def task(self) -> CapsNetTask:
        return CapsNetTask(self)

    def network(self, rngs: nnx.Rngs) -> CapsNet:
        """Builds the model.

        Args:
            rngs: For the first weights.

        Returns:
            A module that gives one capsule for each class when it is called with images and a
            `Sites`. Its `decoder` draws images from masked capsules, or is None.
        """
        return CapsNet(self, rngs)

    def loss_terms(self, model: Any, batch: Mapping[str, Any], context: Context) -> dict[str, Term]:
        """The loss.

        Args:
            model: What `network` built.
            batch: `image`, from 0 to 1, and `present`, which is 1 for each of its classes.
            context: Its `sites` go to the model.

        Returns:
            The terms by the names that they are logged under.
        """
        return loss_terms(self, model, batch, context)
