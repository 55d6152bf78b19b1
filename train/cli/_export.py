"""Writes a run's weights, config and vocabulary into one safetensors file."""

import argparse

import train
from train.cli._flags import add_checkpoint, path


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=path, required=True, metavar="DIR", help="a trained run")
    add_checkpoint(parser)
    parser.add_argument(
        "--output", type=path, required=True, metavar="FILE.safetensors", help="the file to write"
    )


def run(flags: argparse.Namespace) -> None:
    import jax

    # The weights only pass through, so a GPU is left to the run that may be using it.
    jax.config.update("jax_platforms", "cpu")
    train.export(
        flags.workdir, flags.output, flags.config, overrides=flags.overrides, newest=flags.newest
    )
