"""Which of a user's files a prediction reads."""

from collections.abc import Sequence
from pathlib import Path

from train import InputError
from train.data import ImageSurvey, counted, find_images, is_result, survey_images


def without_results(paths: Sequence[Path], notes: list[str]) -> list[Path]:
    """Leaves out what earlier predictions wrote, unless the user named nothing else."""
    results = set(filter(is_result, paths))
    if len(results) in (0, len(paths)):
        return list(paths)
    notes.append(f"Left out {counted(len(results), 'earlier result')}, such as {min(results)}.")
    return [path for path in paths if path not in results]


def input_images(source: Path, *, skip_bad: bool) -> tuple[Path, ImageSurvey]:
    """The folder that the images are named from, and the readable images at or below `source`."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Check --input.")
    folder, paths = (source, find_images(source)) if source.is_dir() else (source.parent, [source])
    notes: list[str] = []
    survey = survey_images(without_results(paths, notes), skip_bad=skip_bad)
    if not survey.sizes:
        raise InputError(f"{source} holds no readable images. Check --input.")
    return folder, ImageSurvey(survey.sizes, (*notes, *survey.notes))
