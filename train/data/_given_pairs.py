"""Pairs of images that are given in Python."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from train.common._errors import InputError

_FORMS = (
    "Give (A, B), each an array or a list of images or files; or a list of (a, b) tuples; or one "
    "list of side-by-side images, or of images to colourise."
)


@dataclass(frozen=True, slots=True)
class GivenImage:
    """It is fetched anew each time, since the user's data set may read it from disk."""

    name: str
    examples: Any
    index: int
    side: int | None = None
    """Its place in an example that is a tuple."""

    def __str__(self) -> str:
        return self.name

    def fetch(self) -> Any:
        example = self.examples[self.index]
        return example if self.side is None else example[self.side]


def given_pairs(split: str, data: Any, *, paired: bool) -> list[tuple[GivenImage, ...]]:
    """For each example, its one image or those of A and of B."""
    columns = data if isinstance(data, tuple) else (data,)
    indexed = (hasattr(column, "__len__") and hasattr(column, "__getitem__") for column in columns)
    if not all(indexed) or any(isinstance(column, str | Mapping) for column in columns):
        raise InputError(f"The {split} data is not a sequence of images. {_FORMS}")
    if len(lengths := {len(column) for column in columns}) != 1:
        raise InputError(f"The sides of the {split} data have {sorted(lengths)} images. {_FORMS}")
    sides: list[tuple[Any, int | None]] = [(column, None) for column in columns]
    if len(columns) == 1 and len(columns[0]) and isinstance(first := columns[0][0], tuple):
        sides = [(columns[0], side) for side in range(len(first))]
    if not 1 <= len(sides) <= 1 + paired:
        raise InputError(f"Each example of the {split} data has {len(sides)} parts. {_FORMS}")
    names = (" A", " B") if len(sides) == 2 else ("",)
    return [
        tuple(
            GivenImage(f"{split}[{index}]{name}", examples, index, side)
            for name, (examples, side) in zip(names, sides, strict=True)
        )
        for index in range(lengths.pop())
    ]
