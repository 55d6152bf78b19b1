"""The keys of CapsNet. Defaults are those of the paper's MNIST model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from models._key_types import BatchSize, Channels, Steps, Weight, Width
from train import Config, InputError
from train.data import LabelKeys


def _sides(value: Any) -> Any:
    """Reads `36x60` and `36,60`."""
    sides = re.split(r"[x\u00d7,]", value.lower().strip("()[] ")) if isinstance(value, str) else ()
    return sides if len(sides) > 1 else value


_Side = Annotated[int, Field(gt=0, le=4096)]
_Size = Annotated[_Side | tuple[_Side, _Side], BeforeValidator(_sides)]
_Pixels = Annotated[int, Field(ge=0, le=1024)]
_CapsuleWidth = Annotated[int, Field(gt=0, le=1024)]


@dataclass(frozen=True, kw_only=True)
class CapsNetKeys(LabelKeys, Config):
    """docs/capsnet.md describes every key."""

    batch_size: BatchSize = 128
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.96
    decay_steps: Steps = 2000
    train_steps: Steps = 300_000
    sample_steps: Steps = 20

    image_size: _Size | None = None
    channels: Channels | None = None
    num_classes: Annotated[int, Field(ge=2, le=10**6)] = 10
    num_targets: Annotated[int, Field(ge=1, le=2)] = 1
    shift: _Pixels = 2
    overlay_shift: _Pixels = 4
    sample_rate: Annotated[int, Field(ge=4000, le=96_000)] = 8000
    sample: Literal["digits", "tones"] = "digits"

    standardize: bool = False
    conv_channels: Channels = 256
    kernel_size: Annotated[int, Field(gt=0, le=128)] = 9
    padding: Literal["valid", "same"] = "valid"
    primary_types: Channels = 32
    primary_width: _CapsuleWidth = 8
    hidden_layers: Annotated[int, Field(ge=0, le=16)] = 0
    hidden_capsules: Width = 32
    hidden_width: _CapsuleWidth = 12
    class_width: _CapsuleWidth = 16
    routing_rounds: Annotated[int, Field(ge=1, le=16)] = 3
    routing_bias: bool = False
    leaky: bool = False
    init: Literal["fan_in", "original"] = "fan_in"

    margin_weight: Annotated[Weight, Field(gt=0)] = 1.0
    use_decoder: bool = True
    decoder_width: Width = 512
    reconstruction_weight: Weight = 0.0005

    score_keys: ClassVar[Sequence[str]] = ("num_targets", "overlay_shift", "num_classes", "sample")
    loss_keys: ClassVar[Sequence[str]] = ("margin_weight", "reconstruction_weight", "use_decoder")
    size_keys: ClassVar[Sequence[str]] = ("image_size", "primary_types", "conv_channels")
    other_names: ClassVar[Mapping[str, str]] = {
        "data_dir": "--data",
        "dataset": "--data",
        "summary_dir": "--workdir",
        "max_steps": "train_steps",
        "save_step": "checkpoint_every",
        "num_gpus": "--devices",
        "num_prime_capsules": "primary_types",
        "routing": "routing_rounds",
        "remake": "use_decoder",
    }

    def __post_init__(self) -> None:
        if min(self.grid) < 1:
            height, width, _ = self.shape
            raise InputError(
                f"{height}x{width} is too small for two convolutions with kernel_size="
                f"{self.kernel_size}. Raise image_size, lower kernel_size, or set padding=same."
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the network's input. Until data decides them, the sizes are MNIST's."""
        size = self.image_size or 28 + 2 * self.overlay_shift * (self.num_targets - 1)
        height, width = (size, size) if isinstance(size, int) else size
        return height, width, self.channels or 1

    @property
    def padding_pixels(self) -> int:
        return self.kernel_size // 2 if self.padding == "same" else 0

    @property
    def grid(self) -> tuple[int, ...]:
        """The rows and columns of primary capsules."""
        lost = self.kernel_size - 1 - 2 * self.padding_pixels
        return tuple((side - 2 * lost + 1) // 2 for side in self.shape[:2])
