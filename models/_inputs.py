"""Which of a user's images a prediction reads."""

from collections.abc import Callable, Sequence
from pathlib import Path

from train import InputError
from train.data import ImageSurvey, counted, find_images, is_result, survey_images


def input_files(
    source: Path, output: Path, find: Callable[[Path], list[Path]]
) -> tuple[Path, list[Path], list[str]]:
    """The folder that the files are named from, the files at or below `source`, and notes.

    Where `output` lies inside `source`, earlier results are left out.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist. Check --input.")
    folder, paths = (source, find(source)) if source.is_dir() else (source.parent, [source])
    notes = []
    results = set(filter(is_result, paths)) if source.resolve() in output.resolve().parents else ()
    if results:
        paths = [path for path in paths if path not in results]
        notes.append(f"Left out {counted(len(results), 'earlier result')}, such as {min(results)}.")
    return folder, paths, notes


def input_images(source: Path, output: Path, *, skip_bad: bool) -> tuple[Path, ImageSurvey]:
    """The folder that the images are named from, and those of `input_files` that are readable."""
    folder, paths, notes = input_files(source, output, find_images)
    survey = survey_images(paths, skip_bad=skip_bad)
    if not survey.sizes:
        raise no_images(source, notes)
    return folder, ImageSurvey(survey.sizes, (*notes, *survey.notes))


def no_images(source: Path, notes: Sequence[str]) -> InputError:
    return InputError(" ".join([f"{source} holds no readable images.", *notes, "Check --input."]))
