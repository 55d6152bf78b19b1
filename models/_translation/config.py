"""The keys that both translation models have. docs/translation.md describes them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from train import Config, InputError

Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
VocabularySize = Annotated[int, Field(ge=4)]
Length = Annotated[int, Field(ge=1, le=4096)]
Beam = Annotated[int, Field(ge=1, le=1024)]
TokenizerKind = Literal["words", "spaces", "sentencepiece"]

_BUCKET_RATIO = 0.7


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(Config):
    source_lang: str = "en"
    target_lang: str = "fr"
    tokenizer: TokenizerKind = "words"
    lowercase: bool = False
    zero_digits: bool = False
    vocab_size: VocabularySize = 30_001
    source_vocab_size: PositiveInt | None = None
    target_vocab_size: PositiveInt | None = None
    max_length: Length = 50
    length_buckets: Annotated[int, Field(ge=1, le=16)] = 4
    validation_pairs: NonNegativeInt = 1000

    epochs: Positive = 100
    decay_epochs: NonNegative = 0
    sample_steps: PositiveInt = 10
    dropout: Fraction = 0.0
    label_smoothing: Fraction = 0.0

    eval_pairs: PositiveInt | None = None
    beam_size: Beam = 5
    length_penalty: NonNegative = 1.0
    min_length_ratio: NonNegative = 0.0
    max_length_ratio: Annotated[float, Field(gt=0, le=16)] = 2.0
    allow_unknown: bool = True
    score_pairs: bool = False

    def __post_init__(self) -> None:
        if self.min_length_ratio > self.max_length_ratio:
            raise InputError("min_length_ratio is above max_length_ratio. Change one of them.")

    @property
    def vocab_sizes(self) -> tuple[int, int]:
        return self.source_vocab_size or self.vocab_size, self.target_vocab_size or self.vocab_size

    @property
    def buckets(self) -> list[int]:
        """The lengths to which batches are padded, the shortest first."""
        steps = range(self.length_buckets)
        return sorted({max(1, round(self.max_length * _BUCKET_RATIO**n)) for n in steps})
