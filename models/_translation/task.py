"""A translation model as the engine sees it. Each family adds its network and its optimiser."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

import jax
import jax.numpy as jnp

from models._translation.config import TranslationConfig
from models._translation.coverage import unfit_to_train
from models._translation.data import Pairs, Texts, Tokenizer, open_corpus, tokenizer_from_json
from models._translation.evaluation import evaluate, evaluation_programs
from models._translation.prediction import scoring, translation
from models._translation.programs import Pair, fitting, longer_side, pair_batch, pair_shapes
from models._translation.sample import synthetic_pairs
from models._translation.translator import Translator, sentence_losses
from train import (
    Context,
    Data,
    Evaluation,
    Group,
    InputError,
    Phase,
    Prediction,
    Program,
    Run,
    Stage,
    Task,
    Term,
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

    sums_loss: ClassVar[bool] = False
    """Whether the loss is the batch's sum, and not the mean over its tokens."""

    @abc.abstractmethod
    def group(self) -> Group:
        """All parameters, with their optimiser."""

    def with_vocabulary(self, vocabulary: Any) -> Task:
        source, target = (tokenizer_from_json(vocabulary.get(side)) for side in _SIDES)
        learnt_with = None
        match vocabulary.get("vocab_sizes"):
            case [int(), int()] as sizes:
                learnt_with = sizes
        return dataclasses.replace(self, tokenizers=(source, target), learnt_with=learnt_with)

    def batch_shapes(self) -> list[Any]:
        return [pair_shapes(self.config.batch_size, length) for length in self.config.buckets]

    def stages(self) -> list[Stage]:
        config = self.config

        def loss(model: Translator, batch: Any, context: Context) -> dict[str, Term]:
            losses, counts = sentence_losses(
                model, batch, context.sites, context.keys, config.label_smoothing
            )
            mean = Term(losses.sum(), counts.sum(), weight=0 if self.sums_loss else 1)
            return {"token_loss": mean} | ({"summed": Term(mean.total)} if self.sums_loss else {})

        def decay(epoch: jax.Array) -> jax.Array:
            return jnp.clip((config.epochs - epoch) / config.decay_epochs, 0, 1)

        group = dataclasses.replace(
            self.group(), epoch_schedule=decay if config.decay_epochs else None
        )
        return [Stage("train", [Phase(loss, [group])], independent_examples=True)]

    def data(self, source: str | None, *, skip_bad: bool) -> Data:
        config = self.config
        if source is None:
            sample = {"train": synthetic_pairs(0, 2000), "validation": synthetic_pairs(1, 32)}
            corpus = open_corpus(sample, config, self.tokenizers, skip_bad=skip_bad)
            notes = ["No --data was given: this is a brief run on a built-in synthetic sample."]
        else:
            corpus, notes = open_corpus(source, config, self.tokenizers, skip_bad=skip_bad), []
        steps = math.ceil(config.epochs * len(corpus.train) / config.batch_size)
        if source is None:  # Past a decay, the rate is 0.
            steps = min(steps, config.sample_steps) if config.decay_epochs else config.sample_steps
        sizes = f"The vocabularies have {corpus.source.size:,} and {corpus.target.size:,} ids."

        def collate(pairs: Sequence[Pair]) -> Any:
            length = fitting(max(map(longer_side, pairs)), config.buckets)
            return pair_batch(pairs, len(pairs), length)

        tokenizers = dict(zip(_SIDES, (corpus.source, corpus.target), strict=True))
        vocabulary = {side: tokenizer.to_json() for side, tokenizer in tokenizers.items()}
        inherited = self.tokenizers is not None
        # The next batches are sorted while the last ones are still held.
        sorted_pairs = 2 * _SORTED_BATCHES * config.batch_size
        return Data(
            train=corpus.train,
            validation=corpus.validation,
            test=corpus.test,
            unsplit=None if corpus.has_validation_split else corpus.everything,
            steps=steps,
            collate=collate,
            sort_key=longer_side,
            sorted_batches=_SORTED_BATCHES,
            reader_bytes=sorted_pairs * (_PAIR_BYTES + 2 * 4 * config.max_length),
            notes=[*notes, *corpus.notes, sizes],
            config_values={f"{side}_vocab_size": t.size for side, t in tokenizers.items()},
            vocabulary=vocabulary
            | {"vocab_sizes": self.learnt_with if inherited else list(config.vocab_sizes)},
            fingerprint=corpus.fingerprint,
            unfit_to_train=unfit_to_train(config, corpus, self.learnt_with, inherited=inherited),
        )

    def evaluation_programs(self) -> list[Program]:
        return evaluation_programs(self.config)

    def evaluate(self, data: Data, run: Run, folder: Path) -> Evaluation:
        held_out = len(data.validation) > 0
        texts = cast(Pairs | Texts, data.validation if held_out else data.unsplit).texts()
        return evaluate(self.config, self._tokenizers(), texts, run, folder, held_out=held_out)

    def prediction(self, source: Path, output: Path, *, skip_bad: bool) -> Prediction:
        work = scoring if self.config.score_pairs else translation
        return work(self.config, self._tokenizers(), source, output, skip_bad=skip_bad)

    def _tokenizers(self) -> tuple[Tokenizer, Tokenizer]:
        if self.tokenizers is None:
            raise InputError("The run has lost its vocabulary.json, which holds the tokenisers.")
        return self.tokenizers
