"""Chooses between a workdir's best checkpoint and a newer one that has not yet competed."""

import contextlib
import tempfile
from pathlib import Path

from snugfit import DoesNotFitError
from train.common._console import say, status
from train.common._errors import InputError
from train.common._formats import Format
from train.data._request import Request, reading
from train.planning._planning import Planning
from train.runtime._devices import start_devices
from train.task._task import Evaluation
from train.weights._trained import Trained, with_weights
from train.weights._weights import SavedStep, Weights
from train.workdir._best import beats, scores_of
from train.workdir._log import Log

_VERDICT_FORMAT = Format()


def with_best_weights(trained: Trained, limit: str | int | None, devices: int | None) -> Trained:
    newest, best = trained.weights, trained.rival
    if best is None:
        return trained
    standing = best.workdir.standing(best.step)
    if not (standing and standing.judged_step == newest.step):
        try:
            if _newest_wins(trained, best, limit, devices):
                return with_weights(trained, newest)
        except (InputError, DoesNotFitError, OSError) as error:
            log = Log(best.workdir.path / "evaluations.jsonl", best.workdir.path / "cache")
            if log.last().get("step") != newest.step:
                cause = str(error).partition("\n")[0]
                say(
                    f"Using the newest checkpoint, step {newest.step}. It could not be compared "
                    f"with the best one so far, step {best.step}: {cause}"
                )
                return with_weights(trained, newest)
    say(f"Using the best checkpoint, step {best.step}. --newest takes step {newest.step}.")
    return with_weights(trained, best)


def _newest_wins(
    trained: Trained, best: SavedStep, limit: str | int | None, devices: int | None
) -> bool:
    """The verdict is kept in the workdir's cache, where that can be written."""
    file, pair = best.workdir.path / "cache/verdict.json", [best, trained.weights]
    between = [weights.digest() for weights in pair]
    with contextlib.suppress(InputError, OSError, KeyError):
        if (verdict := _VERDICT_FORMAT.read(file))["between"] == between:
            return bool(verdict["newest_wins"])
    say(f"Scoring step {trained.weights.step} against step {best.step}. --newest skips this.")
    older, newer = _evaluations(trained, pair, limit, devices)
    if newer.best_metric not in newer.metrics:
        raise InputError("The run's data has no validation split.")
    wins = beats(newer, scores_of(older))
    with contextlib.suppress(OSError):
        _VERDICT_FORMAT.write(file, {"between": between, "newest_wins": wins})
    return wins


def _evaluations(
    trained: Trained, contenders: list[Weights], limit: str | int | None, devices: int | None
) -> list[Evaluation]:
    """As training would have scored them, whatever keys this command changes."""
    config, found = trained.stored_config, start_devices(devices, limit)
    planning = Planning(config, found, limit, trained.weights.vocabulary())
    task, shapes = planning.programs.task, planning.programs.model.shapes
    with reading(Request(planning.limit_bytes, download=False)):
        data = trained.own_data(task, skip_bad=True)
    _, executables = planning.inference(task.evaluation_programs(), data.reader_bytes)

    def evaluate(weights: Weights) -> Evaluation:
        variables = weights.loader(task, shapes)(executables.variable_places)
        with tempfile.TemporaryDirectory() as folder, status(f"Scoring step {weights.step}"):
            return task.evaluate(data, executables.runner(variables, config.seed), Path(folder))

    return list(map(evaluate, contenders))
