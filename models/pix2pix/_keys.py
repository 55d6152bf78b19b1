"""The keys of pix2pix. Training's defaults are those of the authors' PyTorch port."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from flax import nnx
from pydantic import BeforeValidator, Field

from models._key_types import Channels, Fraction, Rate, Steps, Weight
from train import Config, Context, InputError, Term
from train.data import ImagePairKeys, PixelFormat, ValueRange


def _numbers(value: Any) -> Any:
    """Reads `2,2.5` and `[2, 2.5]`."""
    return value.strip("()[] ").replace(",", " ").split() if isinstance(value, str) else value


_Side = Annotated[int, Field(gt=0, le=16384)]
_Depth = Annotated[int, Field(gt=0, le=64)]
_PixelType = Literal["uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "any"]
_ImageChannels = Annotated[int, Field(gt=0, le=512)]
_Epochs = Annotated[int, Field(ge=0, le=10**6)]
_Aspect = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Aspects = Annotated[tuple[_Aspect, ...], BeforeValidator(_numbers)]


@dataclass(frozen=True, kw_only=True)
class Pix2PixKeys(ImagePairKeys, Config):
    """docs/pix2pix.md describes every key."""

    learning_rate: Rate = 2e-4
    beta1: Fraction = 0.5
    constant_epochs: _Epochs = 100
    decay_epochs: _Epochs = 100
    sample_steps: Steps = 40

    generator: Literal["unet", "resnet"] = "unet"
    levels: Annotated[int, Field(ge=2, le=14)] = 8
    residual_blocks: _Depth = 9
    ngf: Channels = 64
    dropout: Fraction = 0.5
    norm: Literal["batch", "instance"] = "batch"

    use_gan: bool = True
    ndf: Channels = 64
    discriminator_layers: _Depth = 3
    gan_mode: Literal["vanilla", "lsgan"] = "vanilla"
    lambda_l1: Weight = 100.0

    image_size: _Side = 256
    direction: Literal["AtoB", "BtoA"] = "AtoB"
    colorize: bool = False
    preprocess: Literal["resize_and_crop", "crop", "scale_width_and_crop"] = "resize_and_crop"
    jitter: Annotated[float, Field(ge=1, le=4)] = 286 / 256
    flip: bool = True
    score_size: _Side | None = None
    predict_size: Literal["native", "trained"] = "trained"
    predict_input: Literal["auto", "single", "pair"] = "auto"
    pair_aspects: _Aspects | None = None

    input_channels: _ImageChannels | None = None
    target_channels: _ImageChannels | None = None
    input_type: _PixelType | None = None
    target_type: _PixelType | None = None
    input_range: ValueRange | Literal["depth"] | None = None
    target_range: ValueRange | Literal["depth"] | None = None
    channel_axis: Literal["auto", "first", "last"] = "auto"

    data_keys: ClassVar[Sequence[str]] = ("pair_aspects", "validation_pairs")
    score_keys: ClassVar[Sequence[str]] = (
        *("direction", "colorize", "score_size"),
        *("preprocess", "target_channels", "target_range"),
    )
    loss_keys: ClassVar[Sequence[str]] = ("lambda_l1", "use_gan", "gan_mode")
    schedule_keys: ClassVar[Sequence[str]] = ("constant_epochs", "decay_epochs")
    size_keys: ClassVar[Sequence[str]] = ("image_size", "ngf", "jitter", "score_size")
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {
        1: {"predict_size": "native"},
        2: {
            f"{side}_{key}": value
            for side in ("input", "target")
            for key, value in {"channels": 3, "type": "any", "range": "depth"}.items()
        },
    }
    other_names: ClassVar[Mapping[str, str]] = {
        "dataroot": "--data",
        "name": "--workdir",
        "checkpoints_dir": "--workdir",
        "niter": "constant_epochs",
        "n_epochs": "constant_epochs",
        "niter_decay": "decay_epochs",
        "n_epochs_decay": "decay_epochs",
        "fineSize": "image_size",
        "crop_size": "image_size",
        "loadSize": "jitter",
        "load_size": "jitter",
        "no_flip": "flip=false",
        "which_direction": "direction",
        "colorization": "colorize",
        "input_nc": "input_channels",
        "output_nc": "target_channels",
        "netG": "generator",
        "which_model_netG": "generator",
        "netD": "discriminator_layers",
        "which_model_netD": "discriminator_layers",
        "n_layers_D": "discriminator_layers",
        "no_dropout": "dropout=0",
        "lambda": "lambda_l1",
        "use_L1": "lambda_l1",
        "save_latest_freq": "checkpoint_every",
    }

    @abc.abstractmethod
    def network(self, rngs: nnx.Rngs) -> Any: ...

    @abc.abstractmethod
    def loss_terms(
        self, model: Any, batch: Mapping[str, Any], context: Context
    ) -> dict[str, Term]: ...

    def overrides(self, method: str) -> bool:
        """Whether a class outside this package defines the method."""
        return not getattr(self, method).__module__.startswith(__name__.removesuffix("_keys"))

    def __post_init__(self) -> None:
        if not self.overrides("network"):
            self._check_image_size()
        if not self.use_gan and not self.lambda_l1:
            raise InputError("With use_gan off and lambda_l1=0 there is no loss. Set one of them.")
        if not self.constant_epochs + self.decay_epochs:
            raise InputError("constant_epochs and decay_epochs are both 0. Raise one of them.")
        if self.colorize and self.predict_input == "pair":
            raise InputError("With colorize there are no pairs. Leave predict_input out.")
        if self.colorize and {self.input_channels, self.target_channels} - {None, 3}:
            raise InputError("colorize reads RGB. Leave input_channels and target_channels out.")
        target = self.formats[1]
        if isinstance(target.range, tuple) and target.type not in (None, "any", "float32"):
            bounds, (low, high) = np.iinfo(target.type), target.range
            if low < bounds.min or high > bounds.max:
                raise InputError(
                    f"target_type={target.type} cannot hold the targets' range, {low:g} to "
                    f"{high:g}. Change target_type or target_range."
                )

    def _check_image_size(self) -> None:
        if self.image_size % self.size_multiple:
            remedy = " or lower levels" if self.generator == "unet" else ""
            raise InputError(
                f"image_size={self.image_size} is not a multiple of {self.size_multiple}, which "
                f"the generator needs. Change image_size{remedy}."
            )
        if self.use_gan and self.image_size < 3 * 2**self.discriminator_layers:
            raise InputError(
                f"image_size={self.image_size} is too small for discriminator_layers="
                f"{self.discriminator_layers}. Raise the first or lower the second."
            )

    def comparable(self, trials: Sequence[Config]) -> Mapping[str, Any]:
        """Shrinking a picture lowers its error, so all trials are scored at the largest size."""
        configs = cast(Sequence[Pix2PixKeys], trials)
        if len({config.score_size for config in configs}) > 1:
            raise InputError(
                "score_size changes only what val_l1 measures, so trials that differ in it cannot "
                "be ranked. Give them one value, and score other sizes with `eval`."
            )
        if len({c.enlarged_side for c in configs if c.preprocess == "scale_width_and_crop"}) > 1:
            raise InputError(
                "With scale_width_and_crop, pictures are scored at a width of image_size times "
                "jitter, so trials that differ in that cannot be ranked. Give them one width."
            )
        sides = {config.scored_side for config in configs}
        return {"score_size": max(sides)} if len(sides) > 1 else {}

    @property
    def scored_side(self) -> int:
        return self.score_size or self.image_size

    @property
    def enlarged_side(self) -> int:
        """The side of a training pair before it is cropped."""
        return round(self.image_size * self.jitter)

    @property
    def size_multiple(self) -> int:
        """What the generator shrinks an image by; its sides must be multiples of this."""
        return 1 << self.levels if self.generator == "unet" else 4

    @property
    def channels(self) -> tuple[int, int]:
        """Of the generator's input and output. They are RGB until data or a key says otherwise."""
        return (1, 2) if self.colorize else (self.input_channels or 3, self.target_channels or 3)

    @property
    def stated_formats(self) -> tuple[PixelFormat, PixelFormat]:
        """Of the files of the inputs and of the targets, with None for what the data decides."""
        axis = self.channel_axis
        source = PixelFormat("input", self.input_channels, self.input_type, self.input_range, axis)
        if self.colorize:
            source = replace(source, channels=3)
            return source, replace(source, side="target", type=self.target_type)
        target = self.target_channels, self.target_type, self.target_range
        return source, PixelFormat("target", *target, axis)

    @property
    def formats(self) -> tuple[PixelFormat, PixelFormat]:
        """The same with the defaults that hold without data, as for an imported generator."""
        source, target = (
            replace(pixels, channels=pixels.channels or 3, range=pixels.range or "depth")
            for pixels in self.stated_formats
        )
        return source, target
