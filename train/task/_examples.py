"""Data that is given in Python: arrays, or anything with a length and an index."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from train.common._errors import InputError
from train.task._batches import is_numeric

IN_PYTHON = "<python>"
"""What a workdir records in place of a path to such data."""
EPOCHS = 10
"""How long a run on such data is, unless it is told."""
_SPLITS = ("train", "validation", "test")


def is_in_python(data: Any) -> bool:
    return not (data is None or isinstance(data, str | os.PathLike))


def is_reader(data: Any) -> bool:
    """Whether it is a function that gives the data."""
    return callable(data) and not hasattr(data, "__getitem__")


def splits_of(data: Any) -> dict[str, Any]:
    """A mapping with the name of a split holds splits. Anything else is the training split."""
    if not (isinstance(data, Mapping) and any(name in data for name in _SPLITS)):
        return {"train": data}
    if others := [name for name in data if name not in _SPLITS]:
        raise InputError(
            f"The data has a split {others[0]!r}. Rename it or leave it out: the splits are "
            f"{', '.join(_SPLITS)}."
        )
    return {name: split for name, split in data.items() if split is not None}


class GivenExamples:
    """One split, whose examples are NumPy arrays in tuples and dicts.

    A tuple or a dict holds columns of one length. Anything else holds an example at each index.
    """

    def __init__(self, split: str, data: Any) -> None:
        self._split, lengths = split, []

        def opened(column: Any) -> Any:
            # A data frame's index is its columns, and a device's rows are slow to fetch.
            if hasattr(column, "iloc") or isinstance(column, jax.Array):
                column = np.asarray(column)
            lengths.append(self._length_of(column))
            return column

        self._columns = _mapped(opened, data)
        if len(set(lengths)) != 1:
            raise InputError(
                f"The columns of the {split} data have the lengths {lengths}. Give each one row "
                "for every example."
            )
        self._length = lengths[0]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        # A Hugging Face data set takes no NumPy integer.
        example = _mapped(lambda column: column[int(index)], self._columns)
        return as_arrays(example, f"Example {index} of the {self._split} data")

    def _length_of(self, column: Any) -> int:
        name = f"The {self._split} data"
        sized = hasattr(column, "__len__") and hasattr(column, "__getitem__")
        if not sized or isinstance(column, str) or getattr(column, "ndim", None) == 0:
            raise InputError(
                f"{name} holds one {type(column).__name__}, which has no examples to count and "
                "read by index, as exact resuming needs. Give arrays, a DataLoader's .dataset, a "
                "Grain MapDataset before to_iter_dataset(), or a list of the examples."
            )
        if (length := len(column)) >= sys.maxsize // 2**16:
            raise InputError(f"{name} is endless. Leave out repeat(): the trainer repeats it.")
        return length


def as_arrays(example: Any, what: str) -> Any:
    """Lists of numbers, tensors and pictures become NumPy arrays."""

    def converted(value: Any, place: str = "") -> Any:
        if isinstance(value, Mapping):
            return {key: converted(item, f"{place}[{key!r}]") for key, item in value.items()}
        if isinstance(value, tuple):
            return tuple(converted(item, f"{place}[{at}]") for at, item in enumerate(value))
        try:
            if is_numeric((array := np.asarray(value)).dtype):
                return array
        except ValueError:
            pass  # It is a list of unequal parts.
        found = "None" if value is None else f"one {type(value).__name__}"
        raise InputError(
            f"{what} holds {found}{f' at {place}' * bool(place)}, which is no array of numbers. "
            "Convert it or leave it out. Several arrays go in a tuple or a dict."
        )

    return converted(example)


def _mapped(function: Any, columns: Any) -> Any:
    if isinstance(columns, Mapping):
        return {name: _mapped(function, column) for name, column in columns.items()}
    if isinstance(columns, tuple):
        return tuple(_mapped(function, column) for column in columns)
    return function(columns)
