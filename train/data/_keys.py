"""The config keys that say outright how data is read. A family's config inherits one class."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from train.common._errors import InputError

Column = str | int | None
"""A heading, or a position from 1. None leaves it to the reader."""

_Count = Annotated[int, Field(ge=0, le=10**9)]
_Earlier = Mapping[int, Mapping[str, Any]]


def _one_group(pattern: str) -> str:
    try:
        if re.compile(pattern).groups == 1:
            return pattern
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    raise ValueError("it needs one group around the label, as in ^([a-z]+)_")


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not -1e30 < ends[0] < ends[1] < 1e30:
        raise ValueError("give the value of black and then a higher one for white, as in 0,4095")
    return ends


ValueRange = Annotated[
    tuple[float, float],
    BeforeValidator(lambda ends: ends.strip("()[] ").split(",") if isinstance(ends, str) else ends),
    AfterValidator(_rising),
]
"""The type of a config key that gives the values of black and of white, as in `0,4095`."""


@dataclass(frozen=True, kw_only=True)
class SplitKeys:
    train_files: str | None = None
    """Files or folders, relative to `--data` and parted by commas. `*` stands for any text."""
    validation_files: str | None = None
    test_files: str | None = None
    validate_on_test: bool = False
    """Whether the test split stands in for a missing validation split."""

    data_keys: ClassVar[Sequence[str]] = ("train_files", "validation_files", "test_files")
    earlier_defaults: ClassVar[_Earlier] = {1: {"validate_on_test": True}}


@dataclass(frozen=True, kw_only=True)
class LabelKeys(SplitKeys):
    """The config keys that say how `open_labelled` reads images or sounds and their classes."""

    validation_examples: _Count | None = None
    """How many to hold out where there is no validation split. None: a tenth, up to 5,000."""
    label_folder: Annotated[int, Field(ge=1, le=100)] | None = None
    """Which folder of a file's path is its class, counting from 1 below the split."""
    label_pattern: Annotated[str, AfterValidator(_one_group)] | None = None
    """A regular expression whose group finds the class in a file's name, or path if it has a /."""
    label_column: Column = None
    file_column: Column = None
    image_folder: str | None = None
    value_range: ValueRange | Literal["depth"] | None = None
    """The values of black and white in an array. `depth` takes a dim uint16 array for 16 bits."""
    transpose: bool | None = None
    """Whether images are stored with rows and columns swapped. None: EMNIST's."""

    data_keys: ClassVar[Sequence[str]] = (
        *("label_folder", "label_pattern", "label_column", "file_column", "image_folder"),
        *("value_range", "transpose"),
    )
    earlier_defaults: ClassVar[_Earlier] = {
        1: {"validation_examples": 0, "label_folder": 1, "value_range": "depth"}
    }


@dataclass(frozen=True, kw_only=True)
class CaptionKeys(SplitKeys):
    """The config keys that say how `open_captions` reads images and their captions."""

    validation_images: _Count | None = None
    """How many to hold out where there is no validation split. None: a tenth, up to 1,000."""
    image_column: Column = None
    caption_column: Column = None
    image_folder: str | None = None

    data_keys: ClassVar[Sequence[str]] = ("image_column", "caption_column", "image_folder")
    earlier_defaults: ClassVar[_Earlier] = {1: {"validation_images": 0}}


@dataclass(frozen=True, kw_only=True)
class ImagePairKeys(SplitKeys):
    """The config keys that say how `open_image_pairs` reads a folder."""

    validation_pairs: _Count | None = None
    """How many to hold out where there is no validation split. None: a tenth, up to 100."""
    a_folder: str | None = None
    """The name of the folders that hold side A."""
    b_folder: str | None = None
    min_pair_aspect: Annotated[float, Field(ge=0, le=100)] = 1.9
    """An image is cut into two halves only if its width is at least this times its height."""
    check_pair_shapes: bool = True
    """Whether a narrower image, or two sides of different shapes, are bad records."""

    data_keys: ClassVar[Sequence[str]] = ("a_folder", "b_folder", "min_pair_aspect")
    earlier_defaults: ClassVar[_Earlier] = {
        1: {"validation_pairs": 0, "min_pair_aspect": 1.5, "check_pair_shapes": False}
    }


@dataclass(frozen=True, kw_only=True)
class SentenceKeys(SplitKeys):
    """The config keys that say how `open_sentence_pairs` reads a corpus."""

    source_lang: str = "en"
    target_lang: str = "fr"
    validation_pairs: _Count = 1000
    """How many to hold out where there is no validation split, and never more than a tenth."""
    source_column: Column = None
    target_column: Column = None
    columns_by_position: bool = False
    """Whether a table that leaves its columns in doubt has the source first and the target next."""
    plain_split_names: bool = False
    """Whether only a whole word such as dev or test names a split, and newsdev2014 does not."""

    data_keys: ClassVar[Sequence[str]] = (
        "source_column",
        "target_column",
        "columns_by_position",
        "plain_split_names",
    )
    earlier_defaults: ClassVar[_Earlier] = {
        1: {"columns_by_position": True, "plain_split_names": True}
    }


def refuse_unused(keys: SplitKeys, names: Iterable[str], reason: str) -> None:
    """For keys that the user has set, but that mean nothing for this kind of source."""
    if given := [name for name in names if getattr(keys, name) is not None]:
        raise InputError(f"{' and '.join(given)} would have no effect: {reason}. Leave that out.")
