"""Which examples `eval` scores, and whether their scores may be called held-out."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from train._fingerprint import agree, fingerprint
from train._task import Data
from train._trained import Trained

_MOST_IN_OTHER_DATA, _MOST_IN_OWN_SPLIT = 0.1, 0.5
"""The share of a held-out set that may repeat training examples, as short phrases do by nature."""


@dataclass(frozen=True)
class Scored:
    data: Data
    """Its `validation` holds the examples."""
    training_examples: int
    held_out: bool

    def named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        if self.held_out:
            return dict(metrics)
        plain = {name.removeprefix("val_").removeprefix("train_"): v for name, v in metrics.items()}
        return {f"train_{name}": value for name, value in plain.items()}


def examples_to_score(data: Data, trained: Trained, *, named: bool) -> Scored:
    """The validation split, or all of a set that has none. `named` data was given by `--data`."""
    own = not named or agree(trained.fingerprint, fingerprint(data))
    if len(data.validation) and (own or data.unsplit is None):
        examples, all_trained = data.validation, False
    elif named or hasattr(data.train, "digest"):
        examples, all_trained = data.train if data.unsplit is None else data.unsplit, own
    else:  # The task's evaluation brings its own examples.
        return Scored(data, 0, held_out=True)
    count = len(examples) if all_trained else trained.weights.trained_on().count_in(examples)
    held_out = count <= len(examples) * (_MOST_IN_OWN_SPLIT if own else _MOST_IN_OTHER_DATA)
    notes = list(data.notes)
    if count:
        names = "" if held_out else ", so the scores are named train_*"
        notes.append(f"The model trained on {count} of these {len(examples)} examples{names}.")
    return Scored(dataclasses.replace(data, validation=examples, notes=notes), count, held_out)
