"""Reads a whole data set as training would, and says what it holds and what is wrong with it."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import jax
import numpy as np

from train.common._errors import InputError
from train.common._formats import Format
from train.data._account import Description
from train.data._problems import BadRecord
from train.data._request import Findings, Request, reading
from train.task._binding import Bound, bind, task_of
from train.task._config import Config
from train.task._task import Data, Task

_FINDINGS_FORMAT = Format()

Shapes = dict[str, tuple[int, ...]]
"""By the place of each array in an example."""


@dataclass
class Checked:
    """The counts leave out the bad records that `--skip_bad` would."""

    examples: int | None = None
    validation_examples: int | None = None
    test_examples: int | None = None
    description: Description | None = None
    shapes: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """For each array of a training example, the `smallest` and the `largest` along every axis."""
    config_values: dict[str, Any] = field(default_factory=dict)
    reader_bytes: int | None = None
    fingerprint: str | None = None
    notes: list[str] = field(default_factory=list)
    bad_records: list[BadRecord] = field(default_factory=list)
    left_out: list[BadRecord] = field(default_factory=list)
    """Records with nothing to teach, such as a title or a blank sentence."""
    error: str | None = None
    """Why training would refuse the data, where the bad records do not say it."""

    @property
    def clean(self) -> bool:
        return not self.bad_records and self.error is None

    def to_json(self) -> dict[str, Any]:
        lists = {
            name: [asdict(record) | {"message": str(record)} for record in getattr(self, name)]
            for name in ("bad_records", "left_out")
        }
        described = {"description": self.description and asdict(self.description)}
        return _FINDINGS_FORMAT.stamped({"clean": self.clean, **vars(self), **lists, **described})


def check(config: Config, source: str) -> Checked:
    checked, findings = Checked(), Findings()
    with reading(Request(test=True, findings=findings)):
        bound, refusal = _open(config, source, skip_bad=False)
        if bound is None:
            bound, lasting = _open(config, source, skip_bad=True)
            # A task that skips records by its own means has said only in its refusal which.
            checked.error = lasting or (None if findings.bad else refusal)
    checked.bad_records = sorted(map(_located, findings.bad), key=_place)
    checked.left_out = sorted(findings.left_out, key=_place)
    if bound is None:
        return checked
    data, checked.description = bound.data, findings.description
    checked.examples, checked.validation_examples = len(data.train), len(data.validation)
    checked.test_examples = len(data.test)
    checked.config_values = dict(data.config_values)
    checked.reader_bytes, checked.fingerprint = data.reader_bytes, data.fingerprint
    problems = set(map(str, findings.bad))
    checked.notes = [
        note for note in data.notes if not any(x.strip() in problems for x in note.splitlines())
    ]
    messages = _read_examples(task_of(bound.config, bound.vocabulary), data, checked)
    checked.bad_records += [BadRecord(None, None, message) for message in messages]
    if not checked.examples + checked.validation_examples + checked.test_examples:
        checked.error = checked.error or f"{source} holds no examples. Check --data."
    elif not checked.examples:
        checked.notes.append("It has no training examples, so it serves only for eval.")
    elif data.unfit_to_train:
        checked.notes.append(f"Training would refuse it with these keys. {data.unfit_to_train}")
    return checked


def _open(config: Config, source: str, *, skip_bad: bool) -> tuple[Bound | None, str | None]:
    try:
        return bind(config, source, {}, skip_bad=skip_bad), None
    except (InputError, OSError) as error:
        return None, str(error)


def _read_examples(task: Task, data: Data, checked: Checked) -> Iterator[str]:
    """Fills in the shapes, and names each example that would stop a run."""
    rng, planned = np.random.default_rng(0), _planned_shapes(task, data)
    splits = {"training": data.train, "validation": data.validation, "test": data.test}
    for split, examples in splits.items():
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


def _place(record: BadRecord) -> tuple[str, int]:
    return record.file or "", record.line or 0


def _located(record: BadRecord) -> BadRecord:
    """Finds the file and the line in a problem that a user's task gave as text.

    A name may hold commas and colons itself, so one that exists comes first.
    """
    if record.file:
        return record
    message = record.cause
    ends = [mark.start() for mark in re.finditer("[,:] ", message)]
    slashes = [mark.end() for mark in re.finditer("/", message)]
    folder = max((end for end in slashes if os.path.isdir(message[:end])), default=0)
    end = next((end for end in ends if os.path.isfile(message[:end])), message.find(": ", folder))
    if end < 0:
        return record
    file, _, rest = message[:end].partition(", line ")
    after = f", line {rest}{message[end:]}" if rest else message[end:]
    found = re.fullmatch(r"(?:, line (\d+))?[,:] (.*)", after, re.DOTALL)
    return BadRecord(file, int(found[1]) if found[1] else None, found[2]) if found else record
