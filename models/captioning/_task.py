"""The captioner as the engine sees it."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from flax import nnx

from models._shapes import variable_shapes
from models.captioning import _objective
from models.captioning._data import Reader
from models.captioning._encoders import VGG16, ResNet
from models.captioning._evaluation import evaluate, evaluation_programs
from models.captioning._examples import Examples
from models.captioning._features import cached_features
from models.captioning._keys import CaptioningKeys
from models.captioning._metrics import SCORES
from models.captioning._network import END, Captioner
from models.captioning._prediction import prediction, predictor
from models.captioning._pretrained import STANDARD, find_weights, loaders
from models.captioning._words import Words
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

_TOKEN_ROWS = ("language/embedding", "language/output", "language/output_bias")


@dataclass(frozen=True)
class CaptioningTask(Task):
    config: CaptioningKeys
    words: Words | None = None
    donor: Words | None = None
    """The vocabulary of the weights that a new run starts from."""

    def with_vocabulary(self, vocabulary: Any) -> Task:
        return dataclasses.replace(self, words=Words.from_json(vocabulary))

    def starting_from(self, vocabulary: Any) -> Task:
        if not self._has_token_rows():
            return self.with_vocabulary(vocabulary)
        return dataclasses.replace(self, donor=Words.from_json(vocabulary))

    def labelled_axes(self) -> dict[str, Mapping[int, Sequence[Hashable]]]:
        if self.words is None or not self._has_token_rows():
            return {}
        return {path: {0: [END, *self.words.words]} for path in _TOKEN_ROWS}

    def model(self, rngs: nnx.Rngs) -> Captioner:
        config = self.config
        if not isinstance(model := config.network(rngs), Captioner):
            raise InputError(
                f"network() returned {type(model).__name__}. Return what super().network(rngs) "
                "gives, with your own parts in it."
            )
        if not isinstance(model.encoder, VGG16 | ResNet):
            model.fit_projection(config.image_size, rngs)
        return model

    def batch_shapes(self) -> list[Any]:
        return [_objective.batch_shapes(self.config)]

    def stages(self) -> list[Stage]:
        return _objective.stages(self.config)

    def pretrained_variables(self) -> dict[str, Callable[[], np.ndarray]]:
        config = self.config
        source = config.encoder_weights or STANDARD[config.encoder]
        if source.lower() == "random":
            return {}
        if not isinstance(nnx.eval_shape(lambda: self.model(nnx.Rngs(0))).encoder, VGG16 | ResNet):
            if config.encoder_weights:
                raise InputError("encoder_weights loads only the built-in encoders. Unset it.")
            return {}
        shapes = variable_shapes(lambda rngs: self.model(rngs).encoder)
        found = loaders(find_weights(source), shapes)
        return {f"encoder/{path}": load for path, load in found.items()}

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        reader = Reader(self.config, self.words, self.donor)
        return reader.sample() if source is None else reader.files(source, skip_bad=skip_bad)

    def given_data(self, splits: Mapping[str, Any]) -> Data:
        return Reader(self.config, self.words, self.donor).given(splits)

    def stage_data(self, stage: Stage, data: Data, run: Run, folder: Path) -> Data:
        if stage.batch_shapes is None:
            return data
        examples = cast(Examples, data.train)
        everything = range(len(examples))
        features = cached_features(self.config, run, examples.split, everything, folder)
        return dataclasses.replace(data, train=dataclasses.replace(examples, features=features))

    def evaluation_programs(self) -> list[Program]:
        return evaluation_programs(self.config).for_evaluation()

    def metric_names(self) -> list[str]:
        scores = [*SCORES, "cider_shuffled"]
        return [*scores, "val_loss", *(f"train_{name}" for name in (*scores, "loss"))]

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        examples = cast(Examples, data.validation if held_out else data.train)
        cache = data.cache / "evaluation" if data.cache else None
        return evaluate(examples, run, folder, cache, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        return prediction(self.config, self._words(), source, output, skip_bad=skip_bad)

    def predictor(self, inputs: Sequence[Any]) -> Predictor:
        return predictor(self.config, self._words(), inputs)

    def _words(self) -> Words:
        if self.words is None:
            raise InputError("The run has lost its vocabulary.json, which holds the words.")
        return self.words

    def _has_token_rows(self) -> bool:
        """A language model of the user's may keep its rows where they cannot be matched."""
        return variable_shapes(self.model).keys() >= set(_TOKEN_ROWS)


@dataclass(frozen=True, kw_only=True)
class CaptioningConfig(CaptioningKeys):
    """The keys of the captioner. A subclass may override `network` and `loss_terms`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._is_standard and self.encoder == "vgg16" and self.image_size % 32:
            raise InputError(f"VGG-16 needs an image_size in steps of 32, not {self.image_size}.")

    def network(self, rngs: nnx.Rngs) -> Captioner:
        """Builds the model. Override it to replace its `encoder`, or to add a layer.

        Args:
            rngs: The source of the first weights.

        Returns:
            The model. `encoder(pixels, keys)` takes normalised pixels and gives (batch, features).
        """
        return Captioner(self, rngs)

    def loss_terms(self, model: Captioner, batch: Any, context: Context) -> dict[str, Term]:
        """The parts of the training loss. Override it to add one.

        Args:
            model: What `network` built.
            batch: `captions`, int32 (batch, captions, length) padded with 0, and `image` or its
                cached `features`. `model.batch_features(batch, context.keys)` takes either.
            context: Has a random key for each image.

        Returns:
            The terms by the names under which they are logged.
        """
        memory = model.see(model.batch_features(batch, context.keys))
        losses, counts = model.language.loss(memory, batch["captions"], context.sites, context.keys)
        return {"cross_entropy": Term(losses.sum(), counts.sum())}

    def task(self) -> CaptioningTask:
        return CaptioningTask(self)

    @property
    def feature_size(self) -> int:
        if self._is_standard:
            return self.standard_feature_size
        return variable_shapes(self.task().model)["projection/kernel"][0]

    @property
    def _is_standard(self) -> bool:
        return type(self).network is CaptioningConfig.network
