"""A sweep from top to bottom: check, number, survey, plan, train, rank."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from train.common._console import say
from train.common._errors import DiskFullError, InputError, is_disk_full, local_path
from train.sweep._comparison import Meaning
from train.sweep._defaults import refuse_unvalidated
from train.sweep._experiment import Experiment
from train.sweep._folder import enrol, locked, read_register, write_register
from train.sweep._launcher import Launcher
from train.sweep._metric_check import refuse_unknown_metric
from train.sweep._objects import is_object, packed
from train.sweep._outputs import as_json, publish, refuse_replacing
from train.sweep._results import Results, rank
from train.sweep._resume import keep_or_retry, refuse_differences, survey_started
from train.sweep._schedule import Schedule
from train.sweep._settings import check_keys, comparable_values, config_of, settings_of
from train.sweep._space import Point
from train.sweep._terminal import print_memory, print_ranking, tally
from train.sweep._trial import Trial
from train.sweep._winner import Continuation, continuation
from train.task._config import keys_of, stored_values, suggest
from train.task._config_files import load_config
from train.workdir._code import Code

_WATCH_SECONDS = 15
_FILE_FLAGS = ("config", "data", "init_from")


def sweep(
    points: Sequence[Point],
    flags: Mapping[str, Any],
    launcher: Launcher,
    *,
    metric: str | None,
    direction: str | None,
    plan_only: bool,
) -> dict[str, Any]:
    """Runs or resumes a trial at each point, and returns what `run_sweep` does.

    `flags` are the arguments of `train.fit`. This process never starts a JAX back end.
    """
    config, swept = load_config(flags["config"]), list(points[0])
    check_keys(config, points[0], flags)
    root = local_path(flags["workdir"] or _new_folder(flags["config"])).resolve()
    stored = read_register(root)
    configs = [config_of(config, p, flags, stored.base, stored.config_version) for p in points]
    wanted = [settings_of(c, point, flags) for c, point in zip(configs, points, strict=True)]
    comparable = comparable_values(configs)
    scoring = {k: v for k, v in comparable.items() if k not in (*swept, *flags["overrides"])}
    meaning = Meaning(
        score_keys=[*keys_of(config, "score_keys"), *comparable],
        subset_keys=keys_of(config, "subset_keys"),
        loss_keys=keys_of(config, "loss_keys"),
    )
    scoring_keys = sorted({*stored.scoring_keys, *scoring})
    experiment = Experiment(config, Code.of(flags["config"]), scoring_keys)
    shared = {f"--{key}": _shown(flags[key]) for key in _FILE_FLAGS}
    shared |= {"--steps": flags["steps"]} | wanted[0] | scoring
    shared = {key: v for key, v in shared.items() if key not in swept and v is not None}
    refuse_replacing(root)

    with _naming_a_full_disk(root), locked(root), packed(flags, launcher.scratch(root)) as objects:
        named, register = enrol(
            root,
            read_register(root),
            swept,
            wanted,
            init_from=flags["init_from"],
            defaults=stored_values(config, {}, stored.config_version),
            data_keys=keys_of(config, "data_keys"),
            allow_changes=flags["allow_changes"],
        )
        arguments = {**flags, **objects, "code": experiment.code}
        trials = [
            Trial(root, name, {key: settings[key] for key in swept}, settings | scoring, arguments)
            for name, settings in named.items()
        ]

        def results_now() -> Results:
            return rank(trials, metric, direction, meaning)

        def refresh() -> None:
            # A file that the user has edited must not stop the training. It is named at the end.
            with contextlib.suppress(InputError):
                publish(root, results_now(), shared)

        schedule = Schedule(trials, launcher, experiment)
        schedule.recover()
        survey_started(trials, experiment, schedule.survey)
        if not flags["allow_changes"]:
            refuse_differences(trials, experiment)
        write_register(root, dataclasses.replace(register, scoring_keys=scoring_keys))
        for trial in trials:
            keep_or_retry(trial, experiment)
        done = sum(trial.state.status == "finished" for trial in trials)
        say(f"Sweep in {root}. Trials: {len(trials)}, of which already finished: {done}.")
        for key, value in scoring.items():
            say(f"Every trial has {key}={value}, so that their scores compare.")
        if metric is not None and not plan_only:
            refuse_unknown_metric(metric, trials, schedule)
        try:
            schedule.plan(trials)
            _raise_shared_input_error(trials)
            if plan_only or done < len(trials):
                print_memory(results_now())
            if not plan_only:
                if metric is None:
                    refuse_unvalidated(trials)
                schedule.train(_watch(trials, metric, refresh))
            results, onward = results_now(), None
            if results.ranked and not plan_only:
                onward = continuation(results.rows[0].trial, flags, experiment, schedule)
        except BaseException as error:
            refresh()
            if isinstance(error, KeyboardInterrupt | SystemExit):
                say(f"Stopped. Resume with the same command and --workdir={root}")
            raise
        publish(root, results, shared, onward)

    if not plan_only and any(trial.state.seconds or trial.workdir.exists() for trial in trials):
        print_ranking(results)
    say(f"{tally(results)} Table and plots: {root / 'index.html'}")
    if onward:
        say(f"{onward.purpose}\n{onward.command}")
    _raise_shared_input_error(trials)
    if metric is None and not plan_only:
        refuse_unvalidated(trials)  # Short trials end before the first look at their logs.
    if results.metrics and results.metric not in results.metrics:
        hint = suggest(results.metric, results.metrics)
        raise InputError(
            f"No trial has the metric {results.metric!r}. {hint} "
            "Repeat the command with another --metric; finished trials are kept."
        )
    return _returned(root, results, onward)


def _returned(root: Path, results: Results, onward: Continuation | None) -> dict[str, Any]:
    found = as_json(results)
    for trial in found["trials"]:
        trial |= {key: trial[key] and str(root / trial[key]) for key in ("workdir", "log")}
    return found | {
        "workdir": str(root),
        "best": found["trials"][0] if results.ranked else None,
        "train_on": onward and onward.arguments,
    }


def _raise_shared_input_error(trials: Sequence[Trial]) -> None:
    """What fails every trial in the same way, such as a wrong --data, is the command's fault."""
    errors = {trial.state.error if trial.state.bad_input else None for trial in trials}
    if len(errors) == 1 and None not in errors:
        raise InputError(errors.pop())


def _watch(
    trials: Sequence[Trial], metric: str | None, refresh: Callable[[], None]
) -> Callable[[], None]:
    """Checks that the trials can be ranked, and refreshes the files when a status has changed.

    It does so only now and then, because the plots take a second.
    """
    shown, due = None, 0.0

    def watch() -> None:
        nonlocal shown, due
        if time.monotonic() < due:
            return
        if metric is None:
            refuse_unvalidated(trials)
        if (now := [trial.state.status for trial in trials]) != shown:
            refresh()
        shown, due = now, time.monotonic() + _WATCH_SECONDS

    return watch


@contextlib.contextmanager
def _naming_a_full_disk(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise DiskFullError(
            f"Cannot write to {root}: {error.strerror}. Make room there, and resume with the same "
            f"command and --workdir={root}"
        ) from None


def _shown(given: Any) -> str | None:
    if given is None:
        return None
    if is_object(given):
        return f"{type(given).__name__}, given in Python"
    path = Path(given).expanduser()
    return path.name if path.is_absolute() else str(given)


def _new_folder(config: Any) -> Path:
    name = type(config).__name__ if is_object(config) else Path(config).stem
    return Path("runs") / f"{name}-sweep-{time.strftime('%Y%m%d-%H%M%S')}"
