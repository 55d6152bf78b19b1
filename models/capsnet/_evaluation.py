"""Accuracy, the confusion matrix, and pictures of what the capsules hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from models._batching import groups, padded, spread
from models.capsnet._examples import Examples
from models.capsnet._objective import CLASSIFY, DRAW, DRAWN_AT_ONCE
from train import Evaluation, Run
from train.data import write_image

_TRAINING_EXAMPLES = 1000
"""How many are scored where nothing is held out."""
_PICTURES = 10
_TABLE_CLASSES = 50
_SWEEP = np.linspace(-0.25, 0.25, DRAWN_AT_ONCE, dtype=np.float32)

Row = dict[str, str | Path]


def classify(images: Sequence[np.ndarray], batch_size: int, run: Run) -> np.ndarray:
    """The class capsules of up to `batch_size` images."""
    return run(CLASSIFY, padded(images, batch_size))[: len(images)]


def ranking(capsules: np.ndarray) -> list[int]:
    """The classes of one example, the longest capsule first."""
    return np.argsort(-np.linalg.norm(capsules, axis=-1), kind="stable").tolist()


def evaluate(
    examples: Examples, classes: Sequence[str], run: Run, folder: Path, *, held_out: bool
) -> Evaluation:
    config = examples.config
    count = len(examples) if held_out else min(len(examples), _TRAINING_EXAMPLES)
    confusion: Counter[tuple[int, int]] = Counter()
    shown: dict[int, tuple[int, np.ndarray]] = {}
    correct = 0
    for index, truth, capsules in _results(examples, count, run):
        guess = set(ranking(capsules)[: config.num_targets])
        correct += guess == truth
        confusion.update((label, label) for label in truth & guess)
        confusion.update(zip(sorted(truth - guess), sorted(guess - truth), strict=False))
        if len(shown) < _PICTURES:
            shown.setdefault(examples.items.labels[index, 0], (index, capsules))

    matrix = [[confusion[i, j] for j in range(len(classes))] for i in range(len(classes))]
    pictures = _Pictures(examples, classes, run, folder)
    chosen = [shown[label] for label in sorted(shown)]
    tables = {
        "Confusion: true classes in rows": _confusion_table(matrix, classes),
        "Reconstructions" if config.use_decoder else "Examples": [
            pictures.example(place, *pair) for place, pair in enumerate(chosen)
        ],
    }
    if config.use_decoder:
        title = f"Each dimension of a capsule, moved from {_SWEEP[0]:+.2f} to {_SWEEP[-1]:+.2f}"
        tables[title] = pictures.sweep([capsules for _, capsules in chosen[:2]])
    return Evaluation(
        {"accuracy" if held_out else "train_accuracy": correct / count},
        tables=tables,
        details={"classes": list(classes), "confusion_matrix": matrix},
    )


def _results(
    examples: Examples, count: int, run: Run
) -> Iterator[tuple[int, set[int], np.ndarray]]:
    """The index, true classes and class capsules of `count` evenly spaced examples."""
    size = examples.config.batch_size
    for indices in groups(spread(len(examples), count), size):
        batch = [examples.example(index) for index in indices]
        capsules = classify([example["image"] for example in batch], size, run)
        truths = [set(np.flatnonzero(example["present"]).tolist()) for example in batch]
        yield from zip(indices, truths, capsules, strict=True)


def _confusion_table(matrix: list[list[int]], classes: Sequence[str]) -> list[Row]:
    if len(classes) <= _TABLE_CLASSES:
        return [
            {"": name, **{other: str(n) for other, n in zip(classes, counts, strict=True)}}
            for name, counts in zip(classes, matrix, strict=True)
        ]
    mistakes = [
        (n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j
    ]
    return [
        {"true": classes[i], "taken for": classes[j], "times": str(n)}
        for n, i, j in sorted(mistakes, reverse=True)[:_TABLE_CLASSES]
    ]


class _Pictures:
    def __init__(self, examples: Examples, classes: Sequence[str], run: Run, folder: Path) -> None:
        self._examples, self._classes, self._run, self._folder = examples, classes, run, folder

    def example(self, place: int, index: int, capsules: np.ndarray) -> Row:
        """The input and, for each predicted class, what the decoder draws from its capsule."""
        config, example = self._examples.config, self._examples.example(index)
        guess = sorted(ranking(capsules)[: config.num_targets])
        row: Row = {
            "name": self._examples.items[index].name,
            "true": ", ".join(
                self._classes[c] for c in np.flatnonzero(example["present"]).tolist()
            ),
            "predicted": ", ".join(self._classes[c] for c in guess),
            "input": self._save(f"{place}_input", [example["image"]], 84),
        }
        if config.use_decoder:
            masked = np.zeros((DRAWN_AT_ONCE, *capsules.shape), np.float32)
            masked[range(len(guess)), guess] = capsules[guess]
            drawn = self._run(DRAW, masked)[: len(guess)]
            row["reconstruction"] = self._save(f"{place}_reconstruction", drawn, 84)
        return row

    def sweep(self, examples: Sequence[np.ndarray]) -> list[Row]:
        rows: list[Row] = [{"dimension": str(d)} for d in range(examples[0].shape[-1])]
        for place, capsules in enumerate(examples):
            label = ranking(capsules)[0]
            for dimension, row in enumerate(rows):
                masked = np.zeros((DRAWN_AT_ONCE, *capsules.shape), np.float32)
                masked[:, label] = capsules[label]
                masked[:, label, dimension] += _SWEEP
                picture = self._save(f"{place}_sweep_{dimension}", self._run(DRAW, masked), 28)
                row[f"example {place + 1}, as {self._classes[label]}"] = picture
        return rows

    def _save(self, name: str, pictures: Sequence[np.ndarray], least_height: int) -> Path:
        """Side by side, enlarged without smoothing. Of other channel counts, the mean."""
        strip = np.concatenate(pictures, axis=1)
        if strip.shape[2] != 3:
            strip = strip.mean(2, keepdims=True).repeat(3, axis=2)
        scale = -(-least_height // len(strip))
        path = self._folder / f"{name}.png"
        write_image(path, strip.repeat(scale, axis=0).repeat(scale, axis=1))
        return path
