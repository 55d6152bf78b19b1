"""Scores a trained run or a file of weights, and writes a gallery."""

import argparse

import train
from train.cli._flags import add_shared, add_trained_run, path
from train.common._outputs import json_file

_SPELLINGS = dict.fromkeys(("val", "valid", "dev"), "validation")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_trained_run(parser)
    add_shared(parser, "data", help="the data to score (default: the run's own)")
    parser.add_argument(
        "--split",
        type=lambda word: _SPELLINGS.get(word.lower(), word.lower()),
        choices=("train", "validation", "test"),
        help="the split to score (default: validation)",
    )
    parser.add_argument("--json", type=path, metavar="FILE", help="also write the scores here")
    parser.add_argument(
        "--output", type=path, metavar="DIR", help="the gallery's folder (default: WORKDIR/eval)"
    )


def run(flags: argparse.Namespace) -> None:
    file = flags.json and json_file(flags.json, "--json", {"step", "examples", "peak_bytes"})
    scores = train.evaluate(
        flags.weights or flags.workdir,
        flags.config,
        overrides=flags.overrides,
        data=flags.data,
        split=flags.split,
        output=flags.output,
        memory_limit=flags.memory_limit,
        devices=flags.devices,
        newest=flags.newest,
        skip_bad=flags.skip_bad,
    )
    if file:
        file.write_json(scores)
