"""The keys of pix2pix. Defaults are those of the authors' PyTorch port."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from train import Config, InputError, Task

_MAX_SIDE = 16384
_Side = Annotated[int, Field(gt=0, le=_MAX_SIDE)]
_Depth = Annotated[int, Field(gt=0, le=64)]
_Fraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class Pix2PixConfig(Config):
    """docs/pix2pix.md describes every key."""

    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2e-4
    beta1: _Fraction = 0.5
    constant_epochs: NonNegativeInt = 100
    decay_epochs: NonNegativeInt = 100
    sample_steps: PositiveInt = 40

    generator: Literal["unet", "resnet"] = "unet"
    levels: Annotated[int, Field(ge=2, le=14)] = 8
    residual_blocks: _Depth = 9
    ngf: PositiveInt = 64
    dropout: _Fraction = 0.5
    norm: Literal["batch", "instance"] = "batch"

    use_gan: bool = True
    ndf: PositiveInt = 64
    discriminator_layers: _Depth = 3
    gan_mode: Literal["vanilla", "lsgan"] = "vanilla"
    lambda_l1: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 100.0

    image_size: _Side = 256
    direction: Literal["AtoB", "BtoA"] = "AtoB"
    colorize: bool = False
    jitter: Annotated[float, Field(ge=1, le=4)] = 286 / 256
    flip: bool = True
    score_size: _Side | None = None
    predict_size: Literal["native", "trained"] = "native"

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
        "preprocess": "colorize",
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

    def __post_init__(self) -> None:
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
        if not self.use_gan and not self.lambda_l1:
            raise InputError("With use_gan off and lambda_l1=0 there is no loss. Set one of them.")
        if not self.constant_epochs + self.decay_epochs:
            raise InputError("constant_epochs and decay_epochs are both 0. Raise one of them.")

    @property
    def size_multiple(self) -> int:
        """What the generator shrinks an image by; its sides must be multiples of this."""
        return 1 << self.levels if self.generator == "unet" else 4

    @property
    def channels(self) -> tuple[int, int]:
        """Of the input and of the target."""
        return (1, 2) if self.colorize else (3, 3)

    def task(self) -> Task:
        from models.pix2pix._task import Pix2PixTask

        return Pix2PixTask(self)
