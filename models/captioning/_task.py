"""The captioner as the engine sees it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from flax import nnx

from models.captioning import _objective
from models.captioning._config import CaptioningConfig
from models.captioning._data import open_captions
from models.captioning._evaluation import evaluate
from models.captioning._examples import Examples, Split, Words
from models.captioning._features import cached_features
from models.captioning._network import Captioner
from models.captioning._prediction import prediction
from models.captioning._pretrained import STANDARD, find_weights, loaders
from models.captioning._programs import Programs
from models.captioning._sample import WORDS, SyntheticShapes
from train import Data, Evaluation, InputError, Prediction, Program, Run, Stage, Task


@dataclass(frozen=True)
class CaptioningTask(Task):
    config: CaptioningConfig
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
        config = self.config
        if source is None:
            note = (
                "No --data was given: this is a brief run on a built-in synthetic sample, and "
                "the encoder starts from random weights."
            )
            splits = SyntheticShapes(range(96)), SyntheticShapes(range(96, 112))
            data = self._data(*splits, self.words or Words(WORDS), config.sample_steps, [note])
            return dataclasses.replace(data, fingerprint="synthetic")
        corpus = open_captions(
            source,
            images=config.image_folder,
            validation_images=config.validation_images,
            skip_bad=skip_bad,
        )
        words = self.words or Words.of(corpus, config.word_count_threshold)
        known = sum(corpus.word_counts.get(word, 0) for word in words.words)
        share = known / sum(corpus.word_counts.values())
        counts = (
            f"{len(corpus.train)} images to train on and {len(corpus.validation)} to validate. "
            f"{len(words.words)} words cover {share:.1%} of the captions."
        )
        if share < 0.8 and self.words is None:
            counts += " Lower word_count_threshold to keep more."
        notes = [*corpus.notes, counts]
        data = self._data(corpus.train, corpus.validation, words, config.train_steps, notes)
        return dataclasses.replace(
            data, reader_bytes=corpus.reader_bytes, fingerprint=corpus.fingerprint
        )

    def stage_data(self, stage: Stage, data: Data, run: Run, folder: Path) -> Data:
        if stage.batch_shapes is None:
            return data
        examples = cast(Examples, data.train)
        everything = range(len(examples))
        features = cached_features(Programs(self.config), run, examples.split, everything, folder)
        return dataclasses.replace(data, train=dataclasses.replace(examples, features=features))

    def evaluation_programs(self) -> list[Program]:
        return Programs(self.config).for_evaluation()

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        examples = cast(Examples, data.validation if held_out else data.train)
        return evaluate(examples, run, folder, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        if self.words is None:
            raise InputError("The run has lost its vocabulary.json, which holds the words.")
        return prediction(self.config, self.words, source, output, skip_bad=skip_bad)

    def _data(
        self, train: Split, validation: Split, words: Words, steps: int, notes: list[str]
    ) -> Data:
        return Data(
            train=Examples(self.config, train, words),
            validation=Examples(self.config, validation, words),
            steps=steps,
            augment=lambda example, rng: example(rng),
            notes=notes,
            config_values={"vocab_size": len(words.words)},
            vocabulary={"words": words.words},
        )
