"""Which keys of a config give the size of an example, such as an image's side or a length."""

import math
from typing import NamedTuple

import jax

from train.common._errors import InputError
from train.planning._planning import Planning
from train.planning._size_keys import POWERS, sizes_of


class Size(NamedTuple):
    key: str
    value: int
    power: int
    """Memory grows with about this power of the value."""


def example_sizes(planning: Planning) -> list[Size]:
    """Those with the usual names or, in a config with none, the first that widens the batch."""
    named = [
        Size(key, value, power)
        for key, power in POWERS.items()
        if key != "batch_size" and (value := _value(planning, key))
    ]
    if named:
        return named
    shapes = _shapes(planning)
    lengths = {length + extra for shape in shapes for length in shape[1:] for extra in (-1, 0, 1)}
    for key, value in sizes_of(planning.config).items():
        if key == "batch_size" or type(value) is not int or value not in lengths:
            continue
        try:
            doubled = _shapes(planning.with_values({key: 2 * value}))
        except (InputError, TypeError, ValueError):
            continue
        growth = max(map(math.prod, doubled)) / max(map(math.prod, shapes))
        if power := max(0, round(math.log2(growth))):
            return [Size(key, value, power)]
    return []


def _value(planning: Planning, key: str) -> int | None:
    """Where `image_size` is not one number, the side of a square of the batch's area."""
    if type(value := getattr(planning.config, key, None)) is int:
        return value
    if key != "image_size" or not hasattr(planning.config, key):
        return None
    areas = [shape[1] * shape[2] for shape in _shapes(planning) if len(shape) == 4]
    return math.isqrt(min(areas)) if areas else None


def _shapes(planning: Planning) -> list[tuple[int, ...]]:
    return [array.shape for array in jax.tree.leaves(planning.programs.task.batch_shapes())]
