"""`train.run_sweep`, which the `sweep` command calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from train.common._errors import InputError, local_path
from train.sweep._space import points

if TYPE_CHECKING:
    from train.sweep._launcher import Launcher
    from train.task._config import Config
    from train.training._callbacks import Callback


def run_sweep(
    config: Config | str | Path,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    random: Mapping[str, str | Iterable[Any]] | None = None,
    trials: int | None = None,
    search_seed: int = 0,
    metric: str | None = None,
    direction: Literal["min", "max"] | None = None,
    plan_only: bool = False,
    overrides: Mapping[str, Any] | None = None,
    data: Any = None,
    workdir: str | Path | None = None,
    memory_limit: str | int | None = None,
    devices: int | None = None,
    steps: int | None = None,
    init_from: str | Path | None = None,
    allow_changes: bool = False,
    skip_bad: bool = False,
    callbacks: Sequence[Callback] = (),
    parallel: int | None = None,
    total_memory: str | int | None = None,
    slurm: bool = False,
    slurm_gpus: bool = False,
    sbatch: Sequence[str] = (),
) -> dict[str, Any]:
    """Trains a config at many settings, each trial in a process of its own, and ranks them.

    Trials that differ only in `seed` are repeats of one setting, which is ranked by their mean.
    Calling it again with the same `workdir` keeps the finished trials and resumes the others.

    Args:
        config: A Config, a built-in config's name or a Python file. A Config's class may be
            defined in a script or a notebook.
        grid: The values to try, by config key, `"memory_limit"` or `"devices"`. Every
            combination is tried.
        random: By key, a list to draw from, or a range: `"log:LOW:HIGH"`, `"uniform:LOW:HIGH"`
            or `"int:LOW:HIGH"`. Each draw is tried at every point of the grid.
        trials: How many draws to make. The default is 10.
        search_seed: Decides the draws.
        metric: The number in a trial's summary to rank by. The default is the first that the
            evaluation gives on validation data, or else `"loss"`.
        direction: Whether the lowest or the highest is best. The default follows from the name.
        plan_only: Plans every trial and trains none.
        overrides: Config keys to change in every trial.
        data: As for `fit`. Each running trial has its own copy of data that is held in memory.
        workdir: The sweep's folder. The default is a new one in `runs/`.
        memory_limit: The limit of each trial, for each device.
        devices: How many devices each trial uses.
        steps: The step at which every trial stops.
        init_from: The weights that every trial starts from, as for `fit`.
        allow_changes: Goes on although the config or the data differ from the folder's.
        skip_bad: Goes on without unreadable files.
        callbacks: As for `fit`. Each trial calls its own copies, in its own process.
        parallel: How many trials run at once. The default is the number of cores, or 64 on Slurm.
        total_memory: The main memory for all local trials. The default is what is free.
        slurm: Plans and trains in Slurm jobs.
        slurm_gpus: The same, asking for a GPU for each device.
        sbatch: Options for every Slurm job, such as `["partition=gpu", "time=4:00:00"]`.

    Returns:
        The content of `results.json`, with absolute paths. `"settings"` and `"trials"` are lists
        of dicts, the best first. `"best"` is the best setting's best trial, and `"train_on"`
        holds the arguments with which `fit(config, data=data, **train_on)` trains a copy of it
        further. Both are None if nothing has a rank. A trial that fails or does not fit raises
        nothing: see its `"status"` and `"error"`.

    Raises:
        InputError: An argument is wrong, the task has no such metric, the folder holds a
            different sweep, or the input fails every trial alike.
    """
    for name, count in {"steps": steps, "parallel": parallel}.items():
        if count is not None and count < 1:
            raise InputError(f"--{name} must be at least 1, not {count}.")
    if direction not in (None, "min", "max"):
        raise InputError(f"The direction is 'min' or 'max', not {direction!r}.")
    init_from = local_path(init_from) if init_from else None
    if init_from and not init_from.exists():
        raise InputError(f"{init_from} does not exist. Check --init_from.")
    values = points(grid or {}, random or {}, trials, search_seed)
    launcher = _launcher(parallel, total_memory, sbatch, slurm=slurm, gpus=slurm_gpus)

    from train.sweep._sweep import sweep  # It imports JAX, for which a refusal should not wait.

    flags = {
        "config": config,
        "overrides": dict(overrides or {}),
        "data": data,
        "workdir": workdir,
        "memory_limit": memory_limit,
        "devices": devices,
        "steps": steps,
        "init_from": init_from,
        "allow_changes": allow_changes,
        "skip_bad": skip_bad,
        **({"callbacks": callbacks} if callbacks else {}),
    }
    return sweep(values, flags, launcher, metric=metric, direction=direction, plan_only=plan_only)


def _launcher(
    parallel: int | None,
    total_memory: str | int | None,
    sbatch: Sequence[str],
    *,
    slurm: bool,
    gpus: bool,
) -> Launcher:
    from train.sweep._local import Local
    from train.sweep._slurm import Slurm

    if not (slurm or gpus):
        if sbatch:
            raise InputError("--sbatch is for jobs on Slurm. Add --slurm, or leave it out.")
        return Local(parallel, total_memory)
    if total_memory:
        raise InputError("--total_memory is for local trials. Leave it out with --slurm.")
    return Slurm(parallel, [sbatch] if isinstance(sbatch, str) else sbatch, gpus=gpus)
