"""Captions for a user's images, as `predictions.jsonl` and a gallery."""

import json
from pathlib import Path

from models._batching import groups
from models.captioning._config import CaptioningConfig
from models.captioning._evaluation import thumbnail
from models.captioning._examples import Words
from models.captioning._programs import Programs
from train import InputError, Prediction, Run, write_gallery
from train.data import find_images, read_image, survey_images

_GALLERY_ROWS = 1000


def prediction(
    config: CaptioningConfig, words: Words, source: Path, output: Path, *, skip_bad: bool
) -> Prediction:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check --input.")
    folder, paths = (source, find_images(source)) if source.is_dir() else (source.parent, [source])
    pictures = output / "gallery_images"
    paths = [path for path in paths if path.parent.resolve() != pictures.resolve()]
    survey, programs = survey_images(paths, skip_bad=skip_bad), Programs(config)
    if not survey.sizes:
        raise InputError(f"{source} holds no readable images. Check --input.")

    def write(run: Run) -> int:
        output.mkdir(parents=True, exist_ok=True)
        rows: list[dict[str, str | Path]] = []
        with (output / "predictions.jsonl").open("w") as file:
            for group in groups(survey.sizes, programs.size):
                features = programs.encode(run, map(read_image, group))
                found = programs.caption(run, features, [path.name for path in group], words)
                for path, (caption, score) in zip(group, found, strict=True):
                    name, text = path.relative_to(folder).as_posix(), " ".join(caption)
                    line = {"file": name, "caption": text, "log_probability": round(score, 4)}
                    file.write(json.dumps(line) + "\n")
                    if len(rows) < _GALLERY_ROWS:
                        image = thumbnail(read_image(path), pictures / f"{len(rows)}.jpg")
                        rows.append({"image": image, "file": name, "caption": text})
        write_gallery(output, f"{len(rows)} of {len(survey.sizes)} images", rows)
        return len(survey.sizes)

    return Prediction(programs.for_prediction(), write, survey.reader_bytes, survey.notes)
