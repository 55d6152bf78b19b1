"""A translation model as the engine sees it. Each family adds its optimiser."""

import abc
import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

import jax
import jax.numpy as jnp
from flax import nnx

from models._given import GivenPairs, given_text
from models._shapes import variable_shapes
from models._text.tokenizers import Tokenizer, tokenizer_from_json
from models._translation.config import TranslationConfig
from models._translation.coverage import unfit_to_train
from models._translation.data import Pairs, Texts, open_corpus
from models._translation.evaluation import evaluate, evaluation_programs
from models._translation.prediction import prediction, predictor
from models._translation.programs import Pair, fitting, longer_side, pair_batch, pair_shapes
from models._translation.sample import synthetic_pairs
from models.translator import Translator
from train import (
    Data,
    Evaluation,
    Group,
    InputError,
    Phase,
    Prediction,
    Predictor,
    Program,
    Run,
    Stage,
    Task,
)

C = TypeVar("C", bound=TranslationConfig)
_SIDES = ("source", "target")
_SORTED_BATCHES = 20
_PAIR_BYTES = 500
"""What Python and NumPy add to the ids of one pair."""


@dataclass(frozen=True)
class TranslationTask(Task, Generic[C]):
    config: C
    tokenizers: tuple[Tokenizer, Tokenizer] | None = None
    learnt_with: Sequence[int] | None = None
    """The `vocab_sizes` under which the tokenisers were learnt, if the run recorded it."""
    donors: tuple[Tokenizer, Tokenizer] | None = None
    """The tokenisers of the weights that a new run starts from."""

    token_rows: ClassVar[tuple[Sequence[str], Sequence[str]]]
    """The variables that have a row for each id, of the source and of the target."""

    @abc.abstractmethod
    def group(self) -> Group:
        """All parameters, with their optimiser."""

    def with_vocabulary(self, vocabulary: Any) -> Task:
        tokenizers, learnt_with = _stored_tokenizers(vocabulary), None
        match vocabulary.get("vocab_sizes"):
            case [int(), int()] as sizes:
                learnt_with = sizes
        return dataclasses.replace(self, tokenizers=tokenizers, learnt_with=learnt_with)

    def starting_from(self, vocabulary: Any) -> Task:
        if not vocabulary.keys() >= set(_SIDES):  # The weights are not those of a translator.
            return self
        if not self._has_token_rows():
            return self.with_vocabulary(vocabulary)
        return dataclasses.replace(self, donors=_stored_tokenizers(vocabulary))

    def labelled_axes(self) -> dict[str, Mapping[int, Sequence[Hashable]]]:
        if self.tokenizers is None or not self._has_token_rows():
            return {}
        sides = zip(self.token_rows, self.tokenizers, strict=True)
        return {path: {0: tokenizer.labels()} for paths, tokenizer in sides for path in paths}

    def model(self, rngs: nnx.Rngs) -> Translator:
        if not isinstance(model := self.config.network(rngs), Translator):
            raise InputError(
                f"network() returned {type(model).__name__}. Return what super().network(rngs) "
                "gives, or your own subclass of models.translator.Translator."
            )
        return model

    def batch_shapes(self) -> list[Any]:
        return [pair_shapes(self.config.batch_size, length) for length in self.config.buckets]

    def stages(self) -> list[Stage]:
        config = self.config

        def decay(epoch: jax.Array) -> jax.Array:
            return jnp.clip((config.epochs - epoch) / config.decay_epochs, 0, 1)

        group = dataclasses.replace(
            self.group(), epoch_schedule=decay if config.decay_epochs else None
        )
        return [Stage("train", [Phase(config.loss_terms, [group])], independent_examples=True)]

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        if source is not None:
            return self._data(source, skip_bad=skip_bad)
        config = self.config
        sample = {"train": synthetic_pairs(0, 2000), "validation": synthetic_pairs(1, 32)}
        data = self._data(sample, skip_bad=skip_bad)
        # Past a decay, the rate is 0.
        steps = min(data.steps, config.sample_steps) if config.decay_epochs else config.sample_steps
        note = "No --data was given: this is a brief run on a built-in synthetic sample."
        return dataclasses.replace(data, steps=steps, notes=[note, *data.notes])

    def given_data(self, splits: Mapping[str, Any]) -> Data:
        def texts(pairs: GivenPairs) -> Iterator[tuple[str, str]]:
            for index in range(len(pairs)):
                source, target = (given_text(side, pairs.name(index)) for side in pairs[index])
                yield source, target

        given = (GivenPairs(pairs, name, "(source, target)") for name, pairs in splits.items())
        return self._data({pairs.split: list(texts(pairs)) for pairs in given}, skip_bad=False)

    def _data(
        self, source: str | Mapping[str, Sequence[tuple[str, str]]], *, skip_bad: bool
    ) -> Data:
        config = self.config
        corpus = open_corpus(source, config, self.tokenizers, skip_bad=skip_bad, donors=self.donors)
        sizes = f"The vocabularies have {corpus.source.size:,} and {corpus.target.size:,} ids."

        def collate(pairs: Sequence[Pair]) -> Any:
            length = fitting(max(map(longer_side, pairs)), config.buckets)
            return pair_batch(pairs, len(pairs), length)

        tokenizers = dict(zip(_SIDES, (corpus.source, corpus.target), strict=True))
        vocabulary = {side: tokenizer.to_json() for side, tokenizer in tokenizers.items()}
        inherited = self.tokenizers is not None
        kinds = [
            f"The {side} text is split with tokenizer={tokenizer.rules.kind}."
            for (side, tokenizer), asked in zip(tokenizers.items(), config.tokenizers, strict=True)
            if asked == "auto" and tokenizer.rules.kind != "words"
        ]
        # The next batches are sorted while the last ones are still held.
        sorted_pairs = 2 * _SORTED_BATCHES * config.batch_size
        return Data(
            train=corpus.train,
            validation=corpus.validation,
            test=corpus.test,
            unsplit=None if corpus.has_validation_split else corpus.everything,
            steps=math.ceil(config.epochs * len(corpus.train) / config.batch_size),
            collate=collate,
            sort_key=longer_side,
            sorted_batches=_SORTED_BATCHES,
            reader_bytes=sorted_pairs * (_PAIR_BYTES + 2 * 4 * config.max_length),
            notes=[*corpus.notes, *kinds, sizes],
            config_values={f"{side}_vocab_size": t.size for side, t in tokenizers.items()},
            vocabulary=vocabulary
            | {"vocab_sizes": self.learnt_with if inherited else list(config.vocab_sizes)},
            fingerprint=corpus.fingerprint,
            unfit_to_train=unfit_to_train(config, corpus, self.learnt_with, inherited=inherited),
        )

    def evaluation_programs(self) -> list[Program]:
        return evaluation_programs(self.config)

    def metric_names(self) -> list[str]:
        of_training = (f"train_{name}" for name in ("bleu", "chrf", "loss", "perplexity"))
        return ["bleu", "chrf", "val_loss", "val_perplexity", *of_training]

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        texts = cast(Pairs | Texts, data.validation if held_out else data.unsplit).texts()
        return evaluate(self.config, self._tokenizers(), texts, run, folder, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        return prediction(self.config, self._tokenizers(), source, output, skip_bad=skip_bad)

    def predictor(self, inputs: Sequence[Any]) -> Predictor:
        return predictor(self.config, self._tokenizers(), inputs)

    def _has_token_rows(self) -> bool:
        """A network of the user's may keep its rows where they cannot be matched."""
        paths = variable_shapes(self.model)
        return all(path in paths for side in self.token_rows for path in side)

    def _tokenizers(self) -> tuple[Tokenizer, Tokenizer]:
        if self.tokenizers is None:
            raise InputError("The run has lost its vocabulary.json, which holds the tokenisers.")
        return self.tokenizers


def _stored_tokenizers(vocabulary: Any) -> tuple[Tokenizer, Tokenizer]:
    source, target = (tokenizer_from_json(vocabulary.get(side)) for side in _SIDES)
    return source, target
