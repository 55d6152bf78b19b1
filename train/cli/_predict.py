"""Runs a trained run, or a file of weights, on your files."""

import argparse

from train.cli._flags import add_trained_run, path


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_trained_run(parser)
    parser.add_argument(
        "--input", type=path, required=True, metavar="PATH", help="a file, or a folder of them"
    )
    parser.add_argument(
        "--output", type=path, required=True, metavar="DIR", help="the folder for the results"
    )


def run(flags: argparse.Namespace) -> None:
    from train._inference import TrainedRun

    trained = TrainedRun(
        flags.workdir,
        flags.config,
        flags.overrides,
        flags.memory_limit,
        weights=flags.weights,
        newest=flags.newest,
        devices=flags.devices,
    )
    trained.predict(flags.input, flags.output, skip_bad=flags.skip_bad)
