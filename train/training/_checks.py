"""Finds what would stop a run later on, before anything is planned or written."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from train.common._console import say
from train.common._errors import InputError
from train.planning._planning import Planning
from train.planning._size_keys import naming_sizes
from train.runtime._arrays import share_bytes
from train.task._batches import check_batch, repeated
from train.task._task import Data, Task
from train.task._validation import Validation
from train.training._callbacks import Callbacks


def refuse_mistakes(planning: Planning, data: Data, callbacks: Callbacks) -> None:
    programs = planning.programs

    def evaluated() -> Sequence[str] | None:
        is_default = type(programs.task).evaluate is Task.evaluate
        return [] if is_default and not len(data.validation) else programs.evaluation_names()

    with naming_sizes(planning.config):
        _refuse_unsuited_data(planning, data)
        callbacks.check(planning.config.eval_every, evaluated)


def _refuse_unsuited_data(planning: Planning, data: Data) -> None:
    """The first example of each split stands for its batches."""
    programs, size = planning.programs, planning.config.batch_size
    task, shapes = programs.task, programs.batch_shapes(programs.stages[0])
    if data.collate and max(map(share_bytes, shapes)) > planning.limit_bytes:
        return  # Such a batch must not be made, and the plan will be refused.

    def training_example() -> Any:
        example = data.train[0]
        return data.augment(example, np.random.default_rng(0)) if data.augment else example

    def batches_of(read: Callable[[], Any]) -> Iterator[Any]:
        with contextlib.suppress(InputError):  # Training names a bad file when it gets there.
            yield data.collate([read()] * size) if data.collate else repeated(read(), size)

    if type(task).stage_data is Task.stage_data:
        for batch in batches_of(training_example):
            check_batch(batch, shapes, "A training batch")
    if not len(data.validation):
        return
    if Validation.is_among(task.evaluation_programs()):
        validation = Validation(task)
        for batch in batches_of(lambda: validation.example(data, 0)):
            check_batch(batch, validation.shapes, "A validation batch")
        planning.functions  # noqa: B018  This traces the programs.
        if programs.cannot_validate:
            raise programs.cannot_validate
    elif type(task).evaluate is Task.evaluate:
        say(
            "No val_loss will be logged. It needs super().evaluation_programs() among the task's "
            "programs, and a stage that takes the task's own batch_shapes()."
        )
