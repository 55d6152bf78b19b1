"""`eval` and `predict`: runs that load the weights alone, planned under a limit like any other."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from snugfit.machine import Devices
from train.common._console import format_metrics, print_tables, say
from train.common._errors import InputError
from train.common._formats import Format
from train.common._outputs import OutputFolder, OwnFolder, is_result
from train.data._request import Request, reading
from train.planning._size_keys import naming_sizes
from train.reports._page import write_gallery_page
from train.reports._report import observations
from train.task._binding import open_data
from train.task._config import Config, default_values, keys_of, with_values
from train.task._task import Data
from train.weights._held_out import examples_to_score
from train.weights._runner import Runner
from train.weights._trained import Trained
from train.workdir._best import scores_of
from train.workdir._origin import lasting_path

_SCORES_FORMAT = Format()


def evaluate(
    trained: Trained,
    source: Any,
    gallery: OutputFolder | OwnFolder,
    limit: str | int | None,
    devices: Devices,
    *,
    split: str | None,
    skip_bad: bool,
) -> dict[str, Any]:
    """Scores the run's own validation data, or `source`, and writes a gallery."""
    config = _config_for_eval(trained, source)
    model = Runner(trained, config, limit, devices)
    with naming_sizes(config):
        data = _data_for_eval(model, trained, source, split, skip_bad)
        scored = examples_to_score(data, trained, split, named=source is not None)
        programs = model.task.evaluation_programs()
    data, step = scored.data, trained.weights.step
    with gallery.staging() as folder:
        for note in data.notes:
            say(note)
        evaluation, report = model.run_observed(
            programs,
            data.reader_bytes,
            lambda run: model.task.evaluate(data, run, folder),
            at_once=len(programs),
        )
        metrics = scored.named(scores_of(evaluation))
        write_gallery_page(folder, step, dataclasses.replace(evaluation, metrics=metrics))
    print_tables(evaluation.tables)
    say(f"Step {step}: {format_metrics(metrics)}")
    say(f"Samples: {gallery.path / 'index.html'}")
    counts = {"examples": len(data.validation), "training_examples": scored.training_examples}
    memory = {"peak_bytes": report.peak_bytes, **observations(report)}
    return _SCORES_FORMAT.stamped(
        {"step": step, "split": scored.split, **counts, **memory, **metrics, **evaluation.details}
    )


def predict(
    trained: Trained,
    source: Path,
    output: Path,
    limit: str | int | None,
    devices: Devices,
    *,
    skip_bad: bool,
) -> None:
    model = Runner(trained, trained.config, limit, devices, alone=True)
    results = OutputFolder(output, _inputs(source, output))
    with _rereadable(source) as readable, results.staging() as folder:
        with naming_sizes(trained.config), reading(Request(model.limit_bytes)):
            job = model.task.prediction(readable, folder, skip_bad=skip_bad)
        results.refuse_replacing(job.files)
        for note in job.notes:
            say(note)
        count, _ = model.run_observed(job.programs, job.reader_bytes, job.write)
    say(f"Wrote {count} result{'s' * (count != 1)} to {output}.")


def _config_for_eval(trained: Trained, source: Any) -> Config:
    """It scores every example, and reads other data without the keys of the run's own."""
    config = trained.stored_config
    values: dict[str, Any] = dict.fromkeys(keys_of(config, "subset_keys"))
    if source is not None and lasting_path(source) not in trained.data_places:
        defaults = default_values(config)
        values |= {key: defaults[key] for key in keys_of(config, "data_keys")}
    return with_values(config, values | dict(trained.overrides))


def _data_for_eval(
    model: Runner, trained: Trained, source: Any, split: str | None, skip_bad: bool
) -> Data:
    """The test split is read only where it may be scored, since it may well lack its targets."""

    def opened(*, test: bool) -> Data:
        with reading(Request(model.limit_bytes, test)):
            if source is None:
                return trained.own_data(model.task, skip_bad=skip_bad)
            return open_data(model.task, source, skip_bad=skip_bad)

    if split or source is None:
        return opened(test=split == "test")
    try:
        return opened(test=True)
    except InputError:
        data = opened(test=False)
        if len(data.validation) and (
            data.unsplit is None or lasting_path(source) in trained.data_places
        ):
            return data
        raise


def _inputs(source: Path, output: Path) -> Iterator[Path]:
    """Whatever a prediction may read. Where it writes among its inputs, results are not inputs."""
    among = output.resolve().is_relative_to(source.resolve())
    yield source
    yield from (path for path in source.rglob("*") if not (among and is_result(path)))


@contextlib.contextmanager
def _rereadable(source: Path) -> Iterator[Path]:
    """Inputs are read twice, to check them and to use them, so a pipe is copied to a file."""
    if source.is_fifo():
        with tempfile.TemporaryDirectory() as folder:
            with source.open("rb") as pipe, (copy := Path(folder, source.name)).open("wb") as file:
                shutil.copyfileobj(pipe, file)
            yield copy
    elif source.exists() and not (source.is_file() or source.is_dir()):
        raise InputError(f"{source} is no file, folder or pipe. Check --input.")
    else:
        yield source
