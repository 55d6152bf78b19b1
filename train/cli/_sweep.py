"""Plans, trains and ranks a trial for each set of values. Repeating the command resumes."""

import argparse
from typing import TYPE_CHECKING

from train.cli import _train
from train.common._errors import InputError
from train.sweep._space import MAX_TRIALS, points

if TYPE_CHECKING:
    from train.sweep._launcher import Launcher

_SINGLE_RUN_FLAGS = ("coordinator", "num_processes", "process_id")


def add_flags(parser: argparse.ArgumentParser) -> None:
    _train.add_flags(parser)
    _add_own_flags(parser)


def _add_own_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(f"what to try (at most {MAX_TRIALS:,} trials)").add_argument
    add(
        "--grid",
        action="append",
        default=[],
        metavar="KEY=V1,V2",
        help="try each value of a config key, memory_limit or devices; may be repeated",
    )
    add(
        "--random",
        action="append",
        default=[],
        metavar="KEY=RANGE",
        help="draw from log:LOW:HIGH, uniform:LOW:HIGH, int:LOW:HIGH or choice:V1,V2",
    )
    add("--trials", type=int, metavar="N", help="how many random draws (default: 10)")
    add("--search_seed", type=int, default=0, metavar="N", help="decides the draws (default: 0)")
    add("--plan_only", action="store_true", help="give the memory table, and train nothing")

    add = parser.add_argument_group("how to rank").add_argument
    add("--metric", metavar="NAME", help="a key of summary.json (default: the evaluation's first)")
    add("--direction", choices=("min", "max"), help="which is better (default: by the name)")

    add = parser.add_argument_group("where to run").add_argument
    add("--parallel", type=int, metavar="N", help="trials at once (default: cores; 64 on Slurm)")
    add("--total_memory", metavar="SIZE", help="for all local trials (default: what is free)")
    add("--slurm", action="store_true", help="plan and train in Slurm jobs")
    add("--slurm_gpus", action="store_true", help="the same, asking for a GPU for each device")
    add(
        "--sbatch",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="an option of sbatch, such as partition=gpu or time=4:00:00; may be repeated",
    )


def run(flags: argparse.Namespace) -> int:
    for name in _SINGLE_RUN_FLAGS:
        if getattr(flags, name, None) is not None:
            raise InputError(f"A trial is one process, so a sweep takes no --{name}. Leave it out.")
    for name in ("steps", "parallel"):
        if (count := getattr(flags, name)) is not None and count < 1:
            raise InputError(f"--{name} must be at least 1, not {count}.")
    if flags.init_from and not flags.init_from.exists():
        raise InputError(f"{flags.init_from} does not exist. Check --init_from.")
    values = points(flags.grid, flags.random, flags.trials, flags.search_seed)
    launcher = _launcher(flags)

    from train.sweep._sweep import sweep

    _add_own_flags(own := argparse.ArgumentParser())
    training = {name: v for name, v in vars(flags).items() if name not in own.parse_args([])}
    return sweep(
        values,
        training,
        launcher,
        metric=flags.metric,
        direction=flags.direction,
        plan_only=flags.plan_only,
    )


def _launcher(flags: argparse.Namespace) -> "Launcher":
    from train.sweep._local import Local
    from train.sweep._slurm import Slurm

    if not (flags.slurm or flags.slurm_gpus):
        if flags.sbatch:
            raise InputError("--sbatch is for jobs on Slurm. Add --slurm, or leave it out.")
        return Local(flags.parallel, flags.total_memory)
    if flags.total_memory:
        raise InputError("--total_memory is for local trials. Leave it out with --slurm.")
    return Slurm(flags.parallel, flags.sbatch, gpus=flags.slurm_gpus)
