"""Which of a donor's weights a new run keeps: whole arrays, or the rows of shared labels."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from train.common._errors import InputError
from train.runtime._arrays import Place, on_device, put, share_bytes
from train.step._model import Variables
from train.task._binding import task_of
from train.task._config import Config, config_values, with_values
from train.task._task import Task
from train.weights._weights import Load, SavedStep, Weights

Axes = Mapping[int, Sequence[Hashable]]


class Part(NamedTuple):
    """The positions that an array shares with the donor's, by axis."""

    stored: Place
    """The shape of the donor's array."""
    ours: dict[int, list[int]]
    theirs: dict[int, list[int]]


@dataclass(frozen=True)
class Transfer:
    """It is checked against the donor's shapes, and has read none of its values."""

    whole: Variables
    parts: Mapping[str, Part]
    load: Load
    """Reads any of those arrays, in the donor's shapes."""

    @property
    def reading_bytes(self) -> int:
        """What the host holds while it copies rows: the donor's array, and a copy."""
        return 2 * max((share_bytes(part.stored) for part in self.parts.values()), default=0)

    def into(self, variables: Variables, places: Mapping[str, Place]) -> Variables:
        """`variables` are the new weights. Each is freed before what replaces it is read."""
        for path in self.whole:
            variables.pop(path, None)
        for path, part in self.parts.items():
            values = _on_host(variables.pop(path))
            host = on_device({path: part.stored}, jax.local_devices(backend="cpu")[0])
            stored = np.asarray(self.load(host)[path])
            values[_index(part.ours, values.shape)] = stored[_index(part.theirs, stored.shape)]
            del stored
            variables[path] = put(places[path], values).block_until_ready()
        if self.whole:
            variables |= self.load({path: places[path] for path in self.whole})
        return variables


def transfer(
    donor: Weights, config: Config, task: Task, shapes: Variables, *, allow_changes: bool
) -> Transfer:
    """Arrays may differ along their labelled axes. Any other difference needs `allow_changes`."""
    ours = task.labelled_axes()
    theirs = _labelled_axes(donor, config) if ours else {}
    parts = {
        path: part
        for path, axes in ours.items()
        if (part := _part(path, shapes, axes, theirs.get(path, {})))
    }
    stored = shapes | {path: part.stored for path, part in parts.items()}
    try:
        load = donor.loader(task, stored)
    except InputError as error:
        stored = {path: shape for path, shape in stored.items() if _has(donor, task, path, shape)}
        # A few names and shapes may agree by chance, such as those of a last bias.
        related = 2 * len(stored) >= max(1, min(len(shapes), len(donor.unused({}))))
        if not (related and allow_changes):
            offer = (
                f"Or pass --allow_changes to keep the {len(stored)} arrays that fit, and make the "
                f"other {len(shapes) - len(stored)} anew."
            )
            lines = [str(error), *_other_keys(donor, config), *[offer] * related]
            raise InputError("\n".join(lines)) from None
        load = donor.loader(task, stored)
    return Transfer(
        {path: shape for path, shape in stored.items() if path not in parts},
        {path: part for path, part in parts.items() if path in stored and all(part.ours.values())},
        load,
    )


def _labelled_axes(donor: Weights, config: Config) -> Mapping[str, Axes]:
    """Those of the model that the donor was trained as, unless that is of another kind."""
    own = config_values(config)
    values = {key: value for key, value in donor.keys().items() if key in own}
    try:
        return task_of(with_values(config, values), donor.vocabulary()).labelled_axes()
    except InputError:
        return {}


def describe(shapes: Variables, whole: Iterable[str], parts: Mapping[str, Part]) -> list[str]:
    """Lines that account for every array. A layer stands for its arrays if they fare alike."""
    kept = set(whole)
    new = shapes.keys() - kept - parts.keys()
    in_part = [
        path
        + "".join(
            f" ({len(rows):,} of {shapes[path].shape[axis]:,} along axis {axis})"
            for axis, rows in part.ours.items()
        )
        for path, part in parts.items()
    ]
    if not new and not parts:
        return [f"Keeping all {len(shapes):,} arrays of --init_from."]
    lists = {"Kept": _layers(kept, shapes), "Kept in part": in_part, "New": _layers(new, shapes)}
    return [
        "Starting from --init_from.",
        *(f"  {title}: {', '.join(names)}" for title, names in lists.items() if names),
    ]


def _part(path: str, shapes: Variables, ours: Axes, theirs: Axes) -> Part | None:
    """None if the positions mean the same on both sides."""
    ours = {axis: own for axis, own in ours.items() if list(own) != list(theirs.get(axis, own))}
    if not ours:
        return None
    if path not in shapes:
        raise InputError(f"labelled_axes() names {path}, which is no variable of the model.")
    shape = list(shapes[path].shape)
    own_rows, their_rows = {}, {}
    for axis, labels in ours.items():
        if not -len(shape) <= axis < len(shape) or len(labels) != shape[axis]:
            raise InputError(
                f"labelled_axes() gives {len(labels)} labels for axis {axis} of {path}, which has "
                f"the shape {shapes[path].shape}. Give one for each position."
            )
        positions = {label: row for row, label in enumerate(theirs[axis])}
        rows = [row for row, label in enumerate(labels) if label in positions]
        own_rows[axis % len(shape)] = rows
        their_rows[axis % len(shape)] = [positions[labels[row]] for row in rows]
        shape[axis] = len(theirs[axis])
    return Part(Place(tuple(shape), shapes[path].dtype), own_rows, their_rows)


def _other_keys(donor: Weights, config: Config) -> list[str]:
    """A line with the model's keys that a checkpoint differs in. A file names its keys itself."""
    own, stored = config_values(config), donor.keys() if isinstance(donor, SavedStep) else {}
    keys = [key for key in own if key in stored and key not in Config.__dataclass_fields__]
    others = [f"{key}={json.dumps(stored[key])}" for key in keys if stored[key] != own[key]]
    return [f"It was trained with {', '.join(others)}."] * bool(others)


def _has(donor: Weights, task: Task, path: str, shape: Place) -> bool:
    try:
        donor.loader(task, {path: shape})
    except InputError:
        return False
    return True


def _index(rows: Mapping[int, list[int]], shape: tuple[int, ...]) -> Any:
    return np.ix_(*(rows.get(axis, range(length)) for axis, length in enumerate(shape)))


def _on_host(array: jax.Array) -> np.ndarray:
    if not array.is_fully_addressable:
        array = multihost_utils.process_allgather(array, tiled=True)
    return np.array(array)


def _layers(paths: set[str], shapes: Variables) -> list[str]:
    """The shortest beginnings of these paths that no other array's path has."""

    def beginnings(path: str) -> list[str]:
        names = path.split("/")
        return ["/".join(names[: count + 1]) for count in range(len(names))]

    others = {start for path in shapes.keys() - paths for start in beginnings(path)}
    found = (next(s for s in beginnings(p) if s not in others) for p in shapes if p in paths)
    return list(dict.fromkeys(found))
