"""Plans, trains and ranks a trial for each set of values. Repeating the command resumes."""

import argparse
from collections.abc import Sequence

import train
from train.cli import _train
from train.common._errors import InputError
from train.sweep._space import MAX_TRIALS, listed

_SINGLE_RUN_FLAGS = ("coordinator", "num_processes", "process_id")


def add_flags(parser: argparse.ArgumentParser) -> None:
    _train.add_flags(parser)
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
    arguments = dict(vars(flags))
    for name in _SINGLE_RUN_FLAGS:
        if arguments.pop(name, None) is not None:
            raise InputError(f"A trial is one process, so a sweep takes no --{name}. Leave it out.")
    if flags.config is None:
        raise InputError("A sweep needs --config. To resume one, repeat its whole command.")
    grids = _by_key("--grid", flags.grid, "V1,V2")
    arguments["grid"] = {key: listed(key, text) for key, text in grids.items()}
    arguments["random"] = _by_key("--random", flags.random, "log:LOW:HIGH")
    statuses = {trial["status"] for trial in train.run_sweep(**arguments)["trials"]}
    return 1 if statuses & {"failed", "interrupted"} else 3 if statuses == {"does_not_fit"} else 0


def _by_key(flag: str, texts: Sequence[str], example: str) -> dict[str, str]:
    found = {}
    for text in texts:
        key, equals, rest = text.partition("=")
        if not key or not equals:
            raise InputError(f"Cannot read {flag} {text!r}. Write it as KEY={example}.")
        if (key := key.strip().removeprefix("config.")) in found:
            raise InputError(f"The key {key!r} is swept twice. Give all its values in one flag.")
        found[key] = rest
    return found
