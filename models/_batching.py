"""Feeding any number of items to a program that takes a fixed number."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def groups(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """`size` items at a time, and then the rest."""
    remaining = iter(items)
    while group := list(itertools.islice(remaining, size)):
        yield group


def padded(examples: Sequence[Any], size: int) -> Any:
    """Pytrees of arrays stacked into a batch, which zeros fill up to `size`."""

    def stack(*leaves: np.ndarray) -> np.ndarray:
        batch = np.zeros((size, *leaves[0].shape), leaves[0].dtype)
        np.stack(leaves, out=batch[: len(leaves)])
        return batch

    return jax.tree.map(stack, *examples)


def spread(length: int, count: int | None) -> Sequence[int]:
    """At most `count` evenly spaced indices below `length`. None means all."""
    if count is None or count >= length:
        return range(length)
    return [place * length // count for place in range(count)]
