"""Captions for the validation images, with their scores and a gallery."""

import dataclasses
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from models._batching import groups, spread
from models._text.scripts import scripts_of, segmented
from models.captioning._examples import Examples
from models.captioning._features import feature_batches
from models.captioning._keys import CaptioningKeys
from models.captioning._metrics import BYTES_PER_REFERENCE_WORD, caption_scores
from models.captioning._programs import Programs
from models.captioning._split import Split, sample_captions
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
    references = _References(split, indices, segmented)
    words = sum(len(one) for place in range(len(indices)) for one in references[place])
    return len(indices) * caption_bytes(config) + words * BYTES_PER_REFERENCE_WORD


def caption_bytes(config: CaptioningKeys) -> int:
    """What one image's caption takes as a list of words, as text and as an entry of the results."""
    return 512 + 32 * config.caption_words


def evaluation_programs(config: CaptioningKeys) -> Programs:
    """They find the best caption alone, whatever `predict` is asked for."""
    return Programs(dataclasses.replace(config, n_best=None))


def evaluate(
    examples: Examples, run: Run, folder: Path, cache: Path | None, *, held_out: bool
) -> Evaluation:
    config, split, programs = examples.config, examples.split, evaluation_programs(examples.config)
    indices = spread(len(split), config.eval_images if held_out else _TRAINING_IMAGES)
    features = feature_batches(config, run, split, indices, cache)
    texts: list[str] = []
    loss, tokens = 0.0, 0
    for group, rows in zip(groups(indices, programs.size), features, strict=True):
        names = [split.name(index) for index in group]
        texts += [best.text for (best,) in programs.caption(run, rows, names, examples.words)]
        given = [split.captions(index) for index in group]
        total, count = programs.score(run, rows, given, examples.words)
        loss, tokens = loss + total, tokens + count

    results = [
        {"image_id": split.image_id(index), "caption": text}
        for index, text in zip(indices, texts, strict=True)
    ]
    with (folder / "results.json").open("w") as file:
        json.dump(results, file, indent=1)
        file.write("\n")
    # The references decide what a word is, so that every tokeniser gets the same score for a text.
    units = str.split if scripts_of(sample_captions(split)).is_segmented else segmented
    captions = [list(map(sys.intern, units(text))) for text in texts]
    references = cast(Any, _References(split, indices, units))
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
            "caption": texts[place],
            "references": "\n".join(map(" ".join, split.captions(indices[place]))),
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
    units: Callable[[str], list[str]]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, place: int) -> list[list[str]]:
        return [self.units(" ".join(own)) for own in self.split.captions(self.indices[place])]
