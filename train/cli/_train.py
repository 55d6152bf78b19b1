"""Trains inside a memory limit, or resumes. Other commands: report, eval, predict, sweep."""

import argparse

import train
from train.cli._flags import add_shared, path


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "config", help="a built-in config or your own (default: that of --workdir)")
    add_shared(parser, "data", help="the data set (default: a brief run on a built-in sample)")
    parser.add_argument(
        "--workdir", type=path, metavar="DIR", help="the run's folder (default: a new one in runs/)"
    )
    add_shared(parser, "memory_limit")
    add_shared(parser, "devices")
    parser.add_argument("--steps", type=int, metavar="N", help="the step at which to stop")
    parser.add_argument(
        "--init_from",
        type=path,
        metavar="WORKDIR|FILE",
        help="start from another run's weights, an exported model or a PyTorch state dict",
    )
    parser.add_argument(
        "--allow_changes",
        action="store_true",
        help="resume although the config or data differ, or a callback has stopped the run",
    )
    add_shared(parser, "skip_bad")
    hosts = parser.add_argument_group("several processes (found without these under srun)")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--num_processes", type=int, metavar="N", help="how many there are")
    hosts.add_argument("--process_id", type=int, metavar="I", help="this one's number, from 0")


def run(flags: argparse.Namespace) -> None:
    train.fit(**vars(flags))
