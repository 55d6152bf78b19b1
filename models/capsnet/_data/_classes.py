"""Turns labels into class indices, always by name."""

import re

import numpy as np

from models.capsnet._data._found import Found, listing
from train import InputError


def number_classes(
    source: str, found: Found, wanted: tuple[str, ...] | None, notes: list[str]
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """The classes, and the indices into them for training and for validation."""
    splits = [found.train.labels, found.validation.labels]
    train, validation = ({str(label) for label in np.unique(labels)} for labels in splits)
    present = tuple(sorted(train | validation, key=_natural))
    classes = present if wanted is None else wanted
    positions = {name: index for index, name in enumerate(classes)}
    if unknown := [name for name in present if name not in positions]:
        raise InputError(
            f"{source} has classes that the model does not know: {listing(unknown)}. It knows "
            f"{listing(classes)}. Rename or remove them, or train a new model."
        )
    if wanted is None and len(classes) < 2:
        raise InputError(f"{source} has only the class {classes[0]}. Give it at least two.")
    if wanted is None and train and (unseen := [name for name in present if name not in train]):
        notes.append(
            f"Only the validation split has these classes, so they cannot be learnt: "
            f"{listing(unseen)}."
        )

    def indices(labels: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(labels, return_inverse=True)
        table = np.array([positions[str(label)] for label in distinct], np.int32)
        return table[inverse].reshape(labels.shape)

    return classes, indices(splits[0]), indices(splits[1])


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
