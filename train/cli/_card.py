"""Checks this machine's GPU, or its CPU: planned beside observed peaks, and equal results.

It takes some minutes, and prints Markdown that can be pasted into a bug report.
"""

import argparse

from train.cli._flags import add_shared
from train.common._errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "devices")
    parser.add_argument(
        "--only",
        action="append",
        metavar="SUBJECT",
        help="check only this step or config, such as attention or pix2pix_small",
    )


def run(flags: argparse.Namespace) -> int:
    from train.card._check import check_card

    if flags.overrides:
        raise InputError("card runs the built-in configs as they are, and takes no config keys.")
    failures = 0
    for line in check_card(flags.only or (), 1 if flags.devices is None else flags.devices):
        print(line.text, flush=True)
        failures += not line.passed
    print(f"\nRows that failed: {failures}." if failures else "\nEvery row passed.")
    return min(failures, 1)
