"""What a data set decides about a run: the sizes in its config, and its vocabulary."""

from pathlib import Path
from typing import Any, NamedTuple

from train.common._errors import InputError
from train.task._config import Config, with_values
from train.task._examples import IN_PYTHON, is_in_python, splits_of
from train.task._task import Data, Task, Vocabulary


class Bound(NamedTuple):
    config: Config
    data: Data
    vocabulary: Vocabulary


def task_of(config: Config, vocabulary: Vocabulary) -> Task:
    if not isinstance(task := config.task(), Task):
        raise InputError(f"task() gave one {type(task).__name__}. Return a train.Task.")
    return task.with_vocabulary(vocabulary) if vocabulary else task


def open_data(task: Task, source: Any, *, skip_bad: bool) -> Data:
    """`source` is a path, None for the task's own data, or data that is given in Python."""
    if is_in_python(source):
        data = task.given_data(splits_of(source))
    else:
        data = task.data(None if source is None else _checked_path(source), skip_bad=skip_bad)
    if not isinstance(data, Data):
        raise InputError(
            f"The task's data() gave one {type(data).__name__}. Return train.Data(train=examples, "
            "steps=N)."
        )
    return data


def _checked_path(source: str | Path) -> str:
    if not str(source):
        raise InputError("--data is empty. Name the data, or leave the flag out.")
    if source == IN_PYTHON:
        raise InputError("The run's data was given in Python. Give it again, as data= or --data.")
    path = Path(source).expanduser()
    if path.is_fifo() or path.is_char_device() or path.is_socket():
        raise InputError(
            f"{source} is a pipe or a device, but data is read many times. Save it to a file."
        )
    return str(source)


def bind(
    config: Config,
    source: Any,
    vocabulary: Vocabulary,
    *,
    skip_bad: bool,
    inherited: bool = False,
) -> Bound:
    """Opens the data. A run keeps its `vocabulary`, since its weights depend on it.

    Where that is `inherited` from other weights, the task may give the new run another one.
    """
    inherited = inherited and bool(vocabulary)
    task = config.task().starting_from(vocabulary) if inherited else task_of(config, vocabulary)
    data = open_data(task, source, skip_bad=skip_bad)
    if data.config_values or data.vocabulary:
        config = with_values(config, data.config_values)
    if data.vocabulary and (inherited or not vocabulary):
        vocabulary = data.vocabulary
    return Bound(config, data, vocabulary)
