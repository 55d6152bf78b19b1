"""Scores a trained run or a file of weights, and writes a gallery."""

import argparse
from pathlib import Path

from train.cli._flags import add_shared, add_trained_run, path
from train.common._errors import InputError
from train.common._outputs import OutputFolder, OwnFolder, is_writable, json_file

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
    from train.cli._trained import opened
    from train.runtime._devices import start_devices
    from train.weights._inference import evaluate

    if flags.weights and not flags.data:
        raise InputError("A file of weights does not say what to score. Add --data.")
    file = flags.json and json_file(flags.json, "--json", {"step", "examples", "peak_bytes"})
    gallery, limit = _gallery(flags), flags.memory_limit
    devices = start_devices(flags.devices, limit)
    with opened(flags) as trained:
        scores = evaluate(
            trained, flags.data, gallery, limit, devices, split=flags.split, skip_bad=flags.skip_bad
        )
    if file:
        file.write_json(scores)


def _gallery(flags: argparse.Namespace) -> OutputFolder | OwnFolder:
    if flags.output:
        return OutputFolder(flags.output)
    if flags.weights:
        return OutputFolder(Path("runs", f"{flags.weights.stem}-eval"))
    if (own := flags.workdir / "eval").is_symlink():
        return OutputFolder(own)
    if is_writable(own):
        return OwnFolder(own)
    return OutputFolder(Path("runs", f"{flags.workdir.resolve().name}-eval"))
