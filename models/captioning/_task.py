"""The captioner as the engine sees it."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from flax import nnx

from models.captioning import _objective
from models.captioning._config import CaptioningConfig
from models.captioning._coverage import poor_coverage, share
from models.captioning._data import open_captions
from models.captioning._evaluation import evaluate, evaluation_bytes
from models.captioning._examples import Examples, Split, Words, crop_bytes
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
        if source is None:
            return self._sample()
        config = self.config
        corpus = open_captions(
            source,
            images=config.image_folder,
            validation_images=config.validation_images,
            skip_bad=skip_bad,
        )
        own = Words.of(corpus, config.word_count_threshold)
        words = self.words or own
        covered = share(words, corpus.word_counts)
        counts = (
            f"{len(corpus.train)} images to train on and {len(corpus.validation)} to validate. "
            f"{len(words.words)} words cover {covered:.1%} of the captions."
        )
        if covered < 0.8 and self.words is None:
            counts += " Lower word_count_threshold to keep more."
        elif covered < 1 and words.unknown is None:
            counts += " The vocabulary has no UNK, so the loss leaves the other words out."
        notes = [*corpus.notes, counts]
        data = self._data(corpus.train, corpus.validation, words, config.train_steps, notes)
        return dataclasses.replace(
            data,
            reader_bytes=data.reader_bytes + corpus.reader_bytes,
            fingerprint=corpus.fingerprint,
            unfit_to_train=poor_coverage(own, self.words, corpus.word_counts),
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
        train, validation, own = (
            SyntheticShapes(range(96)),
            SyntheticShapes(range(96, 112)),
            Words(WORDS),
        )
        data = self._data(train, validation, self.words or own, self.config.sample_steps, [note])
        if self.words is None:
            unfit = self._unused_by_the_sample()
        else:
            captions = (caption for n in range(len(train)) for caption in train.captions(n))
            counts = Counter(word for caption in captions for word in caption)
            unfit = poor_coverage(own, self.words, counts)
        return dataclasses.replace(data, fingerprint="synthetic", unfit_to_train=unfit)

    def _unused_by_the_sample(self) -> str | None:
        config = self.config
        given = {
            "encoder_weights": (config.encoder_weights or "random").lower() != "random",
            "image_folder": config.image_folder is not None,
            "validation_images": config.validation_images > 0,
        }
        if not (keys := " and ".join(key for key, is_set in given.items() if is_set)):
            return None
        return f"A run on the built-in sample would ignore {keys}. Give --data, or unset {keys}."

    def _data(
        self, train: Split, validation: Split, words: Words, steps: int, notes: list[str]
    ) -> Data:
        training, held_out = (Examples(self.config, split, words) for split in (train, validation))
        return Data(
            train=training,
            validation=held_out,
            steps=steps,
            augment=lambda example, rng: example(rng),
            reader_bytes=crop_bytes(self.config) + evaluation_bytes(held_out or training),
            notes=notes,
            config_values={"vocab_size": len(words.words)},
            vocabulary={"words": words.words},
        )
