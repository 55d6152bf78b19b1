"""CapsNet as the engine sees it."""

import dataclasses
import functools
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from flax import nnx

from models._batching import groups
from models.capsnet._confusion import BYTES_PER_LABEL
from models.capsnet._evaluation import (
    classify,
    evaluate,
    evaluation_programs,
    ranking,
    results_bytes,
)
from models.capsnet._examples import Examples, example_bytes
from models.capsnet._keys import CapsNetKeys
from models.capsnet._network import CapsNet, labelled_axes
from models.capsnet._objective import batch_shapes, classifier, training_stage
from models.capsnet._sample import synthetic
from models.capsnet._spectrogram import log_mel, working_bytes
from train import Data, Evaluation, InputError, Prediction, Program, Run, Stage, Task
from train.data import Labelled, Spectrogram, Wanted, open_labelled, open_unlabelled

_PREDICTIONS = "predictions.jsonl"
_BANDS_AND_FRAMES = (36, 60)


@dataclass(frozen=True)
class CapsNetTask(Task):
    config: CapsNetKeys
    classes: tuple[str, ...] | None = None
    audio: bool | None = None

    def with_vocabulary(self, vocabulary: Any) -> Task:
        classes = tuple(vocabulary.get("classes", ())) or None
        return dataclasses.replace(self, classes=classes, audio=vocabulary.get("audio"))

    def model(self, rngs: nnx.Rngs) -> CapsNet:
        return CapsNet(self.config, rngs)

    def labelled_axes(self) -> dict[str, dict[int, Sequence[Hashable]]]:
        return labelled_axes(self.config, self.classes) if self.classes else {}

    def batch_shapes(self) -> list[Any]:
        return [batch_shapes(self.config)]

    def stages(self) -> list[Stage]:
        return [training_stage(self.config)]

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        found, border = self._open(source, skip_bad)
        self._check_kind(source, found.audio)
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

    def evaluation_programs(self) -> list[Program]:
        return evaluation_programs(self.config)

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        examples = cast(Examples, data.validation if held_out else data.train)
        if examples.config.num_targets > self.config.num_targets:
            raise InputError("The data has two labels an example. Pass --config.num_targets=2.")
        return evaluate(examples, data.vocabulary["classes"], run, folder, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        config, classes = self.config, self.classes
        if classes is None:
            raise InputError("The run has lost its vocabulary.json, which names the classes.")
        found = open_unlabelled(source, config, self._wanted(), skip_bad=skip_bad)
        self._check_kind(source, found.audio)
        count, size = len(found.items), min(config.batch_size, len(found.items))

        def describe(name: str, capsules: np.ndarray) -> dict[str, Any]:
            order, scores = ranking(capsules), np.linalg.norm(capsules, axis=-1).tolist()
            return {
                "file": name,
                "class": classes[order[0]],
                "classes": [classes[c] for c in order[: config.num_targets]],
                "scores": {classes[c]: round(scores[c], 6) for c in order},
            }

        def write(run: Run) -> int:
            with (output / _PREDICTIONS).open("w") as file:
                for items in groups(found.items, size):
                    results = classify([item.values for item in items], size, run)
                    for item, capsules in zip(items, results, strict=True):
                        file.write(json.dumps(describe(item.name, capsules)) + "\n")
            return count

        program = classifier(config, size, results_bytes(config, size))
        reader_bytes = found.reader_bytes + example_bytes(config)
        return Prediction([program], write, reader_bytes, found.notes, [_PREDICTIONS])

    def _check_kind(self, source: object, audio: bool) -> None:
        if self.audio not in (None, audio):
            given, wanted = ("sounds", "images") if audio else ("images", "sounds")
            raise InputError(f"{source} holds {given}, but the model learnt from {wanted}.")

    def _wanted(self, border: int = 0) -> Wanted:
        config = self.config
        height, width, _ = config.shape
        size = (height - border, width - border) if config.image_size else None
        rate, (bands, frames) = config.sample_rate, size or _BANDS_AND_FRAMES
        sounds = Spectrogram(rate, lambda clip: log_mel(clip, rate, bands, frames), working_bytes)
        return Wanted(size, config.channels, self.classes, sounds)

    def _open(self, source: str | None, skip_bad: bool) -> tuple[Labelled, int]:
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
                    f"num_targets=2 overlays two classes, but the {name} split of {source} has "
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
            "and not classes. Leave --init_from out."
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
    def task(self) -> CapsNetTask:
        return CapsNetTask(self)
