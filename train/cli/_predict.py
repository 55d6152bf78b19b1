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
    from train.memory._device import Device
    from train.weights._inference import predict

    limit = flags.memory_limit
    device = Device.default(flags.devices, limit)
    with opened(flags) as trained:
        predict(trained, flags.input, flags.output, limit, device, skip_bad=flags.skip_bad)
