"""Reads a data set without training, and lists its counts, its sizes and every bad record."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from train.cli._flags import add_shared, path
from train.common._errors import InputError
from train.common._outputs import json_file

if TYPE_CHECKING:
    from train.data._check import Checked


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "config", required=True)
    add_shared(parser, "data", required=True)
    parser.add_argument("--json", type=path, metavar="FILE", help="also write the findings here")


def run(flags: argparse.Namespace) -> None:
    from train.common._console import say, status
    from train.data import counted
    from train.data._check import check
    from train.task._config_files import load_config

    file = flags.json and json_file(flags.json, "--json", {"clean", "bad_records"})
    config = load_config(flags.config, flags.overrides)
    with status(f"Reading {flags.data}"):
        checked = check(config, flags.data)
    if file:
        file.write_json(checked.to_json())
    for line in _summary(checked):
        say(line)
    for record in checked.bad_records:
        # Not through Rich, which takes minutes over a million lines.
        print(str(record).encode(errors="backslashreplace").decode())
    if checked.error:
        raise InputError(checked.error)
    if bad := len(checked.bad_records):
        raise InputError(f"{flags.data} has {counted(bad, 'bad record')}. Mend or remove them.")
    say("No bad records.")


def _summary(checked: Checked) -> Iterator[str]:
    from train.common._sizes import format_size

    yield from checked.notes
    if checked.examples is None:
        return
    if checked.description is None:  # Its lines, which are among the notes, have the counts.
        counts = f"{checked.examples:,} training, {checked.validation_examples:,} validation"
        yield f"Examples: {counts}."
    for name, span in checked.shapes.items():
        shapes = dict.fromkeys("x".join(map(str, shape)) or "one number" for shape in span.values())
        yield f"Size of {name}: {' to '.join(shapes)}."
    if values := [f"{key}={value}" for key, value in checked.config_values.items()]:
        yield f"The data sets {', '.join(values)}."
    if checked.reader_bytes:
        yield f"Reading the largest example takes {format_size(checked.reader_bytes)}."
