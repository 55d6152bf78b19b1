"""The keys of the Transformer. Defaults are those of the Chainer implementation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from models._translation.config import Fraction, Length, Positive, TranslationConfig, VocabularySize
from train import InputError, Task


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(TranslationConfig):
    """docs/translation.md describes every key."""

    lowercase: bool = True
    zero_digits: bool = True
    vocab_size: VocabularySize = 40_003
    max_length: Length = 49

    batch_size: PositiveInt = 48
    learning_rate: Positive = (512 * 64_000) ** -0.5
    warmup_steps: PositiveInt = 64_000
    dropout: Fraction = 0.1

    layers: Annotated[int, Field(ge=1, le=256)] = 6
    width: Annotated[int, Field(ge=4, multiple_of=2)] = 512
    heads: PositiveInt = 8
    feed_forward_width: PositiveInt = 2048
    fused_attention: bool = False

    other_names: ClassVar[Mapping[str, str]] = {
        "input": "--data",
        "source": "--data",
        "target": "--data",
        "out": "--workdir",
        "epoch": "epochs",
        "layer": "layers",
        "unit": "width",
        "head": "heads",
        "source-vocab": "vocab_size",
        "target-vocab": "vocab_size",
        "use-label-smoothing": "label_smoothing=0.1",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise InputError(f"width={self.width} is not a multiple of heads={self.heads}.")

    def task(self) -> Task:
        from models.transformer._task import TransformerTask

        return TransformerTask(self)
