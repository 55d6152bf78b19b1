"""Trains a model inside a memory limit, or resumes it. Other commands: report, eval, predict."""

import argparse

import train
from train.cli._flags import add_shared, path


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "config", required=True)
    add_shared(parser, "data", help="the data set (default: a brief run on a built-in sample)")
    parser.add_argument(
        "--workdir", type=path, metavar="DIR", help="the run's folder (default: a new one in runs/)"
    )
    add_shared(parser, "memory_limit")
    parser.add_argument("--steps", type=int, metavar="N", help="the step at which to stop")
    parser.add_argument(
        "--init_from", type=path, metavar="WORKDIR", help="start from another run's weights"
    )
    parser.add_argument(
        "--allow_changes", action="store_true", help="resume although the config or data differ"
    )
    add_shared(parser, "skip_bad")


def run(flags: argparse.Namespace) -> None:
    train.fit(**vars(flags))
