"""The captioner as the engine sees it."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from flax import nnx

from models._sample_keys import ignored_keys
from models.captioning import _objective
from models.captioning._coverage import (
    count_words,
    coverage_note,
    length_notes,
    poor_coverage,
    too_long,
)
from models.captioning._evaluation import evaluate, evaluation_bytes
from models.captioning._examples import Examples, Split, Words, crop_bytes
from models.captioning._features import cached_features
from models.captioning._keys import MOST_WORDS, CaptioningKeys
from models.captioning._network import Captioner
from models.captioning._prediction import prediction
from models.captioning._pretrained import STANDARD, find_weights, loaders
from models.captioning._programs import Programs
from models.captioning._sample import WORDS, SyntheticShapes
from models.captioning._tokenize import tokenize
from train import Data, Evaluation, InputError, Prediction, Program, Run, Stage, Task
from train.data import open_captions


@dataclass(frozen=True)
class CaptioningTask(Task):
    config: CaptioningKeys
    words: Words | None = None

    def with_vocabulary(self, vocabulary: Any) -> Task:
        words = vocabulary.get("words")
        return dataclasses.replace(self, words=Words(words) if words else None)

    def model(self, rngs: nnx.Rngs) -> Captioner:
        return Captioner(self.config, rngs)

    def batch_shapes(self) -> list[Any]:
        return [_objective.batch_shapes(self.config)]

    def stages(self) -> list[Stage]:
        return _objective.stages(self.config)

    def pretrained_variables(self) -> dict[str, Callable[[], np.ndarray]]:
        source = self.config.encoder_weights or STANDARD[self.config.encoder]
        if source.lower() == "random":
            return {}
        encoder = nnx.eval_shape(lambda: self.model(nnx.Rngs(0))).encoder
        shapes = {
            "/".join(map(str, path)): variable.shape
            for path, variable in nnx.to_flat_state(nnx.state(encoder))
        }
        found = loaders(find_weights(source), shapes)
        return {f"encoder/{path}": load for path, load in found.items()}

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        if source is None:
            return self._sample()
        config = self.config
        found = open_captions(source, config, tokenize, skip_bad=skip_bad)
        own = Words.of(found, config.word_count_threshold)
        words, given = self.words or own, config.max_length
        counts = {
            "training": found.word_counts,
            "validation": count_words(found.validation),
            "test": count_words(found.test),
        }
        notes = [
            *found.notes,
            coverage_note(words, counts, is_new=self.words is None),
            *length_notes(given, found.lengths),
        ]
        longest = min(max(found.lengths, default=config.caption_words), MOST_WORDS)
        splits = {"train": found.train, "validation": found.validation, "test": found.test}
        if found.unsplit is not None:
            splits["unsplit"] = found.unsplit
        data = self._data(splits, words, given or longest, config.train_steps, notes)
        unfit = poor_coverage(own, self.words, found.word_counts) or too_long(given, found.lengths)
        return dataclasses.replace(
            data,
            reader_bytes=data.reader_bytes + found.reader_bytes,
            fingerprint=found.fingerprint,
            unfit_to_train=unfit,
        )

    def stage_data(self, stage: Stage, data: Data, run: Run, folder: Path) -> Data:
        if stage.batch_shapes is None:
            return data
        examples = cast(Examples, data.train)
        everything = range(len(examples))
        features = cached_features(self.config, run, examples.split, everything, folder)
        return dataclasses.replace(data, train=dataclasses.replace(examples, features=features))

    def evaluation_programs(self) -> list[Program]:
        return Programs(self.config).for_evaluation()

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        examples = cast(Examples, data.validation if held_out else data.train)
        cache = data.cache / "evaluation" if data.cache else None
        return evaluate(examples, run, folder, cache, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        if self.words is None:
            raise InputError("The run has lost its vocabulary.json, which holds the words.")
        return prediction(self.config, self.words, source, output, skip_bad=skip_bad)

    def _sample(self) -> Data:
        note = (
            "No --data was given: this is a brief run on a built-in synthetic sample, and "
            "the encoder starts from random weights."
        )
        config, own = self.config, Words(WORDS)
        splits = {
            "train": SyntheticShapes(range(96)),
            "validation": SyntheticShapes(range(96, 112)),
        }
        words = self.words or own
        data = self._data(splits, words, config.caption_words, config.sample_steps, [note])
        if self.words is None:
            keys = ["image_folder", "image_column", "caption_column", "validation_images"]
            keys += ["encoder_weights"] * ((config.encoder_weights or "").lower() != "random")
            unfit = ignored_keys(config, keys)
        else:
            unfit = poor_coverage(own, self.words, count_words(splits["train"]))
        return dataclasses.replace(data, fingerprint="synthetic", unfit_to_train=unfit)

    def _data(
        self, splits: Mapping[str, Split], words: Words, length: int, steps: int, notes: list[str]
    ) -> Data:
        """`splits` are named as the fields of `Data`. `eval` may score any of them."""
        config = dataclasses.replace(self.config, max_length=length)
        examples = {name: Examples(config, split, words) for name, split in splits.items()}
        return Data(
            train=examples["train"],
            validation=examples["validation"],
            test=examples.get("test", ()),
            unsplit=examples.get("unsplit"),
            steps=steps,
            augment=lambda example, rng: example(rng),
            reader_bytes=crop_bytes(config) + max(map(evaluation_bytes, examples.values())),
            notes=notes,
            config_values={"vocab_size": len(words.words), "max_length": length},
            vocabulary={"words": words.words},
        )


@dataclass(frozen=True, kw_only=True)
class CaptioningConfig(CaptioningKeys):
    def task(self) -> CaptioningTask:
        return CaptioningTask(self)
