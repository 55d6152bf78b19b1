"""Captions for a user's images: as `predictions.jsonl` and a gallery, or as a list."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from models._batching import groups
from models._given import given_image
from models._inputs import input_images
from models._text.n_best import beam_notes
from models.captioning._evaluation import caption_bytes, thumbnail
from models.captioning._examples import crop_bytes
from models.captioning._keys import CaptioningKeys
from models.captioning._programs import Caption, Programs
from models.captioning._words import Words
from train import Prediction, Predictor, Run, write_gallery
from train.data import Fingerprint, image_reader_bytes

_GALLERY_ROWS = 1000
_PREDICTIONS = "predictions.jsonl"


def prediction(
    config: CaptioningKeys, words: Words, source: Path, output: Path, *, skip_bad: bool
) -> Prediction:
    folder, survey = input_images(source, output, skip_bad=skip_bad)
    paths = list(survey.sizes)
    pictures = [f"gallery_images/{n}.jpg" for n in range(min(len(paths), _GALLERY_ROWS))]

    def write(run: Run) -> int:
        rows: list[dict[str, str | Path]] = []
        names = [path.name for path in paths]
        records = _records(config, words, run, names, lambda index: survey.read(paths[index]))
        # A file's name may not be UTF-8, and JSON reads those escapes.
        with (output / _PREDICTIONS).open("w", encoding="utf-8", errors="backslashreplace") as file:
            for path, record in zip(paths, records, strict=True):
                name = path.relative_to(folder).as_posix()
                file.write(json.dumps({"file": name} | record, ensure_ascii=False) + "\n")
                if len(rows) < len(pictures):
                    image = thumbnail(survey.read(path), output / pictures[len(rows)])
                    rows.append({"image": image, "file": name, "caption": _shown(record)})
        write_gallery(output, f"{len(rows)} of {len(paths)} images", rows)
        return len(paths)

    # Each row of the gallery exists as a row, as the template's cells and in the page's text.
    gallery_bytes = 3 * len(pictures) * (config.n_best or 1) * caption_bytes(config)
    return Prediction(
        Programs(config).for_prediction(),
        write,
        survey.reader_bytes + crop_bytes(config) + gallery_bytes,
        [*survey.notes, *beam_notes(config.beam_size, config.n_best)],
        [_PREDICTIONS, "index.html", *pictures],
    )


def predictor(config: CaptioningKeys, words: Words, inputs: Sequence[Any]) -> Predictor:
    def read(index: int) -> np.ndarray:
        return given_image(inputs[index], f"inputs[{index}]")

    names, sizes = [], []
    for index, given in enumerate(inputs):
        pixels, is_file = read(index), isinstance(given, str | os.PathLike)
        names.append(Path(given).name if is_file else str(Fingerprint(pixels)))
        sizes.append(pixels.shape[:2])
    results_bytes = len(inputs) * (config.n_best or 1) * caption_bytes(config)
    return Predictor(
        Programs(config).for_prediction(),
        lambda run: list(_records(config, words, run, names, read)),
        image_reader_bytes(sizes) + crop_bytes(config) + results_bytes,
        beam_notes(config.beam_size, config.n_best),
    )


def _records(
    config: CaptioningKeys,
    words: Words,
    run: Run,
    names: Sequence[str],
    read: Callable[[int], np.ndarray],
) -> Iterator[dict[str, Any]]:
    programs = Programs(config)
    for group in groups(range(len(names)), programs.size):
        features = programs.encode(run, map(read, group))
        for ranked in programs.caption(run, features, [names[index] for index in group], words):
            others = {"n_best": list(map(_record, ranked))} if config.n_best else {}
            yield _record(ranked[0]) | others


def _record(caption: Caption) -> dict[str, Any]:
    return {"caption": caption.text, "log_probability": round(caption.log_probability, 4)}


def _shown(record: dict[str, Any]) -> str:
    lines = (f"{one['caption']} ({one['log_probability']:.2f})" for one in record.get("n_best", ()))
    return "\n".join(lines) or record["caption"]
