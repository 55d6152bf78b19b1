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
    from train.cli._trained import opened
    from train.runtime._devices import start_devices
    from train.weights._inference import predict

    limit = flags.memory_limit
    devices = start_devices(flags.devices, limit)
    with opened(flags) as trained:
        predict(trained, flags.input, flags.output, limit, devices, skip_bad=flags.skip_bad)
