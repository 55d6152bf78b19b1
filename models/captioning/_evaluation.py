"""Captions for the validation images, with their scores and a gallery."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from models._batching import groups, spread
from models.captioning._examples import Examples, Split
from models.captioning._features import feature_batches
from models.captioning._keys import CaptioningKeys
from models.captioning._metrics import BYTES_PER_REFERENCE_WORD, caption_scores
from models.captioning._programs import Programs
from train import Evaluation, Run
from train.data import resize_image, write_image

_TRAINING_IMAGES = 64
"""How many are scored during training where nothing is held out."""
_GALLERY_ROWS = 12
_THUMBNAIL_SIDE = 256


def evaluation_bytes(examples: Examples) -> int:
    """The host memory that scoring `examples` takes, beyond reading their images."""
    config, split = examples.config, examples.split
    indices = spread(len(split), config.eval_images)
    words = sum(len(caption) for index in indices for caption in split.captions(index))
    return len(indices) * caption_bytes(config) + words * BYTES_PER_REFERENCE_WORD


def caption_bytes(config: CaptioningKeys) -> int:
    """What one image's caption takes as a list of words, as text and as an entry of the results."""
    return 512 + 32 * config.caption_words


def evaluate(
    examples: Examples, run: Run, folder: Path, cache: Path | None, *, held_out: bool
) -> Evaluation:
    config, split, programs = examples.config, examples.split, Programs(examples.config)
    indices = spread(len(split), config.eval_images if held_out else _TRAINING_IMAGES)
    features = feature_batches(config, run, split, indices, cache)
    captions: list[list[str]] = []
    loss, tokens = 0.0, 0
    for group, rows in zip(groups(indices, programs.size), features, strict=True):
        names = [split.name(index) for index in group]
        captions += [words for words, _ in programs.caption(run, rows, names, examples.words)]
        given = [split.captions(index) for index in group]
        total, count = programs.score(run, rows, given, examples.words)
        loss, tokens = loss + total, tokens + count

    results = [
        {"image_id": split.image_id(index), "caption": " ".join(words)}
        for index, words in zip(indices, captions, strict=True)
    ]
    with (folder / "results.json").open("w") as file:
        json.dump(results, file, indent=1)
        file.write("\n")
    references = cast(Any, _References(split, indices))
    scores = caption_scores(captions, references)
    # What the captions score on other images: a model that ignores the image gets this much.
    order = np.random.default_rng(0).permutation(len(captions))
    shuffled = [captions[place] for place in np.roll(order, 1)[order.argsort()]]
    scores["cider_shuffled"] = caption_scores(shuffled, references)["cider"]
    prefix = "" if held_out else "train_"
    metrics = {prefix + name: value for name, value in scores.items()}
    metrics["val_loss" if held_out else "train_loss"] = loss / max(tokens, 1)
    gallery = [
        {
            "image": thumbnail(split.image(indices[place]), folder / f"{row}.jpg"),
            "name": split.name(indices[place]),
            "caption": " ".join(captions[place]),
            "references": "\n".join(map(" ".join, references[place])),
        }
        for row, place in enumerate(spread(len(indices), _GALLERY_ROWS))
    ]
    return Evaluation(
        metrics,
        cast(Any, gallery),
        details={"examples": len(indices)},
        best_metric="cider" if held_out else None,
        second_metric="rouge_l" if held_out else None,
    )


def thumbnail(pixels: np.ndarray, path: Path) -> Path:
    height, width, _ = pixels.shape
    scale = _THUMBNAIL_SIDE / max(height, width)
    write_image(path, resize_image(pixels, *(max(1, round(scale * n)) for n in (height, width))))
    return path


@dataclass(frozen=True)
class _References:
    """Read when they are asked for, so that they are never all in memory as words."""

    split: Split
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, place: int) -> list[list[str]]:
        return self.split.captions(self.indices[place])
