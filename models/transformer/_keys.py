"""The keys of the Transformer. Defaults are those of the Chainer implementation.

That one also lowers the case and turns digits into zeros, which here needs their two keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from models._translation.config import (
    BatchSize,
    Fraction,
    LearningRate,
    Length,
    Steps,
    TranslationConfig,
    VocabularySize,
)
from train import InputError


@dataclass(frozen=True, kw_only=True)
class TransformerKeys(TranslationConfig):
    """docs/translation.md describes every key."""

    vocab_size: VocabularySize = 40_003
    max_length: Length = 49

    batch_size: BatchSize = 48
    learning_rate: LearningRate = (512 * 64_000) ** -0.5
    warmup_steps: Steps = 64_000
    dropout: Fraction = 0.1

    layers: Annotated[int, Field(ge=1, le=256)] = 6
    width: Annotated[int, Field(ge=4, le=2**16, multiple_of=2)] = 512
    heads: Annotated[int, Field(ge=1, le=1024)] = 8
    feed_forward_width: Annotated[int, Field(ge=1, le=2**18)] = 2048
    fused_attention: bool = False

    card_keys: ClassVar[Sequence[str]] = ("fused_attention",)
    size_keys: ClassVar[Sequence[str]] = ("width", "layers", "feed_forward_width")
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {
        1: {"lowercase": True, "zero_digits": True}
    }
    other_names: ClassVar[Mapping[str, str]] = {
        "input": "--data",
        "source": "--data",
        "target": "--data",
        "out": "--workdir",
        "epoch": "epochs",
        "layer": "layers",
        "unit": "width",
        "head": "heads",
        "source-vocab": "source_vocab_size",
        "target-vocab": "target_vocab_size",
        "use-label-smoothing": "label_smoothing=0.1",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width={self.width} is not a multiple of heads={self.heads}.")
