"""Classifying a user's inputs, for the `predict` command and for Python."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models._batching import groups
from models.capsnet._evaluation import classify, ranking, results_bytes
from models.capsnet._examples import example_bytes
from models.capsnet._keys import CapsNetKeys
from models.capsnet._objective import classifier
from train import Prediction, Predictor, Program, Run
from train.data import Items

_PREDICTIONS = "predictions.jsonl"


@dataclass(frozen=True)
class Classifying:
    config: CapsNetKeys
    classes: Sequence[str]
    items: Items
    reader_bytes: int
    notes: Sequence[str]

    def prediction(self, output: Path) -> Prediction:
        def write(run: Run) -> int:
            with (output / _PREDICTIONS).open("w") as file:
                for name, result in self._results(run):
                    file.write(json.dumps({"file": name, **result}) + "\n")
            return len(self.items)

        return Prediction([self._program], write, self._host_bytes, self.notes, [_PREDICTIONS])

    def predictor(self) -> Predictor:
        def results(run: Run) -> list[dict[str, Any]]:
            return [result for _, result in self._results(run)]

        return Predictor([self._program], results, self._host_bytes, self.notes)

    @property
    def _batch_size(self) -> int:
        """Rounded up to a power of two, so that lists of many lengths share a few plans."""
        return min(self.config.batch_size, 1 << (len(self.items) - 1).bit_length())

    @property
    def _program(self) -> Program:
        size = self._batch_size
        return classifier(self.config, size, results_bytes(self.config, size))

    @property
    def _host_bytes(self) -> int:
        return self.reader_bytes + example_bytes(self.config)

    def _results(self, run: Run) -> Iterator[tuple[str, dict[str, Any]]]:
        for items in groups(self.items, self._batch_size):
            found = classify([item.values for item in items], self._batch_size, run)
            for item, capsules in zip(items, found, strict=True):
                yield item.name, self._describe(capsules)

    def _describe(self, capsules: np.ndarray) -> dict[str, Any]:
        order, scores = ranking(capsules), np.linalg.norm(capsules, axis=-1).tolist()
        return {
            "class": self.classes[order[0]],
            "classes": [self.classes[c] for c in order[: self.config.num_targets]],
            "scores": {self.classes[c]: round(scores[c], 6) for c in order},
        }
