"""A sweep from top to bottom: check, number, plan, train, rank."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from train._config import default_values, suggest
from train._config_files import lasting_source, load_config
from train._errors import InputError
from train._origin import lasting_path
from train.reports._console import say
from train.sweep._folder import enrol, locked
from train.sweep._launcher import Launcher
from train.sweep._page import write_page
from train.sweep._results import Results, rank, write_results
from train.sweep._schedule import Schedule
from train.sweep._settings import check_keys, settings_of
from train.sweep._space import Point
from train.sweep._terminal import print_memory, print_ranking, tally
from train.sweep._trial import Trial

_PUBLISH_SECONDS = 15


def sweep(
    points: Sequence[Point],
    flags: Mapping[str, Any],
    launcher: Launcher,
    *,
    metric: str | None,
    direction: str | None,
    plan_only: bool,
) -> int:
    """Runs or resumes a trial at each point, and returns the exit status.

    `flags` are the arguments of `train.fit`. This process never starts a JAX back end.
    """
    config, swept = load_config(flags["config"]), list(points[0])
    check_keys(config, points[0], flags)
    wanted = [settings_of(config, point, flags) for point in points]
    sources = {f"--{key}": lasting_path(flags[key]) for key in ("data", "init_from")}
    shared = {"--config": lasting_source(flags["config"]), **sources, "--steps": flags["steps"]}
    shared = {
        key: v for key, v in (shared | wanted[0]).items() if key not in swept and v is not None
    }
    root = Path(flags["workdir"] or _new_folder(flags["config"])).resolve()

    with locked(root):
        named = enrol(
            root,
            swept,
            wanted,
            sources=sources,
            defaults=default_values(config),
            allow_changes=flags["allow_changes"],
        )
        trials = [
            Trial(root, name, {key: settings[key] for key in swept}, settings, flags)
            for name, settings in named.items()
        ]

        def publish() -> Results:
            results = rank(trials, metric, direction)
            write_results(root, results)
            write_page(root, results, shared)
            return results

        schedule = Schedule(trials, launcher)
        schedule.recover()
        done = sum(trial.state.status == "finished" for trial in trials)
        say(f"Sweep in {root}. Trials: {len(trials)}, of which already finished: {done}.")
        try:
            schedule.plan()
            _raise_shared_input_error(trials)
            if plan_only or done < len(trials):
                print_memory(rank(trials, metric, direction))
            if not plan_only:
                schedule.train(_on_change(trials, publish))
        except (KeyboardInterrupt, SystemExit):
            say(f"Stopped. Resume with the same command and --workdir={root}")
            raise
        finally:
            results = publish()

    if not plan_only and any(trial.state.goal or trial.workdir.exists() for trial in trials):
        print_ranking(results)
    say(f"{tally(results)} Table and plots: {root / 'index.html'}")
    _raise_shared_input_error(trials)
    if results.metrics and results.metric not in results.metrics:
        hint = suggest(results.metric, results.metrics)
        raise InputError(
            f"No trial has the metric {results.metric!r}. {hint} "
            "Repeat the command with another --metric; finished trials are kept."
        )
    statuses = {trial.state.status for trial in trials}
    return 1 if statuses & {"failed", "interrupted"} else 3 if statuses == {"does_not_fit"} else 0


def _raise_shared_input_error(trials: Sequence[Trial]) -> None:
    """What fails every trial in the same way, such as a wrong --data, is the command's fault."""
    errors = {trial.state.error if trial.state.bad_input else None for trial in trials}
    if len(errors) == 1 and None not in errors:
        raise InputError(errors.pop())


def _on_change(trials: Sequence[Trial], publish: Callable[[], object]) -> Callable[[], None]:
    """`publish`, only when a status has changed and not too often: the plots take a second."""
    shown, due = None, 0.0

    def publish_if_due() -> None:
        nonlocal shown, due
        if time.monotonic() >= due and (now := [t.state.status for t in trials]) != shown:
            publish()
            shown, due = now, time.monotonic() + _PUBLISH_SECONDS

    return publish_if_due


def _new_folder(config: str) -> Path:
    return Path("runs") / f"{Path(config).stem}-sweep-{time.strftime('%Y%m%d-%H%M%S')}"
