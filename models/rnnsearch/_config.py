"""The keys of RNNsearch. Defaults are those of GroundHog's RNNsearch-50."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from models._translation.config import Beam, NonNegative, Positive, TranslationConfig
from train import Task


@dataclass(frozen=True, kw_only=True)
class RNNsearchConfig(TranslationConfig):
    """docs/translation.md describes every key."""

    batch_size: PositiveInt = 80
    optimizer: Literal["adadelta", "adam"] = "adadelta"
    learning_rate: Positive = 1.0
    clip_norm: Positive = 1.0

    embedding_size: PositiveInt = 620
    hidden_size: Annotated[int, Field(ge=2, multiple_of=2)] = 1000
    init: Literal["groundhog", "fan_in"] = "groundhog"

    beam_size: Beam = 10
    min_length_ratio: NonNegative = 0.5
    max_length_ratio: Annotated[float, Field(gt=0, le=16)] = 3.0

    other_names: ClassVar[Mapping[str, str]] = {
        "source": "--data",
        "target": "--data",
        "prefix": "--workdir",
        "rank_n_approx": "embedding_size",
        "dim": "hidden_size",
        "n_sym_source": "vocab_size",
        "n_sym_target": "vocab_size",
        "seqlen": "max_length",
        "cutoff": "clip_norm",
        "saveFreq": "checkpoint_every",
        "normalize": "length_penalty=1",
        "ignore-unk": "allow_unknown=false",
    }

    def task(self) -> Task:
        from models.rnnsearch._task import RNNsearchTask

        return RNNsearchTask(self)
