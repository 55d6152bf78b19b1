"""Which examples `eval` scores, and whether their scores may be called held-out."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from train.common._errors import InputError
from train.task._task import Data
from train.weights._trained import Trained
from train.workdir._fingerprint import agree, differ, fingerprint

_MOST_IN_OTHER_DATA, _MOST_IN_OWN_SPLIT = 0.1, 0.5
"""The share of a held-out set that may repeat training examples, as short phrases do by nature."""


@dataclass(frozen=True)
class Scored:
    data: Data
    """Its `validation` holds the examples."""
    split: str | None
    """None where all of a set without splits is scored."""
    training_examples: int
    held_out: bool

    def named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        if self.held_out:
            return dict(metrics)
        plain = {name.removeprefix("val_").removeprefix("train_"): v for name, v in metrics.items()}
        return {f"train_{name}": value for name, value in plain.items()}


def examples_to_score(data: Data, trained: Trained, split: str | None, *, named: bool) -> Scored:
    """`named` data was given by `--data`. Without a `split`, the best held-out one."""
    found = fingerprint(data)
    own = agree(trained.fingerprint, found) if named else not differ(trained.fingerprint, found)
    if split is None and len(data.validation) and (own or not named or data.unsplit is None):
        split = "validation"
    elif split is None and len(data.test):
        split = "test"
    if split:
        examples, all_trained = getattr(data, split), own and split == "train"
        if not len(examples):
            remedy = f"Choose another --split, or name its files with the key {split}_files."
            raise InputError("\n".join([f"The data has no {split} split. {remedy}", *data.notes]))
    elif named or hasattr(data.train, "digest"):
        examples, all_trained = data.train if data.unsplit is None else data.unsplit, own
    else:  # The task's evaluation brings its own examples.
        return Scored(data, None, 0, held_out=True)
    count = len(examples) if all_trained else trained.weights.trained_on().count_in(examples)
    held_out = count <= len(examples) * (_MOST_IN_OWN_SPLIT if own else _MOST_IN_OTHER_DATA)
    notes = [*data.notes, f"Scoring {f'the {split} split' if split else 'every example'}."]
    if not (own or named):
        notes.append("The training examples there are no longer those that it was trained on.")
    if count:
        names = "" if held_out else ", so the scores are named train_*"
        notes.append(f"The model trained on {count} of these {len(examples)} examples{names}.")
    return Scored(
        dataclasses.replace(data, validation=examples, notes=notes), split, count, held_out
    )
