"""Captions for a user's images, as `predictions.jsonl` and a gallery."""

import json
from pathlib import Path

from models._batching import groups
from models._inputs import input_images
from models.captioning._evaluation import caption_bytes, thumbnail
from models.captioning._examples import Words, crop_bytes
from models.captioning._keys import CaptioningKeys
from models.captioning._programs import Programs
from train import Prediction, Run, write_gallery

_GALLERY_ROWS = 1000
_PREDICTIONS = "predictions.jsonl"


def prediction(
    config: CaptioningKeys, words: Words, source: Path, output: Path, *, skip_bad: bool
) -> Prediction:
    (folder, survey), programs = input_images(source, output, skip_bad=skip_bad), Programs(config)
    pictures = [f"gallery_images/{n}.jpg" for n in range(min(len(survey.sizes), _GALLERY_ROWS))]

    def write(run: Run) -> int:
        rows: list[dict[str, str | Path]] = []
        with (output / _PREDICTIONS).open("w") as file:
            for group in groups(survey.sizes, programs.size):
                features = programs.encode(run, map(survey.read, group))
                found = programs.caption(run, features, [path.name for path in group], words)
                for path, (caption, score) in zip(group, found, strict=True):
                    name, text = path.relative_to(folder).as_posix(), " ".join(caption)
                    line = {"file": name, "caption": text, "log_probability": round(score, 4)}
                    file.write(json.dumps(line) + "\n")
                    if len(rows) < len(pictures):
                        image = thumbnail(survey.read(path), output / pictures[len(rows)])
                        rows.append({"image": image, "file": name, "caption": text})
        write_gallery(output, f"{len(rows)} of {len(survey.sizes)} images", rows)
        return len(survey.sizes)

    # Each row of the gallery exists as a row, as the template's cells and in the page's text.
    held = survey.reader_bytes + crop_bytes(config) + 3 * len(pictures) * caption_bytes(config)
    files = [_PREDICTIONS, "index.html", *pictures]
    return Prediction(programs.for_prediction(), write, held, survey.notes, files)
