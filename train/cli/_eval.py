"""Scores a trained run or a file of weights, and writes a gallery."""

import argparse

from train._errors import InputError
from train._files import export_json
from train.cli._flags import add_shared, add_trained_run, path


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_trained_run(parser)
    add_shared(parser, "data", help="the data to score (default: the run's validation data)")
    parser.add_argument("--json", type=path, metavar="FILE", help="also write the scores here")


def run(flags: argparse.Namespace) -> None:
    from train._inference import TrainedRun

    if flags.weights and not flags.data:
        raise InputError("A file of weights does not say what to score. Add --data.")
    trained = TrainedRun(
        flags.workdir,
        flags.config,
        flags.overrides,
        flags.memory_limit,
        weights=flags.weights,
        newest=flags.newest,
        devices=flags.devices,
    )
    scores = trained.evaluate(flags.data, skip_bad=flags.skip_bad)
    if flags.json:
        export_json(flags.json, scores)
