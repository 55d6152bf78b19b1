"""Several processes run one program, so they must agree on its limit and its recipe."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jax.experimental import multihost_utils

from snugfit._placement import Placement
from snugfit._search._recipe import Recipe

_HALF = 2**31
"""JAX may have no 64-bit integers, so sizes travel in two halves."""


def gathered(numbers: Sequence[int]) -> list[list[int]]:
    """The numbers of each process, the first one's first. None returns before all have called."""
    halves = np.array([divmod(int(number), _HALF) for number in numbers], np.int32)
    both = multihost_utils.process_allgather(halves).astype(np.int64)
    return (both[..., 0] * _HALF + both[..., 1]).tolist()


def from_all(placement: Placement, numbers: Sequence[int]) -> list[list[int]]:
    """The same among the processes that a function runs on, which may be this one alone."""
    return gathered(numbers) if placement.spans_processes else [list(numbers)]


def agreed(placement: Placement, choose: Callable[[], Recipe]) -> Recipe:
    """The first process's choice. Each makes its own, since a failure must reach them all."""
    own = dataclasses.astuple(choose())
    first = from_all(placement, own)[0]
    return Recipe(*(type(like)(number) for like, number in zip(own, first, strict=True)))
