"""What a data set decides about a run: the sizes in its config, and its vocabulary."""

from pathlib import Path
from typing import NamedTuple

from train.common._errors import InputError
from train.task._config import Config, with_values
from train.task._task import Data, Task, Vocabulary


class Bound(NamedTuple):
    config: Config
    data: Data
    vocabulary: Vocabulary


def task_of(config: Config, vocabulary: Vocabulary) -> Task:
    return config.task().with_vocabulary(vocabulary) if vocabulary else config.task()


def open_data(task: Task, source: str | Path | None, *, skip_bad: bool) -> Data:
    if source is None:
        return task.data(None, skip_bad=skip_bad)
    if not str(source):
        raise InputError("--data is empty. Name the data, or leave the flag out.")
    path = Path(source).expanduser()
    if path.is_fifo() or path.is_char_device() or path.is_socket():
        raise InputError(
            f"{source} is a pipe or a device, but data is read many times. Save it to a file."
        )
    return task.data(str(source), skip_bad=skip_bad)


def bind(
    config: Config,
    source: str | Path | None,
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
