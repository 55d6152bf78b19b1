"""The keys of CapsNet. Defaults are those of the paper's MNIST model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from train import Config, InputError, Task


def _sides(value: Any) -> Any:
    """Reads `36x60` and `36,60`."""
    sides = re.split(r"[x\u00d7,]", value.lower().strip("()[] ")) if isinstance(value, str) else ()
    return sides if len(sides) > 1 else value


_Side = Annotated[int, Field(gt=0, le=4096)]
_Size = Annotated[_Side | tuple[_Side, _Side], BeforeValidator(_sides)]
_Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class CapsNetConfig(Config):
    """docs/capsnet.md describes every key."""

    batch_size: PositiveInt = 128
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.96
    decay_steps: PositiveInt = 2000
    train_steps: PositiveInt = 300_000
    sample_steps: PositiveInt = 20

    image_size: _Size | None = None
    channels: PositiveInt | None = None
    num_classes: Annotated[int, Field(ge=2)] = 10
    num_targets: Annotated[int, Field(ge=1, le=2)] = 1
    shift: NonNegativeInt = 2
    overlay_shift: NonNegativeInt = 4
    sample_rate: Annotated[int, Field(ge=4000, le=96_000)] = 8000
    sample: Literal["digits", "tones"] = "digits"

    standardize: bool = False
    conv_channels: PositiveInt = 256
    kernel_size: PositiveInt = 9
    padding: Literal["valid", "same"] = "valid"
    primary_types: PositiveInt = 32
    primary_width: PositiveInt = 8
    hidden_layers: Annotated[int, Field(ge=0, le=16)] = 0
    hidden_capsules: PositiveInt = 32
    hidden_width: PositiveInt = 12
    class_width: PositiveInt = 16
    routing_rounds: Annotated[int, Field(ge=1, le=16)] = 3
    routing_bias: bool = False
    leaky: bool = False
    init: Literal["fan_in", "original"] = "fan_in"

    margin_weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    use_decoder: bool = True
    decoder_width: PositiveInt = 512
    reconstruction_weight: _Weight = 0.0005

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

    def task(self) -> Task:
        from models.capsnet._task import CapsNetTask

        return CapsNetTask(self)
