"""Reads a whole data set as training would, and says what it holds and what is wrong with it."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import jax
import numpy as np

from train._binding import Bound, bind, task_of
from train._config import Config
from train._errors import InputError
from train._formats import Format
from train._task import Data, Task
from train.data._problems import every_problem

_FINDINGS_FORMAT = Format()

Shapes = dict[str, tuple[int, ...]]
"""By the place of each array in an example."""


@dataclass(frozen=True)
class BadRecord:
    file: str | None
    line: int | None
    message: str
    """Whole, with the file and the place in it."""


@dataclass
class Checked:
    """The counts leave out the bad records that `--skip_bad` would."""

    examples: int | None = None
    validation_examples: int | None = None
    shapes: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """For each array of a training example, the `smallest` and the `largest` along every axis."""
    config_values: dict[str, Any] = field(default_factory=dict)
    reader_bytes: int | None = None
    fingerprint: str | None = None
    notes: list[str] = field(default_factory=list)
    bad_records: list[BadRecord] = field(default_factory=list)
    error: str | None = None
    """Why training would refuse the data, where the bad records do not say it."""

    @property
    def clean(self) -> bool:
        return not self.bad_records and self.error is None

    def to_json(self) -> dict[str, Any]:
        return _FINDINGS_FORMAT.stamped({"clean": self.clean, **asdict(self)})


def check(config: Config, source: str) -> Checked:
    checked = Checked()
    with every_problem() as problems:
        bound, refusal = _open(config, source, skip_bad=False)
        if bound is None:
            bound, lasting = _open(config, source, skip_bad=True)
            # A task that skips records by its own means has said only in its refusal which.
            checked.error = lasting or (None if problems else refusal)
    checked.bad_records = sorted(map(_located, problems), key=lambda r: (r.file or "", r.line or 0))
    if bound is None:
        return checked
    data = bound.data
    checked.examples, checked.validation_examples = len(data.train), len(data.validation)
    checked.config_values = dict(data.config_values)
    checked.reader_bytes, checked.fingerprint = data.reader_bytes, data.fingerprint
    checked.notes = [
        note for note in data.notes if not any(x.strip() in problems for x in note.splitlines())
    ]
    messages = _read_examples(task_of(bound.config, bound.vocabulary), data, checked)
    checked.bad_records += [BadRecord(None, None, message) for message in messages]
    if not checked.examples + checked.validation_examples:
        checked.error = checked.error or f"{source} holds no examples. Check --data."
    elif not checked.examples:
        checked.notes.append("It has no training examples, so it serves only for eval.")
    return checked


def _open(config: Config, source: str, *, skip_bad: bool) -> tuple[Bound | None, str | None]:
    try:
        return bind(config, source, {}, skip_bad=skip_bad), None
    except (InputError, OSError) as error:
        return None, str(error)


def _read_examples(task: Task, data: Data, checked: Checked) -> Iterator[str]:
    """Fills in the shapes, and names each example that would stop a run."""
    rng, planned = np.random.default_rng(0), _planned_shapes(task, data)
    for split, examples in (("training", data.train), ("validation", data.validation)):
        for index in range(len(examples)):
            try:
                example = examples[index]
                if split == "training":
                    ready = _arrays(data.augment(example, rng) if data.augment else example)
                    _widen(checked, _arrays(example) or ready)
                    _verify(ready, planned)
            except InputError as error:
                yield f"{split} example {index}: {error}"
            except Exception as error:  # A user's own reader may raise anything.
                yield f"{split} example {index}: {type(error).__name__}: {error}"


def _planned_shapes(task: Task, data: Data) -> list[Shapes]:
    """Those that an example may have. There are none to hold it to if the task reshapes it."""
    if data.collate or all(stage.batch_shapes for stage in task.stages()):
        return []
    return [
        {_name(path): leaf.shape[1:] for path, leaf in jax.tree.leaves_with_path(batch)}
        for batch in task.batch_shapes()
    ]


def _verify(arrays: dict[str, np.ndarray], planned: list[Shapes]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinite values")
    shapes = {name: array.shape for name, array in arrays.items()}
    if planned and sorted(shapes.values()) not in [sorted(each.values()) for each in planned]:
        raise InputError(f"its shapes are {shapes}, but the task's batches take {planned[-1]}")


def _widen(checked: Checked, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        span = checked.shapes.setdefault(name, {})
        for end, choose in (("smallest", min), ("largest", max)):
            span[end] = list(map(choose, span.get(end, array.shape), array.shape))


def _arrays(example: Any) -> dict[str, np.ndarray]:
    return {
        _name(path): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(example)
        if isinstance(leaf, np.ndarray | np.number | np.bool_ | jax.Array | int | float)
    }


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/") or "example"


def _located(message: str) -> BadRecord:
    """A name may hold commas and colons itself, so one that exists comes first."""
    ends = [mark.start() for mark in re.finditer("[,:] ", message)]
    slashes = [mark.end() for mark in re.finditer("/", message)]
    folder = max((end for end in slashes if os.path.isdir(message[:end])), default=0)
    end = next((end for end in ends if os.path.isfile(message[:end])), message.find(": ", folder))
    if end < 0:
        return BadRecord(None, None, message)
    file, _, rest = message[:end].partition(", line ")
    line = re.match(r"\d+", rest or message[end:].removeprefix(", line "))
    return BadRecord(file, int(line[0]) if line else None, message)
