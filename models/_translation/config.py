"""The keys that both translation models have. docs/translation.md describes them."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from flax import nnx
from pydantic import Field

from models._text.n_best import NBest
from models.translator import Translator, sentence_losses
from train import Config, Context, InputError, Term
from train.data import SentenceKeys

Fraction = Annotated[float, Field(ge=0, lt=1)]
BatchSize = Annotated[int, Field(ge=1, le=2**20)]
LearningRate = Annotated[float, Field(gt=0, le=1000)]
Steps = Annotated[int, Field(ge=1, le=10**8)]
VocabularySize = Annotated[int, Field(ge=4, le=2**24)]
ShortestRatio = Annotated[float, Field(ge=0, le=16)]
LongestRatio = Annotated[float, Field(gt=0, le=16)]
Length = Annotated[int, Field(ge=1, le=4096)]
Beam = Annotated[int, Field(ge=1, le=1024)]
TokenizerKind = Literal["auto", "words", "spaces", "characters", "sentencepiece"]

_FoundSize = Annotated[int, Field(ge=3, le=2**24)]
_BUCKET_RATIO = 0.7


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(SentenceKeys, Config):
    tokenizer: TokenizerKind = "auto"
    source_tokenizer: TokenizerKind | None = None
    target_tokenizer: TokenizerKind | None = None
    """Each replaces `tokenizer` for its side."""
    lowercase: bool = False
    zero_digits: bool = False
    vocab_size: VocabularySize = 30_001
    source_vocab_size: _FoundSize | None = None
    target_vocab_size: _FoundSize | None = None
    """Each replaces `vocab_size` for its side. A run records here what the data gave."""
    max_unknown_share: Annotated[float, Field(ge=0, le=1)] | None = None
    max_length: Length = 50
    length_buckets: Annotated[int, Field(ge=1, le=16)] = 4

    epochs: Annotated[float, Field(gt=0, le=10**8)] = 100
    decay_epochs: Annotated[float, Field(ge=0, le=10**8)] = 0
    sample_steps: Steps = 10
    dropout: Fraction = 0.0
    label_smoothing: Fraction = 0.0

    eval_pairs: Annotated[int, Field(ge=1, le=10**9)] | None = None
    beam_size: Beam = 5
    # A higher power of the longest length would overflow float32.
    length_penalty: Annotated[float, Field(ge=0, le=7)] = 1.0
    min_length_ratio: ShortestRatio = 0.0
    max_length_ratio: LongestRatio = 2.0
    allow_unknown: bool = True
    copy_unknown: bool = True
    n_best: NBest = None
    score_pairs: bool = False

    subset_keys: ClassVar[Sequence[str]] = ("eval_pairs",)
    score_keys: ClassVar[Sequence[str]] = ("source_lang", "target_lang", "lowercase")
    loss_keys: ClassVar[Sequence[str]] = ("label_smoothing",)
    schedule_keys: ClassVar[Sequence[str]] = ("epochs",)
    size_keys: ClassVar[Sequence[str]] = ("max_length", "vocab_size", "beam_size")
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {
        1: {"copy_unknown": False},
        2: {"tokenizer": "words"},
    }

    def __post_init__(self) -> None:
        if self.min_length_ratio > self.max_length_ratio:
            raise InputError("min_length_ratio is above max_length_ratio. Change one of them.")
        if self.n_best and self.score_pairs:
            raise InputError("score_pairs translates nothing, so it has no n_best. Unset one.")

    @abc.abstractmethod
    def network(self, rngs: nnx.Rngs) -> Translator:
        """Builds the model. Override it to replace the model, or a part of it.

        Args:
            rngs: The source of the first weights.

        Returns:
            A network for `vocab_sizes`, the numbers of source and target ids.
        """

    def loss_terms(self, model: Translator, batch: Any, context: Context) -> dict[str, Term]:
        """The parts of the training loss. Override it to add one.

        Args:
            model: What `network` built.
            batch: `source` and `target`, each int32 (batch, length) and padded with 0.
            context: Has a random key for each pair.

        Returns:
            The terms by the names under which they are logged.
        """
        losses, counts = sentence_losses(
            model, batch, context.sites, context.keys, self.label_smoothing
        )
        return {"token_loss": Term(losses.sum(), counts.sum())}

    @property
    def tokenizers(self) -> tuple[TokenizerKind, TokenizerKind]:
        return self.source_tokenizer or self.tokenizer, self.target_tokenizer or self.tokenizer

    @property
    def vocab_sizes(self) -> tuple[int, int]:
        return self.source_vocab_size or self.vocab_size, self.target_vocab_size or self.vocab_size

    @property
    def vocab_keys(self) -> tuple[str, str]:
        """The key that gives each of `vocab_sizes`."""
        return (
            "source_vocab_size" if self.source_vocab_size else "vocab_size",
            "target_vocab_size" if self.target_vocab_size else "vocab_size",
        )

    @property
    def buckets(self) -> list[int]:
        """The lengths to which batches are padded, the shortest first."""
        steps = range(self.length_buckets)
        return sorted({max(1, round(self.max_length * _BUCKET_RATIO**n)) for n in steps})
