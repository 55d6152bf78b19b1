"""What a data set decides about a run: the sizes in its config, and its vocabulary."""

from pathlib import Path
from typing import NamedTuple

from train._config import Config, with_values
from train._task import Data, Task, Vocabulary


class Bound(NamedTuple):
    config: Config
    data: Data
    vocabulary: Vocabulary


def task_of(config: Config, vocabulary: Vocabulary) -> Task:
    return config.task().with_vocabulary(vocabulary) if vocabulary else config.task()


def bind(
    config: Config, source: str | Path | None, vocabulary: Vocabulary, *, skip_bad: bool
) -> Bound:
    """Opens the data. A `vocabulary` from earlier training stays: the weights depend on it."""
    source = None if source is None else str(source)
    data = task_of(config, vocabulary).data(source, skip_bad=skip_bad)
    if data.config_values or data.vocabulary:
        config, vocabulary = with_values(config, data.config_values), vocabulary or data.vocabulary
    return Bound(config, data, vocabulary)
