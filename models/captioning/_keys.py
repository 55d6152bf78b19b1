"""The keys of the captioner. Training's defaults are neuraltalk2's."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from flax import nnx
from pydantic import Field

from models._key_types import BatchSize, Channels, Fraction, Rate, Steps, StepsOrZero, Weight, Width
from models._text.n_best import NBest
from train import Config, Context, InputError, Term
from train.data import CaptionKeys

MOST_WORDS = 1024
_USUAL_WORDS = 16
"""neuraltalk2's `max_length`, which serves where there is no data to take one from."""

_StepOrNever = Annotated[int, Field(ge=-1, lt=2**31)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]


@dataclass(frozen=True, kw_only=True)
class CaptioningKeys(CaptionKeys, Config):
    """docs/captioning.md describes every key."""

    batch_size: BatchSize = 16
    captions_per_image: Annotated[int, Field(gt=0, le=1024)] = 5
    learning_rate: Rate = 4e-4
    beta1: Fraction = 0.8
    grad_clip: Annotated[float, Field(gt=0, le=1e30)] = 0.1
    decay_start: _StepOrNever = -1
    decay_steps: Steps = 50_000
    checkpoint_every: StepsOrZero = 2500
    eval_every: StepsOrZero = 2500
    train_steps: Steps = 250_000
    sample_steps: Steps = 10

    encoder: Literal["vgg16", "resnet18", "resnet50"] = "vgg16"
    encoder_weights: str | None = None
    encoder_width: Channels = 64
    pixel_scale: Literal["torchvision", "caffe"] = "torchvision"
    encoder_dropout: Fraction = 0.5
    finetune_after: _StepOrNever = -1
    encoder_learning_rate: Rate = 1e-5
    encoder_weight_decay: Weight = 0.0
    train_projection: bool = False
    standardize_features: bool = False

    embedding_size: Width = 512
    hidden_size: Width = 512
    dropout: Fraction = 0.5

    image_size: Annotated[int, Field(ge=32, le=4096)] = 224
    crop_fraction: Annotated[float, Field(ge=0.25, le=1)] = 224 / 256
    augment: bool = True
    tokenizer: Literal["auto", "words", "characters", "sentencepiece"] = "auto"
    sentencepiece_size: Annotated[int, Field(ge=4, le=2**24)] = 4000
    vocab_size: Annotated[int, Field(gt=0, le=10**7)] = 9567
    word_count_threshold: _Count = 5
    max_length: Annotated[int, Field(ge=1, le=MOST_WORDS)] | None = None

    eval_images: Annotated[int, Field(gt=0, lt=2**31)] | None = 3200
    decoding: Literal["beam", "greedy", "sample"] = "beam"
    beam_size: Annotated[int, Field(ge=1, le=1024)] = 2
    n_best: NBest = None
    temperature: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    allow_unknown: bool = False

    data_keys: ClassVar[Sequence[str]] = ("validation_images",)
    start_keys: ClassVar[Sequence[str]] = ("encoder_weights",)
    subset_keys: ClassVar[Sequence[str]] = ("eval_images",)
    loss_keys: ClassVar[Sequence[str]] = ("max_length", "captions_per_image")
    schedule_keys: ClassVar[Sequence[str]] = ("decay_start", "decay_steps")
    size_keys: ClassVar[Sequence[str]] = ("encoder", "image_size", "crop_fraction", "eval_images")
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {
        1: {"allow_unknown": True, "max_length": _USUAL_WORDS},
        2: {"tokenizer": "words"},
    }
    other_names: ClassVar[Mapping[str, str]] = {
        "input_h5": "--data",
        "input_json": "--data",
        "checkpoint_path": "--workdir",
        "start_from": "--init_from",
        "cnn_model": "encoder_weights",
        "rnn_size": "hidden_size",
        "input_encoding_size": "embedding_size",
        "drop_prob_lm": "dropout",
        "seq_per_img": "captions_per_image",
        "max_iters": "train_steps",
        "optim_alpha": "beta1",
        "learning_rate_decay_start": "decay_start",
        "learning_rate_decay_every": "decay_steps",
        "finetune_cnn_after": "finetune_after",
        "cnn_learning_rate": "encoder_learning_rate",
        "cnn_weight_decay": "encoder_weight_decay",
        "save_checkpoint_every": "checkpoint_every",
        "val_images_use": "eval_images",
        "num_val": "validation_images",
        "sample_max": "decoding",
    }

    def __post_init__(self) -> None:
        if (self.n_best or 1) > 1 and self.decoding != "beam":
            raise InputError(
                f"decoding={self.decoding} gives one caption, not n_best={self.n_best}. Set "
                "decoding=beam."
            )

    @abc.abstractmethod
    def network(self, rngs: nnx.Rngs) -> Any:
        """Builds the model."""

    @abc.abstractmethod
    def loss_terms(self, model: Any, batch: Any, context: Context) -> dict[str, Term]:
        """The parts of the training loss."""

    @property
    def caption_words(self) -> int:
        """How many tokens a caption is cut or padded to."""
        return self.max_length or _USUAL_WORDS

    @property
    def load_size(self) -> int:
        """The side to which an image is resized before it is cropped."""
        return round(self.image_size / self.crop_fraction)

    @property
    @abc.abstractmethod
    def feature_size(self) -> int:
        """How many numbers the network's encoder gives for an image."""

    @property
    def standard_feature_size(self) -> int:
        """The same for the built-in `encoder`."""
        return self.encoder_width * {"vgg16": 64, "resnet18": 8, "resnet50": 32}[self.encoder]

    @property
    def fixed_features(self) -> bool:
        """Whether the frozen encoder gives an image the same features in every step."""
        crops = self.augment and self.load_size > self.image_size
        return not crops and not (self.encoder == "vgg16" and self.encoder_dropout)
