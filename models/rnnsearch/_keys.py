"""The keys of RNNsearch. Defaults are those of GroundHog's RNNsearch-50."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from models._translation.config import (
    BatchSize,
    Beam,
    LearningRate,
    LongestRatio,
    ShortestRatio,
    TranslationConfig,
)


@dataclass(frozen=True, kw_only=True)
class RNNsearchKeys(TranslationConfig):
    """docs/translation.md describes every key."""

    batch_size: BatchSize = 80
    optimizer: Literal["adadelta", "adam"] = "adadelta"
    learning_rate: LearningRate = 1.0
    clip_norm: Annotated[float, Field(gt=0, le=1e12)] = 1.0

    embedding_size: Annotated[int, Field(ge=1, le=2**16)] = 620
    hidden_size: Annotated[int, Field(ge=2, le=2**16, multiple_of=2)] = 1000
    init: Literal["groundhog", "fan_in"] = "groundhog"

    beam_size: Beam = 10
    min_length_ratio: ShortestRatio = 0.5
    max_length_ratio: LongestRatio = 3.0

    size_keys: ClassVar[Sequence[str]] = ("hidden_size", "embedding_size")
    other_names: ClassVar[Mapping[str, str]] = {
        "source": "--data",
        "target": "--data",
        "prefix": "--workdir",
        "rank_n_approx": "embedding_size",
        "dim": "hidden_size",
        "n_sym_source": "source_vocab_size",
        "n_sym_target": "target_vocab_size",
        "seqlen": "max_length",
        "cutoff": "clip_norm",
        "saveFreq": "checkpoint_every",
        "normalize": "length_penalty=1",
        "ignore-unk": "allow_unknown=false",
    }
