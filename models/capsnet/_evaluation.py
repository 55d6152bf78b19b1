"""Accuracy, the confusion matrix, and pictures of what the capsules hold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from models._batching import groups, padded, spread
from models.capsnet._confusion import Confusion, matrix_bytes
from models.capsnet._examples import Examples
from models.capsnet._keys import CapsNetKeys
from models.capsnet._objective import CLASSIFY, DRAW, DRAWN_AT_ONCE, classifier, painter
from train import Evaluation, Program, Run
from train.data import write_image

_TRAINING_EXAMPLES = 1000
"""How many are scored during training where nothing is held out."""
_PICTURES = 10
_EXAMPLE_HEIGHT, _SWEEP_HEIGHT = 84, 28
"""Pictures are enlarged to at least these heights, while their width stays within the next."""
_ENLARGED_WIDTH = 1024
_BYTES_PER_CLASS = 512
"""Its name and score in the lists, the ranking and the JSON text of one example."""
_SWEEP = np.linspace(-0.25, 0.25, DRAWN_AT_ONCE, dtype=np.float32)

Row = dict[str, str | Path]


def evaluation_programs(config: CapsNetKeys) -> list[Program]:
    held = results_bytes(config, config.batch_size) + matrix_bytes(config.num_classes)
    held += max(
        _strip_bytes(config, config.num_targets, _EXAMPLE_HEIGHT),
        _strip_bytes(config, DRAWN_AT_ONCE, _SWEEP_HEIGHT) if config.use_decoder else 0,
    )
    programs = [classifier(config, config.batch_size, held)]
    return [*programs, painter(config, held)] if config.use_decoder else programs


def results_bytes(config: CapsNetKeys, batch_size: int) -> int:
    """The host memory for the capsules of two batches and of the pictures, and for the classes."""
    capsules = (2 * batch_size + _PICTURES) * 4 * config.class_width
    return config.num_classes * (capsules + _BYTES_PER_CLASS)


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
    confusion = Confusion(classes)
    shown: dict[int, tuple[int, np.ndarray]] = {}
    correct = 0
    for index, truth, capsules in _results(examples, count, run):
        guess = set(ranking(capsules)[: config.num_targets])
        correct += guess == truth
        confusion.add(truth, guess)
        if len(shown) < _PICTURES:
            # A copy, because the view would keep its whole batch alive.
            shown.setdefault(examples.items.labels[index, 0], (index, capsules.copy()))

    pictures = _Pictures(examples, classes, run, folder)
    chosen = [shown[label] for label in sorted(shown)]
    tables: dict[str, Sequence[Mapping[str, str | Path]]] = {
        "Confusion: true classes in rows": confusion.table(),
        "Reconstructions" if config.use_decoder else "Examples": [
            pictures.example(place, *pair) for place, pair in enumerate(chosen)
        ],
    }
    if config.use_decoder:
        title = f"Each dimension of a capsule, moved from {_SWEEP[0]:+.2f} to {_SWEEP[-1]:+.2f}"
        tables[title] = pictures.sweep([capsules for _, capsules in chosen[:2]])
    name = "accuracy" if held_out and not examples.learnt else "train_accuracy"
    return Evaluation({name: correct / count}, tables=tables, details=confusion.details())


def _results(
    examples: Examples, count: int, run: Run
) -> Iterator[tuple[int, set[int], np.ndarray]]:
    """The index, true classes and class capsules of `count` evenly spaced examples."""
    size = examples.config.batch_size
    for indices in groups(spread(len(examples), count), size):
        images, truths = [], []
        for example in map(examples.example, indices):
            images.append(example["image"])
            truths.append(set(np.flatnonzero(example["present"]).tolist()))
        yield from zip(indices, truths, classify(images, size, run), strict=True)


def _scale(height: int, width: int, least_height: int) -> int:
    return max(1, min(math.ceil(least_height / height), _ENLARGED_WIDTH // width))


def _strip_bytes(config: CapsNetKeys, count: int, least_height: int) -> int:
    """The host memory that saving `count` pictures side by side takes: a few float32 copies."""
    height, width, channels = config.shape
    scale = _scale(height, count * width, least_height)
    return 4 * count * height * width * (2 * channels + 5 * 3 * scale**2)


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
            "input": self._save(f"{place}_input", [example["image"]], _EXAMPLE_HEIGHT),
        }
        if config.use_decoder:
            masked = np.zeros((DRAWN_AT_ONCE, *capsules.shape), np.float32)
            masked[range(len(guess)), guess] = capsules[guess]
            drawn = self._run(DRAW, masked)[: len(guess)]
            row["reconstruction"] = self._save(f"{place}_reconstruction", drawn, _EXAMPLE_HEIGHT)
        return row

    def sweep(self, examples: Sequence[np.ndarray]) -> list[Row]:
        rows: list[Row] = [{"dimension": str(d)} for d in range(examples[0].shape[-1])]
        for place, capsules in enumerate(examples):
            label = ranking(capsules)[0]
            for dimension, row in enumerate(rows):
                masked = np.zeros((DRAWN_AT_ONCE, *capsules.shape), np.float32)
                masked[:, label] = capsules[label]
                masked[:, label, dimension] += _SWEEP
                picture = self._save(
                    f"{place}_sweep_{dimension}", self._run(DRAW, masked), _SWEEP_HEIGHT
                )
                row[f"example {place + 1}, as {self._classes[label]}"] = picture
        return rows

    def _save(self, name: str, pictures: Sequence[np.ndarray], least_height: int) -> Path:
        """Side by side, enlarged without smoothing. Of other channel counts, the mean."""
        strip = np.concatenate(pictures, axis=1)
        if strip.shape[2] != 3:
            strip = strip.mean(2, keepdims=True).repeat(3, axis=2)
        scale = _scale(len(strip), strip.shape[1], least_height)
        path = self._folder / f"{name}.png"
        write_image(path, strip.repeat(scale, axis=0).repeat(scale, axis=1))
        return path
