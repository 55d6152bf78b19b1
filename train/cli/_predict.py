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
    from train.runtime._devices import start_devices
    from train.weights._api import opened
    from train.weights._inference import predict

    # Unlike `train.load`, this plans before it reads the weights, so a refusal names all it needs.
    source, limit = flags.weights or flags.workdir, flags.memory_limit
    devices = start_devices(flags.devices, limit)
    with opened(
        source, flags.config, flags.overrides, flags.newest, limit, flags.devices
    ) as trained:
        predict(trained, flags.input, flags.output, limit, devices, skip_bad=flags.skip_bad)
